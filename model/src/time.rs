use prost_types::Timestamp;
use serde::{Deserialize, Serialize};

/// Milliseconds since 1970, by the log's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl From<Time> for Timestamp {
    fn from(Time(millis): Time) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * 1_000_000 }
    }
}

//! Points in time, as the journal and the state count them.

use std::fmt;

use prost_types::Timestamp;
use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. A time in the state is that of a journal record, so it is the same on every replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// Later than any real time. It stands for a deadline that there is not, or an end that nobody knows.
    pub const NEVER: Self = Self(i64::MAX);

    /// Reads this machine's clock. The fold and the scheduler's round must never call this, because they have to give
    /// the same result when they are replayed.
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_millisecond())
    }

    /// Writes RFC 3339 in UTC, with the milliseconds if there are any.
    pub fn to_exact_text(self) -> String {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX).to_string()
    }

    /// Adds seconds, and saturates where the sum would overflow.
    pub fn plus_seconds(self, seconds: impl Into<i64>) -> Self {
        Self(self.0.saturating_add(seconds.into().saturating_mul(1000)))
    }

    /// Returns when something that starts at this time and may take `seconds` must be over. With 0 there is no limit.
    pub fn plus_deadline(self, seconds: i64) -> Self {
        if seconds > 0 { self.plus_seconds(seconds) } else { Self::NEVER }
    }
}

/// Writes RFC 3339 in UTC, to the second.
impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        jiff::Timestamp::from_second(self.0.div_euclid(1000)).unwrap_or(jiff::Timestamp::MAX).fmt(formatter)
    }
}

impl From<Time> for Timestamp {
    fn from(Time(millis): Time) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * 1_000_000 }
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self((time.nanos / 1_000_000).into()).plus_seconds(time.seconds)
    }
}

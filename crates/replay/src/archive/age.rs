//! The age of a record, by which spans are sealed and dropped.

use std::time::Duration;

use muster_model::Time;

/// Whether a record with this time is at least so old. One that was appended while a clock ran far ahead counts as old,
/// or it would hold everything up until its time came.
pub fn has_age(record_time: i64, age: Duration) -> bool {
    Duration::from_millis(Time::now().0.abs_diff(record_time)) >= age
}

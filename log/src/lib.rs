//! The journal's log: one durable, totally ordered sequence of records, on Kafka or embedded.

mod embedded;
mod kafka;
mod location;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
pub use location::Location;

/// The largest record. Records are never chunked.
pub const MAX_RECORD_BYTES: usize = 8 << 20;

/// A reader's batch stops growing at this size.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The record's ordinal, from 1.
    pub position: u64,
    /// When the log appended it, in milliseconds since 1970. A clock that is set back makes this go back too.
    pub time: i64,
    pub bytes: Bytes,
}

pub trait Log: Send + Sync {
    /// Gives the record's position once it is durable. Records take their places in the order of the calls, whether
    /// or not the futures are polled. After [`Error::Unavailable`] the record may still land.
    fn append(&self, record: Bytes) -> BoxFuture<'static, Result<u64, Error>>;

    /// The last durable record's position, or 0. It may block for a round trip.
    fn end(&self) -> Result<u64, Error>;

    /// Reads from the record after `position` on.
    fn read_after(&self, position: u64) -> Result<Box<dyn Reader>, Error>;
}

pub trait Reader: Send {
    /// The next records with no gap, or none if none came within `wait`.
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<Entry>, Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Creates the log if it is absent.
    Write,
    /// Changes nothing, and works beside a running server.
    Read,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the record would take {0} bytes, and the limit is {MAX_RECORD_BYTES}; send less at once")]
    TooLarge(usize),
    /// Worth trying again.
    #[error("the log is unavailable: {0}")]
    Unavailable(String),
    /// The log is absent, in use, or set up in a way that could lose records.
    #[error("{0}")]
    Unusable(String),
    #[error("the log is damaged: {0}")]
    Damaged(String),
}

fn check_size(record: &[u8]) -> Result<(), Error> {
    if record.len() > MAX_RECORD_BYTES { Err(Error::TooLarge(record.len())) } else { Ok(()) }
}

fn check_follows(expected: u64, found: u64) -> Result<(), Error> {
    if expected == found {
        Ok(())
    } else {
        Err(Error::Damaged(format!("record {expected} is missing; the next is {found}")))
    }
}

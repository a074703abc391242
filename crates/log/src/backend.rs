//! What Kafka and the embedded log have in common: they store byte strings in *slots*, which are numbered from 1.
//!
//! A record's slot is usually its position in the journal. The two differ in a journal that began as a copy of another,
//! whose first slots describe the copy. A backend knows nothing of that, and `durable.rs` translates.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{Error, LogReader, MAX_RECORD_BYTES};

/// What the caller who opens a log, or a Kafka topic, means to do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    /// The caller writes, and the log is created if it is absent.
    Write,
    /// The caller writes to a log that must exist.
    Append,
    /// The caller changes nothing, and can work beside a running server.
    Read,
}

/// The storage beneath a [`crate::Log`]. Its methods keep the same contracts, but they count in slots.
pub(crate) trait LogBackend: Send + Sync {
    /// Returns the record's slot once it is durable. A record that is copied from another journal brings its
    /// `original_time`, which readers get in place of the time of this append.
    fn append(&self, record: Bytes, original_time: Option<i64>) -> BoxFuture<'static, Result<u64, Error>>;

    fn max_record_bytes(&self) -> usize {
        MAX_RECORD_BYTES
    }

    /// Returns the last slot that is filled, or 0.
    fn end(&self) -> Result<u64, Error>;

    /// Opens a reader whose entries have slots as their positions. An original time counts only up to the slot
    /// `copied_through`, so that no later writer can choose a record's time.
    fn read_after(&self, slot: u64, copied_through: u64) -> Result<Box<dyn LogReader>, Error>;

    /// Returns the last slot that has been dropped, or 0.
    fn dropped_through(&self) -> Result<u64, Error>;

    /// Frees the space of the slots up to this one, which must not be the last. The start note must be written first.
    fn drop_through(&self, slot: u64) -> Result<(), Error>;

    /// Returns the bytes that [`Self::write_start_note`] was last given.
    fn read_start_note(&self) -> Result<Option<Vec<u8>>, Error>;

    /// Durably keeps a few bytes beside the slots. `start_note.rs` says what they hold.
    fn write_start_note(&self, note: &[u8]) -> Result<(), Error>;
}

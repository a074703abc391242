//! The interface to the journal's storage.
//!
//! Everything that happens in Muster, such as a submission, a lease or the end of a run, is first appended here as a
//! record. The log gives each record its position and its time, and it never looks inside one. Every replica then reads
//! the same records in the same order and applies them to its own copy of the state, which is how replicas agree.
//!
//! A writer calls [`Log::append`], and acts only once that has succeeded. A reader calls [`Log::read_after`] with the
//! last position that it knows, and then [`LogReader::next_batch`] for as long as it wants to follow.
//!
//! The records are kept in a Kafka topic with one partition, or in an embedded database. `tests/conformance.rs` holds
//! both to the contracts below.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::error::Error;
use crate::limits::MAX_RECORD_BYTES;
use crate::start_note::ArchiveLink;

/// How long a reader waits for records that are known to exist.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A durable, totally ordered sequence of records.
pub trait Log: Send + Sync {
    /// Appends a record, and returns its position once it is durable.
    ///
    /// Records take their places in the order of the calls, whether or not the futures are polled. After
    /// [`Error::Unavailable`] the record may still land. A record may have up to [`Log::max_record_bytes`].
    fn append(&self, record: Bytes) -> BoxFuture<'static, Result<u64, Error>>;

    /// Returns the size of the largest record that this log takes.
    fn max_record_bytes(&self) -> usize {
        MAX_RECORD_BYTES
    }

    /// Returns the last durable record's position, or 0 if the log is empty. This may block for a round trip.
    fn end(&self) -> Result<u64, Error>;

    /// Opens a reader whose first record is the one after `position`.
    fn read_after(&self, position: u64) -> Result<Box<dyn LogReader>, Error>;

    /// Returns the record at `position`, which must exist.
    fn entry_at(&self, position: u64) -> Result<LogEntry, Error> {
        Ok(self.read_after(position - 1)?.next_nonempty_batch()?.swap_remove(0))
    }

    /// Returns the position before the log's first record.
    ///
    /// That is 0, unless the journal was made from a state, as a shortened copy is. The log then begins with a
    /// checkpoint (the whole state as one file), which stands for all records up to this position. Dropping records
    /// that are in the archive does not move the base, since they can still be read.
    fn base(&self) -> u64 {
        0
    }

    /// Reads the checkpoint that stands for the records up to [`Log::base`]. It is empty if the base is 0.
    fn base_checkpoint(&self) -> Result<Box<dyn Read + Send>, Error> {
        Ok(Box::new(io::empty()))
    }

    /// If the journal began as a backup or a restore of another, returns the last position that the two have in common.
    /// The other journal may have had later records, which this one lacks.
    fn restored_at(&self) -> Option<u64> {
        None
    }

    /// Returns the position up to which records are read from the archive, or [`Log::base`] if none are. This may block
    /// for a round trip.
    fn dropped_through(&self) -> Result<u64, Error> {
        Ok(self.base())
    }

    /// Returns the archive to which the log referred when it was opened, if it had dropped records by then.
    fn archive_link(&self) -> Option<&ArchiveLink> {
        None
    }

    /// Notes where the archive is, and then frees the space of any records up to `position` that the log still holds.
    ///
    /// The caller vouches that the archive has those records and the next, by which the archive is recognised.
    fn drop_through(&self, _position: u64, _archive: &ArchiveLink) -> Result<(), Error> {
        Err(Error::read_only())
    }
}

/// A record as the log has stored it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// The record's ordinal, from 1.
    pub position: u64,
    /// When the log appended the record, in milliseconds since 1970. A clock that is set back makes this go back too.
    pub time: i64,
    pub bytes: Bytes,
}

/// Reads a log in order. Its calls block.
pub trait LogReader: Send {
    /// Returns the next records, without a gap. The batch is empty if no record came within `wait`.
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<LogEntry>, Error>;

    /// Returns at least one record or fails. It is for a caller who knows that the log has more.
    fn next_nonempty_batch(&mut self) -> Result<Vec<LogEntry>, Error> {
        let deadline = Instant::now() + READ_TIMEOUT;
        while Instant::now() < deadline {
            let entries = self.next_batch(Duration::from_millis(200))?;
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
        Err(Error::Unavailable("it does not give its records".into()))
    }
}

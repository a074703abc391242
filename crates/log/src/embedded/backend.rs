//! The embedded log as a [`LogBackend`], which stores records in slots that are numbered from 1.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use super::scrub::ScrubThread;
use super::shared::SharedRecords;
use super::start_file;
use super::store::RecordStore;
use super::writer::WriterThread;
use crate::backend::LogBackend;
use crate::{AccessMode, Error, LogEntry, LogReader};

/// An open embedded log. Dropping it stops its threads.
pub struct EmbeddedBackend {
    records: Arc<SharedRecords>,
    /// This is `None` if the log was opened for reading.
    writer: Option<WriterThread>,
    /// This is `None` unless the start left older records to be checked for damage in the background.
    _scrub: Option<ScrubThread>,
}

impl EmbeddedBackend {
    pub fn open(directory: &Path, access: AccessMode) -> Result<Self, Error> {
        let store = RecordStore::open(directory, access)?;
        let is_read_only = access == AccessMode::Read;
        let records = SharedRecords::new(store.end()?, store, is_read_only);
        let writer = if is_read_only { None } else { Some(WriterThread::start(records.clone())?) };
        let _scrub = (records.store.unchecked_through > 0).then(|| ScrubThread::start(records.clone()));
        Ok(Self { records, writer, _scrub })
    }

    /// Returns a log that can only be read, and that ends at the slot `end` whatever else the store has.
    pub(super) fn ending_at(store: RecordStore, end: u64) -> Self {
        Self { records: SharedRecords::new(end, store, false), writer: None, _scrub: None }
    }
}

impl LogBackend for EmbeddedBackend {
    fn append(&self, record: Bytes, original_time: Option<i64>) -> BoxFuture<'static, Result<u64, Error>> {
        match &self.writer {
            Some(writer) => writer.append(record, original_time),
            None => ready(Err(Error::read_only())).boxed(),
        }
    }

    fn end(&self) -> Result<u64, Error> {
        self.records.end()
    }

    fn read_after(&self, slot: u64, _copied_through: u64) -> Result<Box<dyn LogReader>, Error> {
        Ok(Box::new(EmbeddedReader { records: self.records.clone(), last_slot_read: slot }))
    }

    fn dropped_through(&self) -> Result<u64, Error> {
        self.records.store.dropped_through()
    }

    fn drop_through(&self, slot: u64) -> Result<(), Error> {
        self.records.store.drop_through(slot)
    }

    fn read_start_note(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(start_file::read(self.records.store.directory(), start_file::NOTE)?)
    }

    fn write_start_note(&self, note: &[u8]) -> Result<(), Error> {
        self.writer.as_ref().ok_or_else(Error::read_only)?;
        Ok(start_file::write(self.records.store.directory(), start_file::NOTE, note)?)
    }
}

struct EmbeddedReader {
    records: Arc<SharedRecords>,
    last_slot_read: u64,
}

impl LogReader for EmbeddedReader {
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<LogEntry>, Error> {
        let batch = self.records.read_after(self.last_slot_read, wait)?;
        self.last_slot_read += batch.len() as u64;
        Ok(batch)
    }
}

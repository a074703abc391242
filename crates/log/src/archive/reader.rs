//! Reads an archive's records in order, and offers an archive by itself as a [`Log`].

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;
use std::vec;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use super::store::Archive;
use crate::chain::ChainHash;
use crate::limits::BATCH_BYTES;
use crate::{Error, Log, LogEntry, LogReader};

/// Reads span after span, and checks that each follows from the one before.
pub struct ArchiveReader {
    archive: Archive,
    /// The position of the last record that was handed out.
    position: u64,
    /// The position of the last record to hand out.
    end: u64,
    /// The rest of the span that was fetched last.
    unread: vec::IntoIter<LogEntry>,
    /// The journal's hash at the end of that span.
    hash: Option<ChainHash>,
}

impl ArchiveReader {
    pub fn new(archive: Archive, position: u64, end: u64) -> Self {
        Self { archive, position, end, unread: Vec::new().into_iter(), hash: None }
    }

    pub fn is_at_end(&self) -> bool {
        self.position >= self.end
    }

    fn fetch_span(&mut self) -> Result<(), Error> {
        let mut span = self.archive.span_with(self.position + 1)?;
        if self.hash.is_some_and(|hash| hash != span.hash_at(self.position)) {
            return Err(self.archive.broken_link(span.first));
        }
        span.entries.retain(|entry| entry.position > self.position && entry.position <= self.end);
        self.hash = Some(span.hash);
        self.unread = span.entries.into_iter();
        Ok(())
    }
}

impl LogReader for ArchiveReader {
    fn next_batch(&mut self, _: Duration) -> Result<Vec<LogEntry>, Error> {
        if self.unread.as_slice().is_empty() && !self.is_at_end() {
            self.fetch_span()?;
        }
        let batch = take_batch(&mut self.unread);
        self.position += batch.len() as u64;
        Ok(batch)
    }
}

fn take_batch(entries: &mut impl Iterator<Item = LogEntry>) -> Vec<LogEntry> {
    let mut batch = Vec::new();
    let mut size = 0;
    while size < BATCH_BYTES
        && let Some(entry) = entries.next()
    {
        size += entry.bytes.len() + size_of::<LogEntry>();
        batch.push(entry);
    }
    batch
}

/// The journal as far as an archive had it when it was opened. It can only be read.
pub struct ArchiveLog {
    archive: Archive,
    base: u64,
    archived_through: u64,
    /// Records from elsewhere, which follow the archive's.
    sequel: Arc<[LogEntry]>,
}

impl ArchiveLog {
    pub fn open(archive: Archive) -> Result<Self, Error> {
        let base = archive.existing_manifest()?.base;
        let archived_through = archive.extent(base)?.end;
        Ok(Self { archive, base, archived_through, sequel: Arc::new([]) })
    }

    /// Leaves out the archive's records after `position`.
    pub fn ending_at(self, position: u64) -> Self {
        Self { archived_through: self.archived_through.min(position), ..self }
    }

    /// Adds those of the records, which are in order, that follow the archive's without a gap.
    pub fn followed_by(self, entries: &[LogEntry]) -> Self {
        let later = entries.iter().filter(|entry| entry.position > self.archived_through);
        let unbroken = later.zip(self.archived_through + 1..).take_while(|(entry, next)| entry.position == *next);
        let sequel = unbroken.map(|(entry, _)| entry.clone()).collect();
        Self { sequel, ..self }
    }
}

impl Log for ArchiveLog {
    fn append(&self, _: Bytes) -> BoxFuture<'static, Result<u64, Error>> {
        ready(Err(Error::read_only())).boxed()
    }

    fn end(&self) -> Result<u64, Error> {
        Ok(self.archived_through + self.sequel.len() as u64)
    }

    fn read_after(&self, position: u64) -> Result<Box<dyn LogReader>, Error> {
        if position < self.base {
            return Err(Error::before_base(self.base));
        }
        let archived = ArchiveReader::new(self.archive.clone(), position, self.archived_through);
        let sequel: Vec<_> = self.sequel.iter().filter(|entry| entry.position > position).cloned().collect();
        Ok(Box::new(ArchiveLogReader { archived, sequel: sequel.into_iter() }))
    }

    fn base(&self) -> u64 {
        self.base
    }

    fn base_checkpoint(&self) -> Result<Box<dyn Read + Send>, Error> {
        if self.base == 0 { Ok(Box::new(io::empty())) } else { self.archive.base_checkpoint() }
    }

    /// An archive is a backup, after which servers may have gone on.
    fn restored_at(&self) -> Option<u64> {
        self.end().ok()
    }
}

struct ArchiveLogReader {
    archived: ArchiveReader,
    sequel: vec::IntoIter<LogEntry>,
}

impl LogReader for ArchiveLogReader {
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<LogEntry>, Error> {
        if !self.archived.is_at_end() {
            return self.archived.next_batch(wait);
        }
        let batch = take_batch(&mut self.sequel);
        if batch.is_empty() {
            // No record will come, and a caller who follows the log must not spin.
            std::thread::sleep(wait);
        }
        Ok(batch)
    }
}

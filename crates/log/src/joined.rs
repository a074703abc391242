//! Makes the live log and the archive read as one journal.
//!
//! A reader takes from the archive what the live log has dropped, and the rest from the live log. Any replica may drop
//! more at any moment, so a reader that finds its next record gone looks again where the live log starts.
//!
//! The live log always keeps a record that the archive has too. An archive is used only if the two agree on that
//! record, which tells it from the archive of another journal, or of a history that a restore has left behind.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::archive::{Archive, ArchiveReader};
use crate::durable::DurableLog;
use crate::{ArchiveLink, Error, Log, LogEntry, LogReader};

/// The log that servers and commands use.
#[derive(Clone)]
pub struct JoinedLog(Arc<JoinedParts>);

struct JoinedParts {
    live: DurableLog,
    /// The archive that the operator has named. It is tried before the one that the live log's note names.
    named_archive: Option<String>,
    /// What [`Log::dropped_through`] last returned.
    known_dropped_through: AtomicU64,
    /// The archive that was last found to fit the live log.
    found: Mutex<Option<FittingArchive>>,
}

#[derive(Clone)]
struct FittingArchive {
    archive: Archive,
    /// The live log's first record, and so the archive, was checked when the log had dropped this much.
    dropped_through: u64,
}

impl JoinedLog {
    pub fn new(live: DurableLog, named_archive: Option<&str>) -> Result<Self, Error> {
        let dropped_through = if live.archive_link().is_some() { live.dropped_through()? } else { live.base() };
        Ok(Self(Arc::new(JoinedParts {
            live,
            named_archive: named_archive.map(str::to_owned),
            known_dropped_through: dropped_through.into(),
            found: Mutex::default(),
        })))
    }

    fn known_dropped_through(&self) -> u64 {
        self.0.known_dropped_through.load(Ordering::Relaxed)
    }

    /// Whether the record after `position` has been dropped on purpose, as opposed to lost.
    fn has_dropped_after(&self, position: u64) -> bool {
        self.0.live.dropped_through().is_ok_and(|dropped_through| dropped_through > position)
            && !matches!(self.0.live.current_archive_link(), Ok(None))
            && self.dropped_through().is_ok()
    }

    fn source_after(&self, position: u64) -> Result<RecordSource, Error> {
        if position < self.base() {
            return Err(Error::before_base(self.base()));
        }
        if position >= self.known_dropped_through() {
            return Ok(RecordSource::Live(self.0.live.read_after(position)?));
        }
        let FittingArchive { archive, dropped_through } = self.find_archive()?;
        Ok(RecordSource::Archive(Box::new(ArchiveReader::new(archive, position, dropped_through))))
    }

    fn find_archive(&self) -> Result<FittingArchive, Error> {
        let mut found = self.0.found.lock();
        if let Some(found) = found.as_ref().filter(|found| found.dropped_through == self.known_dropped_through()) {
            return Ok(found.clone());
        }
        let no_note = || Error::Damaged("its oldest records are gone, and it has no note of an archive".into());
        let link = self.0.live.current_archive_link()?.ok_or_else(no_note)?;
        let first_live = self.first_live_record()?;
        let dropped_through = first_live.position - 1;

        let mut failure = None;
        let mut misfits = Vec::new();
        let noted = Some(&link.location).filter(|&noted| Some(noted) != self.0.named_archive.as_ref());
        for location in self.0.named_archive.iter().chain(noted) {
            match open_if_fitting(location, &link, &first_live) {
                Ok(archive) => return Ok(found.insert(FittingArchive { archive, dropped_through }).clone()),
                Err(Error::Absent(misfit) | Error::Unusable(misfit)) => misfits.push(misfit),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| {
            Error::Unusable(format!(
                "the log has dropped its records up to position {dropped_through}, so only its archive has them, \
                 but {}. Pass --archive with the place where the archive is now",
                misfits.join(", and ")
            ))
        }))
    }

    fn first_live_record(&self) -> Result<LogEntry, Error> {
        loop {
            let dropped_through = self.dropped_through()?;
            match self.0.live.entry_at(dropped_through + 1) {
                Ok(entry) => return Ok(entry),
                Err(error) if self.dropped_through()? == dropped_through => return Err(error),
                // More has been dropped in the meantime.
                Err(_) => {}
            }
        }
    }
}

/// Opens the archive if it leads up to the live log's first record.
fn open_if_fitting(location: &str, link: &ArchiveLink, first_live: &LogEntry) -> Result<Archive, Error> {
    let archive = Archive::open(location)?;
    let manifest = archive.existing_manifest()?;
    let misfit = |cause| Err(Error::Unusable(format!("the archive in {location} {cause}")));
    if manifest.identity != link.identity || manifest.base != link.base {
        return misfit("is of another journal".to_owned());
    }
    let end = archive.extent(manifest.base)?.end;
    if end < first_live.position {
        return misfit(format!("ends at position {end}"));
    }
    if archive.span_with(first_live.position)?.entry(first_live.position) != Some(first_live) {
        return misfit(format!("has another record at position {}", first_live.position));
    }
    Ok(archive)
}

impl Log for JoinedLog {
    fn append(&self, record: Bytes) -> BoxFuture<'static, Result<u64, Error>> {
        self.0.live.append(record)
    }

    fn max_record_bytes(&self) -> usize {
        self.0.live.max_record_bytes()
    }

    fn end(&self) -> Result<u64, Error> {
        self.0.live.end()
    }

    fn read_after(&self, position: u64) -> Result<Box<dyn LogReader>, Error> {
        Ok(Box::new(JoinedReader { log: self.clone(), position, source: Some(self.source_after(position)?) }))
    }

    fn base(&self) -> u64 {
        self.0.live.base()
    }

    fn base_checkpoint(&self) -> Result<Box<dyn Read + Send>, Error> {
        if self.base() == 0 {
            Ok(Box::new(io::empty()))
        } else if self.has_dropped_after(self.base()) {
            self.find_archive()?.archive.base_checkpoint()
        } else {
            self.0.live.base_checkpoint()
        }
    }

    fn restored_at(&self) -> Option<u64> {
        self.0.live.restored_at()
    }

    fn dropped_through(&self) -> Result<u64, Error> {
        let dropped_through = self.0.live.dropped_through()?;
        self.0.known_dropped_through.store(dropped_through, Ordering::Relaxed);
        Ok(dropped_through)
    }

    fn archive_link(&self) -> Option<&ArchiveLink> {
        self.0.live.archive_link()
    }

    fn drop_through(&self, position: u64, archive: &ArchiveLink) -> Result<(), Error> {
        self.0.live.drop_through(position, archive)?;
        self.dropped_through().map(drop)
    }
}

enum RecordSource {
    Live(Box<dyn LogReader>),
    Archive(Box<ArchiveReader>),
}

struct JoinedReader {
    log: JoinedLog,
    /// The position of the last record that was handed out.
    position: u64,
    /// This is `None` if the source for the next record has yet to be chosen.
    source: Option<RecordSource>,
}

impl LogReader for JoinedReader {
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<LogEntry>, Error> {
        loop {
            let batch = match &mut self.source {
                Some(RecordSource::Archive(reader)) if !reader.is_at_end() => reader.next_batch(wait)?,
                Some(RecordSource::Live(reader)) => match reader.next_batch(wait) {
                    Err(Error::Damaged(_)) if self.log.has_dropped_after(self.position) => {
                        self.source = None;
                        continue;
                    }
                    batch => batch?,
                },
                _ => {
                    self.source = Some(self.log.source_after(self.position)?);
                    continue;
                }
            };
            self.position += batch.len() as u64;
            return Ok(batch);
        }
    }
}

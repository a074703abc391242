//! Implements [`Log`] on a backend, which is Kafka or the embedded database.
//!
//! A backend numbers what it stores in slots, from 1. If the journal began as a copy of another, its first slots hold a
//! manifest and perhaps a checkpoint, and its records keep the positions that they had before. This file hides those
//! slots and translates the others into positions. In any other journal, a slot simply is a position.
//!
//! Only the records that the backend holds can be read here. `joined.rs` adds those that are in the archive.

use std::io::{self, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, TryFutureExt};

use crate::backend::LogBackend;
use crate::copy::{CopyManifest, MAY_BE_BEHIND_TIME};
use crate::start_note::{ArchiveLink, StartNote};
use crate::{Error, Log, LogEntry, LogReader};

/// The live log: the part of the journal that a backend holds.
pub struct DurableLog {
    backend: Box<dyn LogBackend>,
    /// This is all zeros if the journal is no copy.
    manifest: CopyManifest,
    /// Whether the journal is a copy that may lack later records of its source.
    may_be_behind: bool,
    /// This is set if the log lacked its oldest records when it was opened.
    archive: Option<ArchiveLink>,
}

impl DurableLog {
    /// Opens the log, unless it is a copy that has not been finished.
    pub fn open(backend: Box<dyn LogBackend>) -> Result<Self, Error> {
        let slots = backend.end()?;
        let log = Self::open_partial(backend)?;
        if slots < log.manifest.last_slot {
            return Err(Error::Unusable(format!(
                "the journal is an unfinished copy, with {slots} of {} parts; \
                 wait for the copy, or delete this journal and copy again",
                log.manifest.last_slot
            )));
        }
        Ok(log)
    }

    /// Opens the log, even if it is a copy that lacks some of its slots.
    pub fn open_partial(backend: Box<dyn LogBackend>) -> Result<Self, Error> {
        let mut log = Self { backend, manifest: CopyManifest::default(), may_be_behind: false, archive: None };
        if log.backend.end()? == 0 || log.adopt_note_if_dropped()? {
            return Ok(log);
        }
        let entries = match log.backend.read_after(0, 1)?.next_nonempty_batch() {
            Ok(entries) => entries,
            // A server may have dropped the first slot just now.
            Err(error) => return if log.adopt_note_if_dropped()? { Ok(log) } else { Err(error) },
        };
        if let Some(manifest) = CopyManifest::decode(&entries[0].bytes) {
            log.manifest = manifest;
            log.may_be_behind = entries[0].time == MAY_BE_BEHIND_TIME;
        }
        if log.manifest.continues_archive() {
            let no_note = || Error::Damaged("it continues an archive, and its note on which one is gone".into());
            log.archive = Some(log.current_archive_link()?.ok_or_else(no_note)?);
        }
        Ok(log)
    }

    /// Takes the layout from the start note if the first slot has been dropped, and returns whether it did.
    fn adopt_note_if_dropped(&mut self) -> Result<bool, Error> {
        if self.backend.dropped_through()? == 0 {
            return Ok(false);
        }
        let Some(note) = StartNote::read(&*self.backend)? else { return Ok(false) };
        self.manifest = note.copy;
        self.may_be_behind = note.may_be_behind;
        self.archive = Some(note.archive);
        Ok(true)
    }

    /// Returns the archive that the start note names now.
    pub fn current_archive_link(&self) -> Result<Option<ArchiveLink>, Error> {
        Ok(StartNote::read(&*self.backend)?.map(|note| note.archive))
    }

    /// Returns the position of the record in `slot`. The slots before the first record all give the base.
    pub fn position_of(&self, slot: u64) -> u64 {
        self.manifest.position_of(slot).unwrap_or(self.manifest.base)
    }
}

impl Log for DurableLog {
    fn append(&self, record: Bytes) -> BoxFuture<'static, Result<u64, Error>> {
        let limit = self.max_record_bytes();
        if record.len() > limit {
            return ready(Err(Error::TooLarge { bytes: record.len(), limit })).boxed();
        }
        let manifest = self.manifest;
        self.backend.append(record, None).and_then(move |slot| ready(manifest.position_of(slot))).boxed()
    }

    fn max_record_bytes(&self) -> usize {
        self.backend.max_record_bytes()
    }

    fn end(&self) -> Result<u64, Error> {
        self.manifest.position_of(self.backend.end()?)
    }

    fn read_after(&self, position: u64) -> Result<Box<dyn LogReader>, Error> {
        let CopyManifest { base, preamble_slots, last_slot } = self.manifest;
        let slot = position.checked_sub(base).ok_or_else(|| Error::before_base(base))? + preamble_slots;
        Ok(Box::new(DurableLogReader { slots: self.backend.read_after(slot, last_slot)?, manifest: self.manifest }))
    }

    fn base(&self) -> u64 {
        self.archive.as_ref().map_or(self.manifest.base, |archive| archive.base)
    }

    fn base_checkpoint(&self) -> Result<Box<dyn Read + Send>, Error> {
        let parts_left = self.manifest.preamble_slots.saturating_sub(1);
        Ok(Box::new(BaseCheckpointReader { slots: self.backend.read_after(1, 0)?, parts_left, unread: Bytes::new() }))
    }

    fn restored_at(&self) -> Option<u64> {
        self.may_be_behind.then(|| self.position_of(self.manifest.last_slot))
    }

    fn dropped_through(&self) -> Result<u64, Error> {
        Ok(self.position_of(self.backend.dropped_through()?))
    }

    fn archive_link(&self) -> Option<&ArchiveLink> {
        self.archive.as_ref()
    }

    fn drop_through(&self, position: u64, archive: &ArchiveLink) -> Result<(), Error> {
        let end = self.end()?;
        if position >= end {
            return Err(Error::Unusable(format!("the log ends at position {end}, and must keep its last record")));
        }
        let note = StartNote { archive: archive.clone(), copy: self.manifest, may_be_behind: self.may_be_behind };
        note.write(&*self.backend)?;
        if position <= self.dropped_through()? {
            return Ok(());
        }
        self.backend.drop_through(position - self.manifest.base + self.manifest.preamble_slots)
    }
}

/// Gives a backend's entries their positions in place of their slots.
struct DurableLogReader {
    slots: Box<dyn LogReader>,
    manifest: CopyManifest,
}

impl LogReader for DurableLogReader {
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<LogEntry>, Error> {
        let mut entries = self.slots.next_batch(wait)?;
        // A reader meets a manifest only if the log was empty when it was opened.
        if entries.first().is_some_and(|first| first.position == 1 && CopyManifest::decode(&first.bytes).is_some()) {
            return Err(Error::Unusable(
                "another journal is being copied into this one; start again after that".into(),
            ));
        }
        for entry in &mut entries {
            entry.position = self.manifest.position_of(entry.position)?;
        }
        Ok(entries)
    }
}

/// Joins the parts of the checkpoint that follows a copy's manifest.
struct BaseCheckpointReader {
    slots: Box<dyn LogReader>,
    parts_left: u64,
    /// The bytes that have been fetched and not yet handed out.
    unread: Bytes,
}

impl Read for BaseCheckpointReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.parts_left > 0 {
            let entries = self.slots.next_nonempty_batch().map_err(io::Error::other)?;
            let parts: Vec<_> = entries.iter().take(self.parts_left as usize).map(|entry| &entry.bytes[..]).collect();
            self.parts_left -= parts.len() as u64;
            self.unread = parts.concat().into();
        }
        (&mut self.unread).reader().read(buffer)
    }
}

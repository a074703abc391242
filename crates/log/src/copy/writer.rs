//! Fills an empty log with a copy of another journal: a manifest, perhaps a checkpoint, and then the records.

use std::io::Read;

use bytes::Bytes;
use futures_executor::block_on;
use futures_util::future::{BoxFuture, try_join_all};

use super::manifest::{CopyManifest, MAY_BE_BEHIND_TIME};
use crate::backend::LogBackend;
use crate::error::check_no_gap;
use crate::start_note::{ArchiveLink, StartNote};
use crate::{Error, LogEntry};

/// A checkpoint is cut into parts of this size, each of which takes one slot of the backend and fits any topic.
const CHECKPOINT_PART_BYTES: u64 = 512 << 10;

/// Whether a copy has all that its source will ever have acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// The source takes no more records, so the copy can simply take its place.
    Whole,
    /// Servers may have gone on after the copy's last record, so a server that starts on the copy first finds out what
    /// they did.
    MayBeBehind,
}

/// The state at a position, with which a journal begins in place of the records up to there.
pub struct BaseCheckpoint<'a> {
    pub position: u64,
    pub bytes: &'a mut dyn Read,
    /// How many bytes the reader will give.
    pub length: u64,
}

/// Writes a copy. The log cannot be opened until it has every record that its manifest promises.
pub struct CopyWriter {
    backend: Box<dyn LogBackend>,
    manifest: CopyManifest,
    slots_written: u64,
}

impl CopyWriter {
    /// Writes the manifest and the checkpoint of a copy whose records will end at `last_position`.
    pub(crate) fn begin(
        backend: Box<dyn LogBackend>,
        checkpoint: Option<BaseCheckpoint>,
        last_position: u64,
        completeness: Completeness,
    ) -> Result<Self, Error> {
        let base = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.position);
        let checkpoint_bytes = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.length);
        let preamble_slots = 1 + checkpoint_bytes.div_ceil(CHECKPOINT_PART_BYTES);
        let manifest = CopyManifest { base, preamble_slots, last_slot: preamble_slots + last_position - base };
        let mut writer = Self::for_empty(backend, manifest)?;
        writer.write_manifest(completeness)?;
        if let Some(checkpoint) = checkpoint {
            writer.write_checkpoint(checkpoint.bytes)?;
        }
        Ok(writer)
    }

    /// Begins a copy that leaves the records up to `left_through` in the archive, as if it had dropped them.
    pub(crate) fn begin_after_archive(
        backend: Box<dyn LogBackend>,
        archive: ArchiveLink,
        left_through: u64,
        last_position: u64,
    ) -> Result<Self, Error> {
        let copy = CopyManifest { base: left_through, preamble_slots: 1, last_slot: 1 + last_position - left_through };
        let mut writer = Self::for_empty(backend, copy)?;
        StartNote { archive, copy, may_be_behind: true }.write(&*writer.backend)?;
        writer.write_manifest(Completeness::MayBeBehind)?;
        Ok(writer)
    }

    fn for_empty(backend: Box<dyn LogBackend>, manifest: CopyManifest) -> Result<Self, Error> {
        if backend.end()? > 0 {
            return Err(Error::Unusable("the log to copy into is not empty; name a new one, or delete it".into()));
        }
        Ok(Self { backend, manifest, slots_written: 0 })
    }

    fn write_manifest(&mut self, completeness: Completeness) -> Result<(), Error> {
        let time = (completeness == Completeness::MayBeBehind).then_some(MAY_BE_BEHIND_TIME);
        self.wait_for(vec![self.backend.append(self.manifest.encode(), time)])
    }

    fn write_checkpoint(&mut self, checkpoint: &mut dyn Read) -> Result<(), Error> {
        while self.slots_written < self.manifest.preamble_slots {
            let mut part = Vec::new();
            Read::take(&mut *checkpoint, CHECKPOINT_PART_BYTES)
                .read_to_end(&mut part)
                .map_err(|error| Error::Unusable(format!("cannot read the image of the state: {error}")))?;
            self.wait_for(vec![self.backend.append(Bytes::from(part), None)])?;
        }
        Ok(())
    }

    /// Copies the next records, and returns once they are durable.
    pub fn write(&mut self, entries: &[LogEntry]) -> Result<(), Error> {
        let Some((last, earlier)) = entries.split_last() else { return Ok(()) };
        check_no_gap(self.manifest.position_of(self.slots_written + 1)?, entries[0].position)?;
        let limit = self.backend.max_record_bytes();
        if let Some(LogEntry { position, bytes, .. }) = entries.iter().find(|entry| entry.bytes.len() > limit) {
            return Err(Error::Unusable(format!(
                "record {position} has {} bytes, and the log to copy into takes only {limit}; delete that log, \
                 and copy again with a higher max.message.bytes",
                bytes.len()
            )));
        }
        // The last record goes by itself, so that a copy never looks complete while an earlier record is in doubt.
        self.write_together(earlier)?;
        self.write_together(std::slice::from_ref(last))
    }

    fn write_together(&mut self, entries: &[LogEntry]) -> Result<(), Error> {
        let appends = entries.iter().map(|entry| self.backend.append(entry.bytes.clone(), Some(entry.time)));
        self.wait_for(appends.collect())
    }

    /// Blocks until the appends are durable, and checks that they have taken the next slots.
    fn wait_for(&mut self, appends: Vec<BoxFuture<'static, Result<u64, Error>>>) -> Result<(), Error> {
        // Tokio's channels stop answering a task that has used up its budget until it yields, which this never does.
        for slot in block_on(tokio::task::unconstrained(try_join_all(appends)))? {
            self.slots_written += 1;
            if slot != self.slots_written {
                return Err(Error::Unusable(
                    "something else wrote to the log during the copy; delete it and copy again".into(),
                ));
            }
        }
        Ok(())
    }
}

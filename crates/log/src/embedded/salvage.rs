//! Reads what is left of an embedded log that is damaged, for `muster log repair`. The log itself is never changed.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rocksdb::DB;
use tempfile::TempDir;

use super::backend::EmbeddedBackend;
use super::high_water::HighWaterMark;
use super::start_file;
use super::store::{self, RecordStore, from_rocksdb};
use crate::durable::DurableLog;
use crate::joined::JoinedLog;
use crate::{Error, Log, LogEntry, private};

/// The records after the damage are kept in memory up to this size.
const MAX_STRANDED_BYTES: usize = 256 << 20;

/// What can still be read of a damaged log.
pub struct Salvage {
    /// The records before the first that cannot be read.
    pub intact: Arc<dyn Log>,
    /// The last position that is known to have been written.
    pub end: u64,
    /// Whether it is certain that nothing after `end` was acknowledged.
    pub is_end_certain: bool,
    /// The newest of the records that can be read although an earlier one cannot, in order.
    pub stranded: Vec<LogEntry>,
    /// This directory holds the files that `intact` reads, so it is dropped last.
    _scratch: TempDir,
}

impl Salvage {
    /// Reads every record of the log in the data directory `data`. Those that it has dropped are looked for in
    /// `archive` first. `on_progress` gets how many have been read, and how many there may be.
    pub fn open(data: &Path, archive: Option<&str>, mut on_progress: impl FnMut(u64, u64)) -> Result<Self, Error> {
        let directory = data.join("log");
        if !store::exists(&directory) {
            return Err(store::absent(&directory));
        }
        let scratch = tempfile::Builder::new().prefix("salvage").tempdir_in(data)?;
        private::restrict_to_owner(scratch.path())?;
        let store = repair_in_scratch(&directory, scratch.path())?;

        // The store numbers records by their slots, which differ from positions if the journal began as a copy.
        let acknowledged = HighWaterMark::read(&directory).ok().flatten();
        let mut last_intact_slot = store.dropped_through()?;
        while let Ok(entries) = store.read(last_intact_slot + 1..=u64::MAX) {
            last_intact_slot += entries.len() as u64;
            on_progress(last_intact_slot, last_intact_slot.max(acknowledged.unwrap_or(0)));
        }
        let mut stranded = newest_entries_after(&store, last_intact_slot);
        let last_readable_slot = stranded.last().map_or(last_intact_slot, |last| last.position);
        let last_slot = last_readable_slot.max(acknowledged.unwrap_or(0));

        let log = DurableLog::open_partial(Box::new(EmbeddedBackend::ending_at(store, last_intact_slot)))?;
        for entry in &mut stranded {
            entry.position = log.position_of(entry.position);
        }
        let end = log.position_of(last_slot);
        let is_end_certain = acknowledged.is_some();
        Ok(Self { intact: Arc::new(JoinedLog::new(log, archive)?), end, is_end_certain, stranded, _scratch: scratch })
    }
}

/// Returns, in order, the entries that a walk from the end of the store back to `last_intact_slot` can read.
fn newest_entries_after(store: &RecordStore, last_intact_slot: u64) -> Vec<LogEntry> {
    let mut entries = Vec::new();
    let mut size = 0;
    // Damage ends this walk too, and what it has found by then is all that can be told.
    let _ = store.visit_backwards(|slot, value| {
        if slot <= last_intact_slot {
            return false;
        }
        if let Ok(entry) = store::decode_entry(slot, value) {
            entries.push(entry);
        }
        size += value.len();
        size < MAX_STRANDED_BYTES
    });
    entries.reverse();
    entries
}

/// Runs RocksDB's repair, which makes a new manifest from whichever tables and write-ahead records it can read. The
/// repair moves and deletes files as it goes, but changes none, so it is given links to them in `scratch`.
fn repair_in_scratch(directory: &Path, scratch: &Path) -> Result<RecordStore, Error> {
    for file in fs::read_dir(directory)? {
        let file = file?;
        let path = file.path();
        if path.extension().is_some_and(|extension| extension == "sst" || extension == "log") {
            let link = scratch.join(file.file_name());
            if fs::hard_link(&path, &link).is_err() {
                fs::copy(&path, &link)?;
            }
        }
    }
    let mut options = store::database_options();
    options.set_paranoid_checks(false);
    // The repair wants to find a file, also where the damage has left none.
    fs::write(scratch.join("CURRENT"), "")?;
    DB::repair(&options, scratch).map_err(from_rocksdb)?;
    for name in [start_file::NOTE, start_file::DROPPED] {
        if let Some(content) = start_file::read(directory, name)? {
            start_file::write(scratch, name, &content)?;
        }
    }
    let database = DB::open_for_read_only(&options, scratch, false).map_err(from_rocksdb)?;
    Ok(RecordStore::new(scratch, database))
}

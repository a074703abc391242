//! The embedded log's records on disk, in RocksDB.
//!
//! A row's key is the record's slot (its number, from 1). Its value is the record's time and then the record. Both
//! numbers are big-endian.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use rocksdb::{DB, DBCompressionType, DBRecoveryMode, ErrorKind, Options, WriteBatch, WriteOptions};
use tempfile::TempDir;

use super::high_water::{self, HighWaterMark};
use super::start_file;
use crate::error::check_no_gap;
use crate::limits::BATCH_BYTES;
use crate::{AccessMode, Error, LogEntry, descriptors, private};

/// A start checks the newest records up to this size, which covers all that the write-ahead log can hold. The rest is
/// checked in the background, so that a long history does not delay a start.
const BYTES_CHECKED_AT_START: usize = 80 << 20;

/// The check in the background leaves this file when it finds damage. It holds the cause, and makes every start fail.
pub const DAMAGE_FILE: &str = "DAMAGED";

/// A reader in another process misses records while the writer is moving them into a table, and sees them when it has
/// caught up again. It tries this often before it takes them for lost.
const READER_CATCH_UP_ATTEMPTS: usize = 3;

/// The RocksDB database of one embedded log.
pub struct RecordStore {
    directory: PathBuf,
    /// This is `None` only if the database could not be opened again after a failure, not even for reading.
    database: RwLock<Option<DB>>,
    /// The slots up to this one were not checked for damage when the log was opened.
    pub unchecked_through: u64,
    /// A secondary instance, which follows another process's writes, needs a directory for RocksDB's diagnostics.
    _scratch: Option<TempDir>,
}

impl RecordStore {
    pub fn open(directory: &Path, access: AccessMode) -> Result<Self, Error> {
        let opened = match (exists(directory), access) {
            (false, AccessMode::Write) => Self::create(directory),
            (false, _) => Err(absent(directory)),
            (true, AccessMode::Read) => Self::open_beside_a_writer(directory),
            (true, _) => Self::check_and_open(directory),
        };
        opened.map_err(|error| match error {
            Error::Unavailable(cause) => {
                let cause = if cause.contains("LOCK") { "another server is using it" } else { &cause };
                Error::Unusable(format!("cannot open the embedded log in {}: {cause}", directory.display()))
            }
            error => with_repair_advice(directory, error),
        })
    }

    /// Wraps a database that is already open, and checks nothing.
    pub fn new(directory: &Path, database: DB) -> Self {
        let database = RwLock::new(Some(database));
        Self { directory: directory.into(), database, unchecked_through: 0, _scratch: None }
    }

    fn create(directory: &Path) -> Result<Self, Error> {
        let mut options = database_options();
        options.create_if_missing(true);
        private::create_directory(directory)?;
        Ok(Self::new(directory, DB::open(&options, directory).map_err(from_rocksdb)?))
    }

    fn open_beside_a_writer(directory: &Path) -> Result<Self, Error> {
        let acknowledged = HighWaterMark::read(directory)?;
        let scratch = TempDir::new()?;
        let mut options = database_options();
        // A secondary must hold every file open, or the writer could delete one under it.
        options.set_max_open_files(-1);
        // RocksDB would otherwise start 15 threads twice whenever this reader catches up with the writer.
        options.set_max_file_opening_threads(1);
        let database = DB::open_as_secondary(&options, directory, scratch.path()).map_err(from_failed_open)?;
        let store = Self { _scratch: Some(scratch), ..Self::new(directory, database) };
        for _ in 0..READER_CATCH_UP_ATTEMPTS {
            if store.check_reaches(acknowledged).is_err() {
                store.catch_up_with_writer()?;
            }
        }
        store.check_reaches(acknowledged)?;
        Ok(store)
    }

    /// Opening a database to write deletes the files that its recovery has passed over. A repair may need just those,
    /// so the checks come first, on an instance that changes nothing.
    fn check_and_open(directory: &Path) -> Result<Self, Error> {
        if let Ok(cause) = std::fs::read_to_string(directory.join(DAMAGE_FILE)) {
            return Err(Error::Damaged(cause));
        }
        let acknowledged = HighWaterMark::read(directory)?;
        let read_only = Self::new(directory, open_read_only(directory)?);
        read_only.check_reaches(acknowledged)?;
        let unchecked_through = read_only.check_newest()?;
        drop(read_only);
        let database = DB::open(&database_options(), directory).map_err(from_failed_open)?;
        Ok(Self { unchecked_through, ..Self::new(directory, database) })
    }

    /// Fails if the store ends before the last slot that was acknowledged to a writer.
    fn check_reaches(&self, acknowledged: Option<u64>) -> Result<(), Error> {
        let end = self.end()?;
        match acknowledged {
            Some(last) if last > end => {
                Err(Error::Damaged(format!("records {} to {last} were acknowledged and are missing", end + 1)))
            }
            _ => Ok(()),
        }
    }

    /// Checks that the newest records can be read and have no gap. Returns the last slot that it has not checked.
    fn check_newest(&self) -> Result<u64, Error> {
        let mut unchecked_through = self.end()?;
        let mut size = 0;
        self.visit_backwards(|slot, value| {
            if slot != unchecked_through {
                return false;
            }
            unchecked_through -= 1;
            size += value.len();
            size < BYTES_CHECKED_AT_START
        })?;
        let has_stopped_at_a_gap = unchecked_through > self.dropped_through()? && size < BYTES_CHECKED_AT_START;
        if has_stopped_at_a_gap { Err(missing(unchecked_through)) } else { Ok(unchecked_through) }
    }

    /// Gives `visit` each row's slot and value, from the last row backwards, for as long as it returns `true`.
    pub fn visit_backwards(&self, mut visit: impl FnMut(u64, &[u8]) -> bool) -> Result<(), Error> {
        let database = self.database()?;
        let mut rows = database.raw_iterator();
        rows.seek_to_last();
        while let Some((key, value)) = rows.item()
            && visit(decode_slot(key)?, value)
        {
            rows.prev();
        }
        rows.status().map_err(from_rocksdb)
    }

    fn database(&self) -> Result<MappedRwLockReadGuard<'_, DB>, Error> {
        RwLockReadGuard::try_map(self.database.read(), Option::as_ref)
            .map_err(|_| Error::Unavailable("its files cannot be opened".into()))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// After a failed write, RocksDB refuses every further one until it is opened again. If that fails too, as on a
    /// disk that is still full, reads go on from an instance that writes nothing.
    pub fn reopen(&self) -> Result<(), Error> {
        let mut database = self.database.write();
        *database = None;
        match DB::open(&database_options(), &self.directory) {
            Ok(reopened) => {
                *database = Some(reopened);
                Ok(())
            }
            Err(error) => {
                *database = open_read_only(&self.directory).ok();
                Err(from_rocksdb(error))
            }
        }
    }

    /// Takes in what another process has appended. The store must have been opened for reading.
    pub fn catch_up_with_writer(&self) -> Result<(), Error> {
        self.database()?.try_catch_up_with_primary().map_err(from_rocksdb)
    }

    /// Returns the last slot on disk, or 0.
    pub fn end(&self) -> Result<u64, Error> {
        let mut end = 0;
        self.visit_backwards(|slot, _| {
            end = slot;
            false
        })?;
        Ok(end)
    }

    /// Returns the last slot that has been dropped, or 0.
    pub fn dropped_through(&self) -> Result<u64, Error> {
        start_file::dropped_through(&self.directory)
    }

    /// Deletes the slots up to this one, and gives their space back to the file system.
    pub fn drop_through(&self, slot: u64) -> Result<(), Error> {
        let first = 0u64.to_be_bytes();
        let last = slot.to_be_bytes();
        // From here on the slots count as dropped. If a crash leaves some of their rows, the next drop deletes those.
        start_file::set_dropped_through(&self.directory, slot)?;
        let mut batch = WriteBatch::default();
        batch.delete_range(first, (slot + 1).to_be_bytes());
        self.write_and_sync(batch)?;
        // Tables that lie wholly in the range go without being read, and the compaction rewrites the few others.
        let database = self.database()?;
        database.delete_file_in_range(first, last).map_err(from_rocksdb)?;
        database.compact_range(Some(first), Some(last));
        Ok(())
    }

    /// Reads from the start of `slots`, up to a batch's size. If a record cannot be read, the batch ends before it, and
    /// the next call gets the error.
    pub fn read(&self, slots: RangeInclusive<u64>) -> Result<Vec<LogEntry>, Error> {
        let database = self.database()?;
        let mut rows = database.raw_iterator();
        rows.seek(slots.start().to_be_bytes());
        let mut entries = Vec::new();
        let mut size = 0;
        for slot in slots {
            let entry = rows.status().map_err(from_rocksdb).and_then(|()| {
                let (key, value) = rows.item().ok_or_else(|| missing(slot))?;
                check_no_gap(slot, decode_slot(key)?)?;
                decode_entry(slot, value)
            });
            if entry.is_err() && !entries.is_empty() {
                break;
            }
            entries.push(entry?);
            size += rows.value().map_or(0, <[u8]>::len);
            if size >= BATCH_BYTES {
                break;
            }
            rows.next();
        }
        Ok(entries)
    }

    /// Writes the entries, whose positions must be their slots, and syncs them to the disk.
    pub fn write_durably(&self, entries: &[LogEntry]) -> Result<(), Error> {
        let mut batch = WriteBatch::default();
        for entry in entries {
            batch.put(entry.position.to_be_bytes(), [&entry.time.to_be_bytes()[..], &entry.bytes].concat());
        }
        self.write_and_sync(batch)
    }

    fn write_and_sync(&self, batch: WriteBatch) -> Result<(), Error> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.database()?.write_opt(batch, &options).map_err(from_rocksdb)
    }

    /// Empties the write-ahead log into a table, which spares the next start from reading it twice.
    pub fn flush(&self) -> Result<(), Error> {
        self.database()?.flush().map_err(from_rocksdb)
    }
}

pub fn database_options() -> Options {
    let mut options = Options::default();
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(32 << 20);
    options.set_keep_log_file_num(2);
    options.set_max_open_files(descriptors::for_log());
    // This mode refuses a bad checksum and lets a torn last write go. `check_reaches` tells whether what was let go had
    // been acknowledged.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options
}

/// Whether the directory holds a log. One that has lost RocksDB's `CURRENT` file is damaged, and must not be taken for
/// no log at all.
pub fn exists(directory: &Path) -> bool {
    ["CURRENT", high_water::FILE_NAME].iter().any(|name| directory.join(name).exists())
}

fn open_read_only(directory: &Path) -> Result<DB, Error> {
    DB::open_for_read_only(&database_options(), directory, false).map_err(from_failed_open)
}

pub fn decode_entry(slot: u64, value: &[u8]) -> Result<LogEntry, Error> {
    let (time, record) =
        value.split_first_chunk().ok_or_else(|| Error::Damaged(format!("record {slot} has no time")))?;
    Ok(LogEntry { position: slot, time: i64::from_be_bytes(*time), bytes: Bytes::copy_from_slice(record) })
}

fn decode_slot(key: &[u8]) -> Result<u64, Error> {
    key.try_into().map(u64::from_be_bytes).map_err(|_| Error::Damaged("a key is not a position".into()))
}

pub fn absent(directory: &Path) -> Error {
    Error::Absent(format!("there is no embedded log in {}", directory.display()))
}

fn missing(slot: u64) -> Error {
    Error::Damaged(format!("record {slot} is missing"))
}

/// Adds to a report of damage what the operator can do about it. Other errors stay as they are.
pub fn with_repair_advice(directory: &Path, error: Error) -> Error {
    let Error::Damaged(cause) = error else { return error };
    let data = directory.parent().unwrap_or(directory).display();
    Error::Damaged(format!(
        "in {}, {cause}. Nothing has been changed. `muster log repair --data {data}` says what a repair would cost",
        directory.display()
    ))
}

pub fn from_rocksdb(error: rocksdb::Error) -> Error {
    match error.kind() {
        ErrorKind::Corruption => Error::Damaged(error.into_string()),
        _ => Error::Unavailable(error.into_string()),
    }
}

/// When RocksDB opens a database, it reports a file that is gone, or a footer that makes no sense, with other codes
/// than corruption. Those are damage too.
fn from_failed_open(error: rocksdb::Error) -> Error {
    let is_the_systems_fault = error.kind() == ErrorKind::IOError && !error.as_ref().contains("No such file");
    if is_the_systems_fault { Error::Unavailable(error.into_string()) } else { Error::Damaged(error.into_string()) }
}

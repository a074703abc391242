//! The format on disk. The key is the position, big-endian. The value is the time, big-endian, then the record.

use std::ops::RangeInclusive;
use std::path::Path;

use bytes::Bytes;
use rocksdb::{DB, DBCompressionType, DBRecoveryMode, Options, WriteBatch, WriteOptions};
use tempfile::TempDir;

use crate::{Access, BATCH_BYTES, Entry, Error, check_follows};

pub struct Storage {
    database: DB,
    /// A secondary instance needs a directory of its own, for RocksDB's diagnostics.
    _scratch: Option<TempDir>,
}

impl Storage {
    pub fn open(directory: &Path, access: Access) -> Result<Self, Error> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::Unusable(format!("cannot open the embedded log in {}: {cause}", directory.display()))
        };
        let mut options = Options::default();
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(32 << 20);
        options.set_keep_log_file_num(2);
        // A torn last write was never acknowledged. Damage anywhere else must stop us, not shorten the journal.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        if access != Access::Write && !directory.join("CURRENT").exists() {
            return Err(Error::Absent(format!("there is no embedded log in {}", directory.display())));
        }
        if access == Access::Read {
            // A secondary must hold every file open, or the writer could delete one under it.
            options.set_max_open_files(-1);
            let scratch = TempDir::new().map_err(|error| unusable(&error))?;
            let database =
                DB::open_as_secondary(&options, directory, scratch.path()).map_err(|error| unusable(&error))?;
            return Ok(Self { database, _scratch: Some(scratch) });
        }
        options.create_if_missing(true);
        options.set_max_open_files(256);
        std::fs::create_dir_all(directory).map_err(|error| unusable(&error))?;
        let database = DB::open(&options, directory).map_err(|error| match error.as_ref().contains("LOCK") {
            true => unusable(&"another server is using it"),
            false => unusable(&error),
        })?;
        Ok(Self { database, _scratch: None })
    }

    pub fn follow_writer(&self) -> Result<(), Error> {
        self.database.try_catch_up_with_primary().map_err(failure)
    }

    pub fn end(&self) -> Result<u64, Error> {
        let mut rows = self.database.raw_iterator();
        rows.seek_to_last();
        rows.status().map_err(failure)?;
        rows.key().map_or(Ok(0), position_in)
    }

    /// The start of the range, up to a batch's size.
    pub fn read(&self, range: RangeInclusive<u64>) -> Result<Vec<Entry>, Error> {
        let mut rows = self.database.raw_iterator();
        rows.seek(range.start().to_be_bytes());
        let (mut entries, mut size) = (Vec::new(), 0);
        for position in range {
            rows.status().map_err(failure)?;
            let (key, value) = rows.item().ok_or_else(|| Error::Damaged(format!("record {position} is missing")))?;
            check_follows(position, position_in(key)?)?;
            let (time, record) =
                value.split_first_chunk().ok_or_else(|| Error::Damaged(format!("record {position} has no time")))?;
            entries.push(Entry { position, time: i64::from_be_bytes(*time), bytes: Bytes::copy_from_slice(record) });
            size += value.len();
            if size >= BATCH_BYTES {
                break;
            }
            rows.next();
        }
        Ok(entries)
    }

    pub fn write_durably(&self, entries: &[Entry]) -> Result<(), Error> {
        let mut batch = WriteBatch::default();
        for entry in entries {
            batch.put(entry.position.to_be_bytes(), [&entry.time.to_be_bytes()[..], &entry.bytes].concat());
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.database.write_opt(batch, &options).map_err(failure)
    }
}

fn position_in(key: &[u8]) -> Result<u64, Error> {
    key.try_into().map(u64::from_be_bytes).map_err(|_| Error::Damaged("a key is not a position".into()))
}

fn failure(error: rocksdb::Error) -> Error {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => Error::Damaged(error.into_string()),
        _ => Error::Unavailable(error.into_string()),
    }
}

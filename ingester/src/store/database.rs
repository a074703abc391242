//! The RocksDB instance in a state directory: its options, the version of its layout, and what happens when it is found
//! to be damaged or its disk is full.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use muster_log::{descriptors, private};
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, ErrorKind, FlushOptions, Options, WriteOptions,
};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::keys::{COLUMN_FAMILIES, FORMAT_VERSION, Table};
use super::rows::decode;
use super::shape_cache::ShapeCache;
use super::submission::SubmissionCache;
use crate::error::Error;

/// The name of a file that marks a directory as damaged, and holds the cause.
const DAMAGE_MARK: &str = "DAMAGED";

/// How much memory a database may use, and whether its state is worth keeping.
#[derive(Clone, Copy)]
pub struct DatabaseProfile {
    /// The size of each of the three write buffers of each column family. It also bounds how much a restart after a
    /// crash folds again.
    write_buffer_bytes: usize,
    block_cache_bytes: usize,
    submission_cache_bytes: u64,
    /// How many flushed files start a compaction. More of them cost less work in all, and make reads slower.
    files_per_compaction: i32,
    flushes_at_shutdown: bool,
}

impl DatabaseProfile {
    /// For a state that outlives the process.
    pub const DURABLE: Self = Self {
        write_buffer_bytes: 32 << 20,
        block_cache_bytes: 64 << 20,
        submission_cache_bytes: 128 << 20,
        files_per_compaction: 4,
        flushes_at_shutdown: true,
    };

    /// For a state that is deleted when it is closed.
    pub const TEMPORARY: Self = Self {
        write_buffer_bytes: 16 << 20,
        block_cache_bytes: 16 << 20,
        submission_cache_bytes: 16 << 20,
        files_per_compaction: 12,
        flushes_at_shutdown: false,
    };

    fn options(self) -> Result<Options, Error> {
        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&Cache::new_lru_cache(self.block_cache_bytes));
        blocks.set_block_size(16 << 10);
        // Most look-ups of a client id find nothing.
        blocks.set_bloom_filter(10.0, false);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_atomic_flush(true);
        options.set_block_based_table_factory(&blocks);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(self.write_buffer_bytes);
        options.set_max_write_buffer_number(3);
        options.set_level_zero_file_num_compaction_trigger(self.files_per_compaction);
        options.set_max_open_files(descriptors::for_state());
        // Starting RocksDB's usual 15 threads for each column family takes longer than opening its few files.
        options.set_max_file_opening_threads(1);
        options.set_keep_log_file_num(2);
        // This makes a write buffer remember where each table's last row went.
        options = options.get_options_from_string("memtable_insert_with_hint_prefix_extractor=capped:1")?;
        if !self.flushes_at_shutdown {
            options = options.get_options_from_string("avoid_flush_during_shutdown=true")?;
        }
        Ok(options)
    }
}

/// The row that says which layout the tables have.
#[derive(Serialize, Deserialize)]
struct FormatRow {
    /// Release 0.1.0 reads only this number, and refuses to start on one above its own. It takes 0 for an old format
    /// and rebuilds the state, so a roll-back needs no manual step.
    zero: u32,
    version: u32,
}

/// An open database of the current layout, with what all its snapshots and batches share.
pub struct Database {
    rocksdb: DB,
    submissions: SubmissionCache,
    shapes: ShapeCache,
    /// While this is set, a write to a full disk waits for room instead of failing.
    waits_for_disk_space: AtomicBool,
    /// The first damage that any reader has met.
    damage: OnceLock<String>,
    /// This is the last field, so that the directory is deleted only after RocksDB has closed.
    _temporary_directory: Option<TempDir>,
}

/// Opens or creates RocksDB's files in a directory, whatever the layout of the rows in them.
pub fn open_rocksdb(directory: &Path, profile: DatabaseProfile) -> Result<DB, Error> {
    let options = profile.options()?;
    let unusable =
        |cause: &dyn Display| Error::Unusable(format!("cannot open the state in {}: {cause}", directory.display()));
    private::create_directory(directory).map_err(|error| unusable(&error))?;
    if let Ok(cause) = fs::read_to_string(directory.join(DAMAGE_MARK)) {
        return Err(Error::Damaged(cause));
    }
    let families = COLUMN_FAMILIES.map(|name| (name, options.clone()));
    DB::open_cf_with_opts(&options, directory, families).map_err(|error| match error.kind() {
        _ if error.as_ref().contains("LOCK") => unusable(&"another server is using it"),
        ErrorKind::IOError if !error.as_ref().contains("No such file") => unusable(&error),
        _ => Error::Damaged(error.into_string()),
    })
}

impl Database {
    /// Fails if the rows have another layout than the current one. An empty database gets the current one.
    pub fn new(rocksdb: DB, profile: DatabaseProfile, temporary: Option<TempDir>) -> Result<Arc<Self>, Error> {
        let database = Self {
            rocksdb,
            submissions: SubmissionCache::new(profile.submission_cache_bytes),
            shapes: ShapeCache::default(),
            waits_for_disk_space: AtomicBool::new(false),
            damage: OnceLock::new(),
            _temporary_directory: temporary,
        };
        database.check_or_set_format()?;
        Ok(Arc::new(database))
    }

    fn check_or_set_format(&self) -> Result<(), Error> {
        let key = Table::Format.key();
        let family = self.column_family(key.column_family());
        if let Some(row) = self.rocksdb.get_cf(family, &key)? {
            let FormatRow { version, .. } = decode(&row)?;
            return if version == FORMAT_VERSION { Ok(()) } else { Err(Error::OtherFormat(version)) };
        }
        let row = postcard::to_stdvec(&FormatRow { zero: 0, version: FORMAT_VERSION }).expect("numbers can be encoded");
        Ok(self.rocksdb.put_cf_opt(family, &key, row, &write_options())?)
    }

    pub(super) fn rocksdb(&self) -> &DB {
        &self.rocksdb
    }

    pub(super) fn column_family(&self, name: &str) -> &ColumnFamily {
        self.rocksdb.cf_handle(name).expect("every family was opened")
    }

    pub fn directory(&self) -> &Path {
        self.rocksdb.path()
    }

    pub fn submissions(&self) -> &SubmissionCache {
        &self.submissions
    }

    pub fn shapes(&self) -> &ShapeCache {
        &self.shapes
    }

    /// Puts everything that has been written on disk.
    pub fn flush(&self) -> Result<(), Error> {
        let families = COLUMN_FAMILIES.map(|name| self.column_family(name));
        Ok(self.rocksdb.flush_cfs_opt(&families, &FlushOptions::default())?)
    }

    /// Makes a new directory that opens as this database is now. Its table files are hard links where that is possible.
    pub fn copy_to(&self, directory: &Path) -> Result<(), Error> {
        Ok(rocksdb::checkpoint::Checkpoint::new(&self.rocksdb)?.create_checkpoint(directory)?)
    }

    /// Chooses whether a write to a full disk waits for room, or fails as it does at first.
    pub fn set_waits_for_disk_space(&self, waits: bool) {
        self.waits_for_disk_space.store(waits, Ordering::Relaxed);
    }

    pub(super) fn waits_for_disk_space(&self) -> bool {
        self.waits_for_disk_space.load(Ordering::Relaxed)
    }

    /// If the error is one of damage, remembers it and marks the directory, which is then not opened again.
    pub fn record_if_damage(&self, error: &Error) {
        if let Error::Damaged(cause) = error {
            self.damage.get_or_init(|| cause.clone());
            // If the mark cannot be written, the next start meets the same damage and tries again.
            let _ = fs::write(self.directory().join(DAMAGE_MARK), cause);
        }
    }

    /// Fails once any reader of this database has met damage.
    pub fn check_undamaged(&self) -> Result<(), Error> {
        self.damage.get().map_or(Ok(()), |cause| Err(Error::Damaged(cause.clone())))
    }
}

/// Writes skip RocksDB's write-ahead log, since the journal has everything that a crash could lose.
pub fn write_options() -> WriteOptions {
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    options
}

/// Deletes a directory with all that it holds. A directory that is absent is no error.
pub fn remove_directory(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

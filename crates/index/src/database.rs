//! The RocksDB instance that holds an index, and typed access to its rows.
//!
//! Unlike the state, the index has RocksDB's write-ahead log on, though it never waits for the disk. So after a crash
//! it is ahead of the state, which folds its own missing records again, and another process can read it.

use std::any::type_name;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use muster_log::{descriptors, private};
use rocksdb::{BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, Options, WriteBatch};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::error::Error;
use crate::rows::{FORMAT_VERSION, Table};

const COLUMN_FAMILIES: [&str; 2] = ["records", "lookups"];

/// An open index. It is cheap to clone.
#[derive(Clone)]
pub struct Index(Arc<OpenIndex>);

struct OpenIndex {
    rocksdb: DB,
    /// The first damage that any reader has met.
    damage: OnceLock<String>,
    /// This is the last field, so that the directory is deleted only after RocksDB has closed.
    _temporary_directory: Option<TempDir>,
}

fn options() -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&Cache::new_lru_cache(8 << 20));
    blocks.set_block_size(16 << 10);
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_block_based_table_factory(&blocks);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(8 << 20);
    options.set_max_write_buffer_number(3);
    // Whoever opens the index reads this much of the write-ahead log at most.
    options.set_max_total_wal_size(32 << 20);
    options.set_max_open_files(descriptors::for_log());
    options.set_keep_log_file_num(2);
    options
}

impl Index {
    /// Opens or creates the index in a directory, in order to write to it.
    pub(crate) fn open(directory: &Path) -> Result<Self, Error> {
        Self::open_in(directory, None)
    }

    /// Creates an index that is deleted when it is closed.
    pub(crate) fn temporary() -> Result<Self, Error> {
        let directory = tempfile::tempdir()?;
        Self::open_in(&directory.path().join("index"), Some(directory))
    }

    fn open_in(directory: &Path, temporary: Option<TempDir>) -> Result<Self, Error> {
        private::create_directory(directory)?;
        let options = options();
        let families = COLUMN_FAMILIES.map(|name| (name, options.clone()));
        Self::new(DB::open_cf_with_opts(&options, directory, families)?, temporary)
    }

    /// Opens the index as it is at this moment, also beside the server that writes it.
    pub(crate) fn open_to_read(directory: &Path) -> Result<Self, Error> {
        let mut options = options();
        // The server may delete a file at any time, which does not disturb a reader that has it open.
        options.set_max_open_files(-1);
        let families = COLUMN_FAMILIES.map(|name| (name, options.clone()));
        Self::new(DB::open_cf_with_opts_for_read_only(&options, directory, families, false)?, None)
    }

    fn new(rocksdb: DB, temporary: Option<TempDir>) -> Result<Self, Error> {
        let index = Self(Arc::new(OpenIndex { rocksdb, damage: OnceLock::new(), _temporary_directory: temporary }));
        let format = index.reader().get::<u32>(Table::Format, &())?;
        match format {
            Some(other) if other != FORMAT_VERSION => Err(Error::Damaged(format!("it has format {other}"))),
            _ => Ok(index),
        }
    }

    /// Returns a reader of the rows as they are now.
    pub(crate) fn reader(&self) -> RowReader<'_> {
        RowReader { index: self, snapshot: self.0.rocksdb.snapshot() }
    }

    pub(crate) fn batch(&self) -> RowWriter {
        RowWriter { index: self.clone(), batch: WriteBatch::default(), buffer: Vec::new() }
    }

    /// Moves all that has been written out of the write-ahead log, so that the index opens quickly.
    pub(crate) fn flush(&self) -> Result<(), Error> {
        Ok(self.0.rocksdb.flush_cfs_opt(&[self.family(Table::Records), self.family(Table::Format)], &<_>::default())?)
    }

    /// Remembers the error if it is one of damage, so that the writer learns of it.
    pub(crate) fn note(&self, error: &Error) {
        if let Error::Damaged(cause) = error {
            self.0.damage.get_or_init(|| cause.clone());
        }
    }

    /// Fails once any reader has met damage.
    pub(crate) fn check_undamaged(&self) -> Result<(), Error> {
        self.0.damage.get().map_or(Ok(()), |cause| Err(Error::Damaged(cause.clone())))
    }

    fn family(&self, table: Table) -> &ColumnFamily {
        let name = COLUMN_FAMILIES[usize::from(table != Table::Records)];
        self.0.rocksdb.cf_handle(name).expect("every family was opened")
    }
}

fn encode_key(table: Table, key: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(&(table, key), Vec::with_capacity(48)).expect("keys have known lengths")
}

pub(crate) fn damaged<T>(error: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("a {}: {error}", type_name::<T>()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(damaged::<T>)
}

/// Reads the rows of one moment.
pub(crate) struct RowReader<'a> {
    index: &'a Index,
    snapshot: rocksdb::Snapshot<'a>,
}

impl RowReader<'_> {
    pub fn get<T: DeserializeOwned>(&self, table: Table, key: &impl Serialize) -> Result<Option<T>, Error> {
        self.get_with(table, key, decode)
    }

    /// Reads a row that must exist.
    pub fn require<T: DeserializeOwned>(&self, table: Table, key: &impl Serialize) -> Result<T, Error> {
        self.get(table, key)?.ok_or_else(|| damaged::<T>("it is absent"))
    }

    pub fn get_with<T>(
        &self,
        table: Table,
        key: &impl Serialize,
        decode: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let row = self.snapshot.get_pinned_cf(self.index.family(table), encode_key(table, key))?;
        row.map(|row| decode(&row)).transpose()
    }

    /// Returns the rows whose keys are `prefix` followed by a `K`, from `start` on. A row is read only on demand.
    pub fn scan<K: DeserializeOwned, T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &impl Serialize,
        start: &impl Serialize,
    ) -> Rows<'_, (K, T)> {
        let mut rows = self.snapshot.raw_iterator_cf(self.index.family(table));
        rows.seek(encode_key(table, &(prefix, start)));
        let prefix = encode_key(table, prefix);
        let mut is_first = true;
        let mut next = move || -> Result<Option<(K, T)>, Error> {
            if !std::mem::take(&mut is_first) && rows.valid() {
                rows.next();
            }
            rows.status()?;
            let Some((key, row)) = rows.item() else { return Ok(None) };
            key.strip_prefix(&prefix[..]).map(|rest| Ok((decode(rest)?, decode(row)?))).transpose()
        };
        Box::new(std::iter::from_fn(move || next().transpose()))
    }
}

pub type Rows<'a, T> = Box<dyn Iterator<Item = Result<T, Error>> + 'a>;

/// Changes of rows that are written together or not at all.
pub(crate) struct RowWriter {
    index: Index,
    batch: WriteBatch,
    buffer: Vec<u8>,
}

impl RowWriter {
    pub fn put(&mut self, table: Table, key: &impl Serialize, row: &impl Serialize) {
        self.put_with_tail(table, key, row, &[]);
    }

    /// Puts a row that is followed by raw bytes.
    pub fn put_with_tail(&mut self, table: Table, key: &impl Serialize, row: &impl Serialize, tail: &[u8]) {
        self.buffer.clear();
        self.buffer = postcard::to_extend(row, std::mem::take(&mut self.buffer)).expect("rows have known lengths");
        self.buffer.extend_from_slice(tail);
        self.batch.put_cf(self.index.family(table), encode_key(table, key), &self.buffer);
    }

    pub fn delete(&mut self, table: Table, key: &impl Serialize) {
        self.batch.delete_cf(self.index.family(table), encode_key(table, key));
    }

    pub fn size(&self) -> usize {
        self.batch.size_in_bytes()
    }

    /// Writes the changes, and starts anew.
    pub fn write(&mut self) -> Result<(), Error> {
        Ok(self.index.0.rocksdb.write(std::mem::take(&mut self.batch))?)
    }
}

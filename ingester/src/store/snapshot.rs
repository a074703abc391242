//! A read view of the state at one position, with reads by key and scans by prefix.
//!
//! Most callers want the typed reads in `reads/`, such as `Snapshot::job`. Those are built on the methods here, and
//! cannot reach RocksDB in any other way.

use std::sync::Arc;

use muster_model::Position;
use muster_proto::v1::Config;
use rocksdb::{DBRawIterator, ReadOptions};
use serde::de::DeserializeOwned;

use super::database::Database;
use super::keys::{COLUMN_FAMILIES, KeyReader, RowKey, Table};
use super::rows::{Progress, Proto, decode};
use crate::chain::Hash;
use crate::constants::NEWEST_LEVEL;
use crate::error::Error;

/// A state whose files are no larger than this is read whole when a replica starts.
const MAX_BYTES_CHECKED_AT_START: usize = 8 << 20;

/// BLAKE3 is several times faster on large, aligned pieces than on single rows.
const DIGEST_PIECE_BYTES: usize = 64 << 10;

type RocksDbSnapshot<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell! {
    /// RocksDB's snapshot, together with the database that it borrows from.
    struct PinnedDatabase {
        owner: Arc<Database>,
        #[covariant]
        dependent: RocksDbSnapshot,
    }
}

/// The state as of one position. It never changes, however far the fold goes on.
pub struct Snapshot {
    pinned: PinnedDatabase,
    /// The position, and the state's other global values.
    pub progress: Progress,
    /// The configuration, or `None` until the first server has stored one.
    pub config: Option<Arc<Config>>,
}

impl Snapshot {
    /// Only the database's one writer may take a snapshot, since nothing else knows that no batch is being written.
    pub(crate) fn new(database: Arc<Database>, progress: Progress, config: Option<Arc<Config>>) -> Self {
        Self { pinned: PinnedDatabase::new(database, |database| database.rocksdb().snapshot()), progress, config }
    }

    /// Takes the first snapshot of a database, and reads the progress and the configuration from it.
    pub(crate) fn load(database: Arc<Database>) -> Result<Self, Error> {
        let mut snapshot = Self::new(database, Progress { level: NEWEST_LEVEL, ..Default::default() }, None);
        if let Some(progress) = snapshot.get(&Table::Progress.key())? {
            snapshot.progress = progress;
        }
        snapshot.config = snapshot.get(&Table::Config.key())?.map(|Proto(config)| config);
        Ok(snapshot)
    }

    pub(crate) fn database(&self) -> &Arc<Database> {
        self.pinned.borrow_owner()
    }

    /// Reads one row. `T` must be the row type that [`Table`] gives, or `()` to test only whether the row exists.
    pub fn get<T: DeserializeOwned>(&self, key: &RowKey) -> Result<Option<T>, Error> {
        self.get_with(key, |row| decode(row))
    }

    /// Reads one row with a function that may borrow from the row's bytes.
    pub(crate) fn get_with<T>(
        &self,
        key: &RowKey,
        read: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let family = self.database().column_family(key.column_family());
        let result = match self.pinned.borrow_dependent().get_pinned_cf(family, key) {
            Ok(row) => row.map(|row| read(&row)).transpose(),
            Err(error) => Err(error.into()),
        };
        result.inspect_err(|error| self.database().record_if_damage(error))
    }

    /// Scans the rows whose keys start with `prefix`.
    pub fn scan(&self, prefix: &RowKey) -> Scan<'_> {
        self.scan_from(prefix, prefix)
    }

    /// Scans the rows whose keys start with `prefix` and are not before `start`.
    pub fn scan_from(&self, prefix: &RowKey, start: &RowKey) -> Scan<'_> {
        let mut scan = self.unpositioned_scan(prefix, ReadOptions::default());
        scan.rows.seek(start.as_ref().max(prefix.as_ref()));
        scan
    }

    /// Scans a table whose keys start with a position, from the first row after the given position.
    pub fn scan_after(&self, table: Table, position: Position) -> Scan<'_> {
        self.scan_from(&table.key(), &table.key().number(position.saturating_add(1)))
    }

    /// Returns a cursor that can jump among the rows whose keys start with `prefix`.
    pub fn seeker(&self, prefix: &RowKey) -> Seeker<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(prefix.as_ref());
        Seeker(self.unpositioned_scan(prefix, options))
    }

    fn unpositioned_scan(&self, prefix: &RowKey, mut options: ReadOptions) -> Scan<'_> {
        options.set_iterate_upper_bound(prefix.upper_bound());
        let rows = self.iterator(prefix.column_family(), options);
        Scan { database: self.database(), rows, prefix_length: prefix.as_ref().len(), has_returned_row: false }
    }

    fn iterator(&self, family: &str, options: ReadOptions) -> DBRawIterator<'_> {
        self.pinned.borrow_dependent().raw_iterator_cf_opt(self.database().column_family(family), options)
    }

    /// A hash of every row. It depends on the journal and the layout, but not on batching, restarts or RocksDB's files.
    pub fn digest(&self) -> Result<Hash, Error> {
        let mut digest = blake3::Hasher::new();
        let mut pending = Vec::new();
        self.for_each_row(|key, row| {
            for part in [key, row] {
                pending.extend_from_slice(&(part.len() as u64).to_be_bytes());
                pending.extend_from_slice(part);
            }
            let whole_pieces = pending.len() - pending.len() % DIGEST_PIECE_BYTES;
            if whole_pieces > 0 {
                digest.update(pending.drain(..whole_pieces).as_slice());
            }
        })?;
        Ok(digest.update(&pending).finalize().into())
    }

    /// Visits each key and row as they are stored, for checks of the store itself.
    pub fn for_each_row(&self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<(), Error> {
        for family in COLUMN_FAMILIES {
            let mut options = ReadOptions::default();
            options.fill_cache(false);
            let mut rows = self.iterator(family, options);
            rows.seek_to_first();
            while let Some((key, row)) = rows.item() {
                visit(key, row);
                rows.next();
            }
            rows.status()?;
        }
        Ok(())
    }

    /// Reads every row, and so has RocksDB verify every checksum, unless that would delay a start. Damage to a larger
    /// state shows when somebody reads that part.
    pub fn check_if_small(&self) -> Result<(), Error> {
        let size: usize = self.database().rocksdb().live_files()?.iter().map(|file| file.size).sum();
        if size <= MAX_BYTES_CHECKED_AT_START { self.for_each_row(|_, _| ()) } else { Ok(()) }
    }
}

/// Goes through the rows that share a prefix, in order of key.
pub struct Scan<'a> {
    database: &'a Database,
    rows: DBRawIterator<'a>,
    prefix_length: usize,
    /// The iterator stays on a row while the caller borrows it, and moves on only in the next call.
    has_returned_row: bool,
}

impl Scan<'_> {
    /// Returns the next row, with what follows the prefix in its key.
    #[expect(
        clippy::should_implement_trait,
        reason = "each row borrows from the scan, and its type is the caller's choice"
    )]
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<(KeyReader<'_>, T)>, Error> {
        if self.has_returned_row && self.rows.valid() {
            self.rows.next();
        }
        self.has_returned_row = true;
        if let Some((key, row)) = self.rows.item() {
            return Ok(Some((KeyReader(&key[self.prefix_length..]), decode(row)?)));
        }
        self.rows.status().map_err(Error::from).inspect_err(|error| self.database.record_if_damage(error))?;
        Ok(None)
    }

    /// Maps all remaining rows.
    pub fn collect<T: DeserializeOwned, U>(mut self, mut map: impl FnMut(KeyReader, T) -> U) -> Result<Vec<U>, Error> {
        let mut all = Vec::new();
        while let Some((key, row)) = self.next()? {
            all.push(map(key, row));
        }
        Ok(all)
    }
}

/// Jumps among the rows that share a prefix, in either direction.
pub struct Seeker<'a>(Scan<'a>);

impl Seeker<'_> {
    /// Returns the row with this key, or else the next one after it, or before it if `backwards` is set.
    pub fn nearest<T: DeserializeOwned>(
        &mut self,
        key: impl AsRef<[u8]>,
        backwards: bool,
    ) -> Result<Option<(KeyReader<'_>, T)>, Error> {
        let Self(scan) = self;
        if backwards {
            scan.rows.seek_for_prev(key);
        } else {
            scan.rows.seek(key);
        }
        scan.has_returned_row = false;
        scan.next()
    }

    /// Returns the row after the one that was last returned.
    pub fn following<T: DeserializeOwned>(&mut self) -> Result<Option<(KeyReader<'_>, T)>, Error> {
        self.0.next()
    }
}

use std::sync::Arc;

use muster_proto::v1::Config;
use rocksdb::{DBRawIterator, ReadOptions};
use serde::de::DeserializeOwned;

use super::keys::{FAMILIES, Key, Parts, Table};
use super::rows::Proto;
use super::{Progress, Store, decode};
use crate::{Error, chain};

type Pinned<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell! {
    struct Moment {
        owner: Arc<Store>,
        #[covariant]
        dependent: Pinned,
    }
}

/// The state as of one position.
pub struct Snapshot {
    moment: Moment,
    pub progress: Progress,
    /// Absent until the first server has stored one.
    pub config: Option<Arc<Config>>,
}

impl Snapshot {
    /// Only the fold may take one, since nothing else knows that no batch is being written.
    pub(crate) fn new(store: Arc<Store>, progress: Progress, config: Option<Arc<Config>>) -> Self {
        Self { moment: Moment::new(store, |store| store.database.snapshot()), progress, config }
    }

    pub(crate) fn load(store: Arc<Store>) -> Result<Self, Error> {
        let mut snapshot = Self::new(store, Progress { level: 1, ..Default::default() }, None);
        if let Some(progress) = snapshot.get(&Table::Progress.key())? {
            snapshot.progress = progress;
        }
        snapshot.config = snapshot.get(&Table::Config.key())?.map(|Proto(config)| config);
        Ok(snapshot)
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.moment.borrow_owner()
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Error> {
        self.read(key, |row| decode(row))
    }

    pub(super) fn read<T>(&self, key: &Key, read: impl FnOnce(&[u8]) -> Result<T, Error>) -> Result<Option<T>, Error> {
        self.moment.borrow_dependent().get_pinned_cf(self.store().family(key), key)?.map(|row| read(&row)).transpose()
    }

    /// The rows whose keys start with `prefix`.
    pub(crate) fn scan(&self, prefix: &Key) -> Scan<'_> {
        self.scan_from(prefix, prefix)
    }

    pub(crate) fn scan_from(&self, prefix: &Key, start: &Key) -> Scan<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(prefix.upper_bound());
        let mut rows = self.moment.borrow_dependent().raw_iterator_cf_opt(self.store().family(prefix), options);
        rows.seek(start);
        Scan { rows, prefix_length: prefix.as_ref().len(), started: false }
    }

    /// A hash of every row. It depends on the journal alone: not on batching, restarts or RocksDB's files.
    pub fn digest(&self) -> Result<chain::Hash, Error> {
        let mut hasher = blake3::Hasher::new();
        for family in FAMILIES {
            let family = self.store().database.cf_handle(family).expect("every family was opened");
            let mut rows = self.moment.borrow_dependent().raw_iterator_cf(family);
            rows.seek_to_first();
            while let Some((key, row)) = rows.item() {
                for part in [key, row] {
                    hasher.update(&(part.len() as u64).to_be_bytes()).update(part);
                }
                rows.next();
            }
            rows.status()?;
        }
        Ok(hasher.finalize().into())
    }
}

pub(crate) struct Scan<'a> {
    rows: DBRawIterator<'a>,
    prefix_length: usize,
    started: bool,
}

impl Scan<'_> {
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<(Parts<'_>, T)>, Error> {
        if std::mem::replace(&mut self.started, true) && self.rows.valid() {
            self.rows.next();
        }
        match self.rows.item() {
            Some((key, row)) => Ok(Some((Parts(&key[self.prefix_length..]), decode(row)?))),
            None => Ok(self.rows.status().map(|()| None)?),
        }
    }

    pub fn collect<T: DeserializeOwned, U>(mut self, mut map: impl FnMut(Parts, T) -> U) -> Result<Vec<U>, Error> {
        let mut all = Vec::new();
        while let Some((key, row)) = self.next()? {
            all.push(map(key, row));
        }
        Ok(all)
    }
}

//! Changes of rows that are written to RocksDB together or not at all.
//!
//! RocksDB's own batch is filled only at the end, in order of key. RocksDB then finds each row's place from the last
//! one's instead of from the top, which makes each insert cheaper.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rocksdb::WriteBatch;
use rocksdb::perf::{PerfStatsLevel, set_perf_stats};
use serde::Serialize;

use super::database::{Database, write_options};
use super::keys::{RowKey, Table, column_family};
use crate::error::Error;

/// The most bytes that RocksDB's batch adds to a row: its kind, its column family and two lengths.
const ROW_OVERHEAD: usize = 12;
/// The bytes at the start of RocksDB's batch.
const HEADER_BYTES: usize = 12;

/// Above this size, the buffer of one large batch is not kept for the next.
const MAX_BYTES_KEPT: usize = 16 << 20;

/// How long a write to a full disk waits before it tries again.
const FULL_DISK_PAUSE: Duration = Duration::from_millis(200);

/// The pending changes of rows. If a row is changed more than once, the last change wins.
pub(crate) struct RowBatch {
    database: Arc<Database>,
    /// Each key, followed by its value.
    bytes: Vec<u8>,
    /// Indexed by the table's byte, since within a table keys often come in order already.
    changes_by_table: Vec<Vec<RowChange>>,
    /// A bit for each table whose changes are dropped, by the table's byte, which is ASCII.
    omitted_tables: u128,
}

#[derive(Clone)]
struct RowChange {
    /// The 16 bytes of the key that follow its table, padded with zeros. They settle most comparisons without a look at
    /// the key itself.
    sort_prefix: u128,
    /// Where the key is in `RowBatch::bytes`.
    key: Range<usize>,
    operation: RowOperation,
}

#[derive(Clone, Copy)]
enum RowOperation {
    /// The value is in `RowBatch::bytes`, from the key's end to `value_end`.
    Put {
        value_end: usize,
    },
    Delete,
    SingleDelete,
}

impl RowBatch {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database, bytes: Vec::new(), changes_by_table: Vec::new(), omitted_tables: 0 }
    }

    /// Drops all later changes of these tables.
    pub fn omit_tables(&mut self, tables: &[Table]) {
        tables.iter().for_each(|&table| self.omitted_tables |= 1 << table as u8);
    }

    /// The bytes of all pending keys and values.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn put(&mut self, key: &RowKey, row: &impl Serialize) {
        self.add(key.as_ref(), |bytes| {
            *bytes = postcard::to_extend(row, std::mem::take(bytes)).expect("rows have known lengths");
            RowOperation::Put { value_end: bytes.len() }
        });
    }

    pub fn delete(&mut self, key: &RowKey) {
        self.add(key.as_ref(), |_| RowOperation::Delete);
    }

    /// Deletes a row that was put exactly once since it was last absent. The put and the deletion vanish when they meet
    /// in a flush, where an ordinary deletion would be left for scans to pass over.
    pub fn single_delete(&mut self, key: &RowKey) {
        self.add(key.as_ref(), |_| RowOperation::SingleDelete);
    }

    pub fn put_or_delete(&mut self, key: &RowKey, row: Option<impl Serialize>) {
        match row {
            Some(row) => self.put(key, &row),
            None => self.delete(key),
        }
    }

    fn add(&mut self, key: &[u8], append_value: impl FnOnce(&mut Vec<u8>) -> RowOperation) {
        let table = usize::from(key[0]);
        if self.omitted_tables & (1 << table) != 0 {
            return;
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        let mut sort_prefix = [0; 16];
        let length = (key.len() - 1).min(sort_prefix.len());
        sort_prefix[..length].copy_from_slice(&key[1..=length]);
        let change = RowChange {
            sort_prefix: u128::from_be_bytes(sort_prefix),
            key: start..self.bytes.len(),
            operation: append_value(&mut self.bytes),
        };
        if table >= self.changes_by_table.len() {
            self.changes_by_table.resize(table + 1, Vec::new());
        }
        self.changes_by_table[table].push(change);
    }

    /// Writes the changes atomically, and leaves the batch empty.
    pub fn write(&mut self) -> Result<(), Error> {
        // By default RocksDB counts each comparison of keys in a thread-local variable, which nothing here reads.
        set_perf_stats(PerfStatsLevel::Disable);
        let options = write_options();
        let mut has_warned = false;
        // Once a flush has met a full disk, RocksDB refuses writes whole, and takes them again when there is room.
        loop {
            let sorted = self.sorted();
            let Err(error) = self.database.rocksdb().write_opt(sorted, &options) else { break };
            let is_disk_full = error.as_ref().contains("No space left");
            if !(is_disk_full && self.database.waits_for_disk_space()) {
                return Err(error.into());
            }
            if !has_warned {
                tracing::error!(%error, "the fold waits until the state's disk has room");
                has_warned = true;
            }
            std::thread::sleep(FULL_DISK_PAUSE);
        }
        self.clear();
        Ok(())
    }

    fn clear(&mut self) {
        if self.bytes.capacity() > MAX_BYTES_KEPT {
            self.bytes = Vec::new();
            self.changes_by_table = Vec::new();
        } else {
            self.bytes.clear();
            self.changes_by_table.iter_mut().for_each(Vec::clear);
        }
    }

    /// Builds RocksDB's batch, with the rows in order of key.
    fn sorted(&mut self) -> WriteBatch {
        let Self { database, bytes, changes_by_table, .. } = self;
        let count: usize = changes_by_table.iter().map(Vec::len).sum();
        let mut sorted = WriteBatch::with_capacity_bytes(HEADER_BYTES + bytes.len() + count * ROW_OVERHEAD);
        let key = |change: &RowChange| &bytes[change.key.clone()];
        for (table, changes) in (0..=u8::MAX).zip(changes_by_table).filter(|(_, changes)| !changes.is_empty()) {
            // The sort is stable, so the last change of a row still wins.
            changes.sort_by(|left, right| {
                left.sort_prefix.cmp(&right.sort_prefix).then_with(|| key(left).cmp(key(right)))
            });
            let family = database.column_family(column_family(table));
            for change in &*changes {
                match change.operation {
                    RowOperation::Put { value_end } => {
                        sorted.put_cf(family, key(change), &bytes[change.key.end..value_end])
                    }
                    RowOperation::Delete => sorted.delete_cf(family, key(change)),
                    RowOperation::SingleDelete => sorted.single_delete_cf(family, key(change)),
                }
            }
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::state_directory::Store;
    use crate::store::Snapshot;

    #[test]
    fn the_last_change_of_each_row_wins() {
        let database = Store::open_temporary(tempfile::tempdir().unwrap()).unwrap().database().clone();
        let mut batch = RowBatch::new(database.clone());
        let mut expected = BTreeMap::new();
        // One table of each column family.
        let tables = [Table::SubqueueSizes, Table::JobPages, Table::Facts];
        for step in 0..5000_u64 {
            let table = (step % 3) as usize;
            let number = step * 7919 % 101;
            let row = (step % 7 != 0).then_some(step);
            batch.put_or_delete(&tables[table].key().number(number), row);
            expected.insert((table, number), row);
            if step % 2000 == 0 {
                batch.write().unwrap();
            }
        }
        batch.write().unwrap();
        let snapshot = Snapshot::load(database).unwrap();
        for ((table, number), row) in expected {
            assert_eq!(snapshot.get(&tables[table].key().number(number)).unwrap(), row);
        }
    }
}

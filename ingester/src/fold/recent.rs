//! The ids of the latest records. An append that timed out may still land, so its writer may send it again.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use muster_model::{Position, RecordId};

use crate::store::keys::Table;
use crate::store::{Batch, Snapshot};
use crate::{Error, REPEAT_WINDOW};

pub struct RecentRecords {
    ring: Vec<Option<RecordId>>,
    /// How often each id is in the ring.
    counts: HashMap<RecordId, u32>,
}

impl RecentRecords {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let mut recent = Self { ring: vec![None; REPEAT_WINDOW as usize], counts: HashMap::default() };
        for (slot, id) in stored.scan(&Table::RecentRecords.key()).collect(|mut key, id| (key.number(), id))? {
            recent.replace(slot, id);
        }
        Ok(recent)
    }

    pub fn contains(&self, id: RecordId) -> bool {
        self.counts.contains_key(&id)
    }

    pub fn record(&mut self, position: Position, id: Option<RecordId>, batch: &mut Batch) {
        self.replace(position, id);
        batch.put(&Table::RecentRecords.key().number(position % REPEAT_WINDOW), &id);
    }

    fn replace(&mut self, position: Position, id: Option<RecordId>) {
        if let Some(old) = std::mem::replace(&mut self.ring[(position % REPEAT_WINDOW) as usize], id)
            && let Entry::Occupied(mut count) = self.counts.entry(old)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if let Some(id) = id {
            *self.counts.entry(id).or_default() += 1;
        }
    }
}

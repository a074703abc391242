//! Reads of gangs.

use muster_model::change::GangState;
use muster_model::gang::GangId;

use super::keys::{Key, Table};
use super::{Gang, Snapshot};
use crate::Error;

impl Gang {
    pub(crate) fn key(id: GangId) -> Key {
        Table::Gangs.key().number(id.0)
    }

    pub(crate) fn name_key(queue: &str, name: &str) -> Key {
        Table::GangNames.key().name(queue).name(name)
    }

    pub(crate) fn state(&self, id: GangId) -> GangState {
        GangState {
            id,
            queue: self.queue.clone(),
            terms: self.terms.0.clone(),
            status: self.status,
            created: self.created,
        }
    }
}

impl Snapshot {
    /// A gang that some job or index names.
    pub fn gang(&self, id: GangId) -> Result<Gang, Error> {
        self.get(&Gang::key(id))?.ok_or_else(|| Error::Damaged(format!("gang {} is absent", id.0)))
    }

    /// The latest gang of that name.
    pub fn gang_named(&self, queue: &str, name: &str) -> Result<Option<Gang>, Error> {
        self.get(&Gang::name_key(queue, name))?.map(|id| self.gang(id)).transpose()
    }

    pub fn live_gangs(&self) -> Result<Vec<(GangId, Gang)>, Error> {
        let ids = self.scan(&Table::LiveGangs.key()).collect(|mut key, ()| GangId(key.number()))?;
        ids.into_iter().map(|id| Ok((id, self.gang(id)?))).collect()
    }

    /// Each with its pool.
    pub fn reservations(&self) -> Result<Vec<(String, GangId)>, Error> {
        self.scan(&Table::Reservations.key()).collect(|mut key, gang| (key.name(), gang))
    }
}

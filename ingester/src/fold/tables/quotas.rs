//! Quotas. The fold stores them for the scheduler, which enforces the amounts. The one rule that the fold applies
//! itself is which namespaces may submit to a queue.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::change::Change;
use muster_model::{Cause, quota};
use muster_proto::v1::quota_terms::Namespaces;
use muster_proto::v1::{QuotaChange, Submit, quota_change::Kind};

use crate::error::Error;
use crate::fold::transaction::Transaction;
use crate::store::Snapshot;
use crate::store::keys::Table;
use crate::store::rows::Proto;

/// Writes quotas, and keeps their choices of namespaces in memory.
#[derive(Default)]
pub struct QuotaTable {
    /// By queue. A queue that admits every namespace has no entry.
    admitted_namespaces: HashMap<String, Namespaces>,
    /// The queues whose ClusterQueue was deleted, and that admit nothing for that reason.
    deleted: HashSet<String>,
}

impl QuotaTable {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let mut table = Self::default();
        for change in stored.quotas()? {
            table.remember(&change);
        }
        Ok(table)
    }

    /// Stores the quota, or deletes it if the change has no content.
    pub fn write(&mut self, tx: &mut Transaction, change: QuotaChange) {
        self.remember(&change);
        let key = Table::quota(change.kind(), &change.name);
        let change = Arc::new(change);
        tx.batch.put_or_delete(&key, change.part.is_some().then(|| Proto(change.clone())));
        tx.changes.push(Change::Quota(change));
    }

    /// Removes what a deleted ClusterQueue has left of this queue's quota, if anything.
    pub fn forget_if_deleted(&mut self, tx: &mut Transaction, queue: &str) {
        if self.deleted.contains(queue) {
            self.write(tx, QuotaChange { kind: Kind::Queue.into(), name: queue.into(), part: None });
        }
    }

    /// Fails if a job of the submission is in a namespace that its queue does not admit.
    pub fn check_namespaces(&self, Submit { queue, specs, .. }: &Submit) -> Result<(), Cause> {
        let Some(admitted) = self.admitted_namespaces.get(queue) else { return Ok(()) };
        specs.iter().try_for_each(|spec| quota::check_namespace(queue, admitted, &spec.namespace))
    }

    fn remember(&mut self, change: &QuotaChange) {
        if change.kind() != Kind::Queue {
            return;
        }
        if quota::terms(change).is_some_and(|terms| terms.is_deleted) {
            self.deleted.insert(change.name.clone());
        } else {
            self.deleted.remove(&change.name);
        }
        match quota::terms(change).and_then(|terms| terms.namespaces.clone()) {
            Some(namespaces) => self.admitted_namespaces.insert(change.name.clone(), namespaces),
            None => self.admitted_namespaces.remove(&change.name),
        };
    }
}

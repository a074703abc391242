//! The table of all executors, and how each change of the state is applied to it.

use std::sync::Arc;

use foldhash::HashMap;
use muster_ingester::{Error, Snapshot};
use muster_model::Name;
use muster_model::change::Change;
use muster_model::failure::FailureCategories;

use super::entry::ExecutorEntry;
use super::lease_gate::{BlockedLease, LeaseBlocker, LeaseGate, is_in_touch};

/// The executors that have nodes, live runs or a push stream, with the settings that their leases and reports need.
pub struct ExecutorRegistry {
    /// The state that the other fields reflect.
    pub snapshot: Arc<Snapshot>,
    pub executors: HashMap<Name, ExecutorEntry>,
    pub gate: LeaseGate,
    /// The configuration's rules for sorting failures into categories, ready to apply.
    pub failure_categories: FailureCategories,
    /// By queue, the first retry policy that the queue names. It is kept here because each lease needs it, and a round
    /// may have as many queues as leases.
    pub retry_policies: HashMap<Name, Name>,
}

impl ExecutorRegistry {
    /// Builds the registry by describing the snapshot as a list of changes, and applying those.
    pub fn load(snapshot: Arc<Snapshot>) -> Result<Self, Error> {
        let mut registry = Self {
            snapshot: snapshot.clone(),
            executors: HashMap::default(),
            gate: LeaseGate::default(),
            failure_categories: FailureCategories::default(),
            retry_policies: HashMap::default(),
        };
        let mut changes = Vec::from_iter(snapshot.config.clone().map(Change::Config));
        changes.extend(snapshot.queues()?.into_iter().map(Change::QueuePut));
        changes.extend(snapshot.fleet_as_changes()?);
        changes.extend(snapshot.stopping_runs()?.into_iter().map(Change::RunStopping));
        registry.apply(&changes, snapshot);
        Ok(registry)
    }

    /// Applies the changes that lead to `snapshot`.
    pub fn apply(&mut self, changes: &[Change], snapshot: Arc<Snapshot>) {
        self.snapshot = snapshot;
        for change in changes {
            match change {
                Change::Config(config) => {
                    // A configuration is checked before it is stored, so its rules are valid.
                    self.failure_categories = FailureCategories::new(config).unwrap_or_default();
                }
                Change::QueuePut(queue) => {
                    if let Some(policy) = queue.retry_policies.first() {
                        self.retry_policies.insert((*queue.name).into(), (**policy).into());
                    } else {
                        self.retry_policies.remove(&*queue.name);
                    }
                }
                Change::QueueDeleted(name) => {
                    self.retry_policies.remove(name);
                }
                Change::Liveness(name) => {
                    if let Some(stream) = self.executors.get(name).and_then(|entry| entry.stream.as_ref()) {
                        stream.liveness_changed.notify_one();
                    }
                    if !is_in_touch(&self.snapshot, name) {
                        for run in self.gate.stopping_runs_of(name) {
                            self.unblock(LeaseBlocker::EarlierRun(run));
                        }
                    }
                }
                Change::NodePut(state) => {
                    self.entry(&state.place.executor).nodes.insert(state.place.node.clone(), state.node.clone());
                    self.unblock(LeaseBlocker::Room(state.place.id));
                }
                Change::NodeRemoved(place) => {
                    self.entry(&place.executor).nodes.remove(&place.node);
                    self.remove_if_unused(&place.executor);
                }
                Change::RunStarted(run) => self.entry(&run.place.executor).add_run(run),
                Change::RunEnded(run) => {
                    let entry = self.entry(&run.place.executor);
                    entry.remove_run(run);
                    if entry.is_unused() {
                        self.executors.remove(&run.place.executor);
                    }
                    self.unblock(LeaseBlocker::Room(run.place.id));
                }
                Change::RunStopping(run) => {
                    self.gate.add_stopping_run(&self.snapshot, run);
                    // Only a stop makes the executor say that the run is gone, even if it has ended the run itself.
                    if let Some(entry) = self.executors.get_mut(&run.place.executor) {
                        entry.queue_stop(run.id);
                    }
                }
                Change::RunStopped(run) => {
                    self.unblock(LeaseBlocker::EarlierRun(*run));
                    if let Some(node) = self.gate.remove_stopping_run(*run) {
                        self.unblock(LeaseBlocker::Room(node));
                    }
                }
                _ => {}
            }
        }
    }

    /// Has the leases that waited for a blocker looked at again.
    fn unblock(&mut self, blocker: LeaseBlocker) {
        for BlockedLease { executor, run } in self.gate.unblock(blocker) {
            if let Some(entry) = self.executors.get_mut(&executor).filter(|entry| entry.blocked_runs.contains(&run)) {
                entry.queue_lease(run);
            }
        }
    }

    /// Returns the executor's entry, after adding an empty one if there is none.
    pub fn entry(&mut self, executor: &Name) -> &mut ExecutorEntry {
        self.executors.entry(executor.clone()).or_default()
    }

    pub fn remove_if_unused(&mut self, executor: &str) {
        if self.executors.get(executor).is_some_and(ExecutorEntry::is_unused) {
            self.executors.remove(executor);
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_ingester::{Fold, Store};
    use muster_proto::api::Queue;

    use super::*;

    #[test]
    fn the_registry_follows_each_queues_first_retry_policy() {
        let fold = Fold::open(Store::open_temporary(tempfile::tempdir().unwrap()).unwrap()).unwrap();
        let mut registry = ExecutorRegistry::load(fold.snapshot().clone()).unwrap();
        let put = |name: &str, policies: &[&str]| {
            let retry_policies = policies.iter().map(|&policy| policy.into()).collect();
            Change::QueuePut(Arc::new(Queue { name: name.into(), retry_policies, ..Default::default() }))
        };
        let created = ["changed", "cleared", "deleted"].map(|name| put(name, &["old"]));
        let later = [put("changed", &["new", "old"]), put("cleared", &[]), Change::QueueDeleted("deleted".into())];
        registry.apply(&[created, later].concat(), fold.snapshot().clone());
        assert_eq!(registry.retry_policies, HashMap::from_iter([("changed".into(), "new".into())]));
    }
}

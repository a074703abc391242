//! Which workloads have to be reconciled again when some other object changes.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::object::ObjectRef;

use super::state_objects::ObjectWatch;

/// What each workload's latest step has looked up, and the same the other way round.
#[derive(Default)]
pub struct ObjectWatchers {
    by_workload: BTreeMap<ObjectRef, Vec<ObjectWatch>>,
    by_watch: BTreeMap<ObjectWatch, BTreeSet<ObjectRef>>,
}

impl ObjectWatchers {
    /// Replaces all watches of `workload`.
    pub fn set(&mut self, workload: &ObjectRef, watches: Vec<ObjectWatch>) {
        if self.by_workload.get(workload).map_or(watches.is_empty(), |earlier| *earlier == watches) {
            return;
        }
        for watch in self.by_workload.remove(workload).unwrap_or_default() {
            if let Some(watchers) = self.by_watch.get_mut(&watch)
                && watchers.remove(workload)
                && watchers.is_empty()
            {
                self.by_watch.remove(&watch);
            }
        }
        for watch in &watches {
            self.by_watch.entry(watch.clone()).or_default().insert(workload.clone());
        }
        if !watches.is_empty() {
            self.by_workload.insert(workload.clone(), watches);
        }
    }

    /// Returns the workloads that any change to this object concerns.
    pub fn of_status(&self, key: &ObjectRef) -> impl Iterator<Item = &ObjectRef> + use<'_> {
        self.by_watch.get(&ObjectWatch::Status(key.clone())).into_iter().flatten()
    }

    /// Returns the further workloads that it concerns if the object has come, gone, or got another manifest.
    pub fn of_manifest(&self, key: &ObjectRef) -> impl Iterator<Item = &ObjectRef> + use<'_> {
        let whole_kind = ObjectRef { name: String::new(), ..key.clone() };
        [key.clone(), whole_kind].into_iter().filter_map(|key| self.by_watch.get(&ObjectWatch::Manifest(key))).flatten()
    }
}

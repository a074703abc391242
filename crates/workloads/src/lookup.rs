//! How this crate reads the objects that a workload refers to, such as its PriorityClass or the Jobs that it owns.

use muster_model::object::{Object, ObjectRef};

use crate::kinds::ObjectKind;

/// The stored objects, as of one position in the journal.
///
/// Nothing polls a workload. Instead the controller notes what a reconciliation has looked up, found or not, and
/// repeats it when any of that changes.
pub trait ObjectLookup {
    /// Returns an object of which only the manifest matters.
    fn get(&self, key: &ObjectRef) -> Option<Object>;

    /// Returns an object whose status matters too.
    fn get_with_status(&self, key: &ObjectRef) -> Option<Object>;

    /// Returns all objects of a kind in one namespace, of which only the manifests matter.
    fn list(&self, kind: &ObjectKind, namespace: &str) -> Vec<Object>;

    /// Returns the objects whose keys are like `prefix`, with something more at the end of the name. Their statuses
    /// matter, but an object that comes later does not count as a change.
    fn list_with_status(&self, prefix: &ObjectRef) -> Vec<Object>;
}

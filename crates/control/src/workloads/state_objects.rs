//! Lets `muster_workloads` look objects up in the state, and notes which ones it did.

use std::cell::RefCell;
use std::ops::ControlFlow::{Break, Continue};

use muster_ingester::{Error, Snapshot};
use muster_model::object::{Object, ObjectRef};
use muster_workloads::ObjectKind;
use muster_workloads::lookup::ObjectLookup;

/// Something that a decision was based on, and whose change therefore calls for another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectWatch {
    /// Whether the object exists, and its manifest. A key without a name stands for all of its kind in its namespace.
    Manifest(ObjectRef),
    /// That, and the object's status.
    Status(ObjectRef),
}

/// The objects of one snapshot. A read that fails finds nothing, so a result counts only if [`Self::finish`] succeeds.
pub struct StateObjects<'a> {
    snapshot: &'a Snapshot,
    watches: RefCell<Vec<ObjectWatch>>,
    error: RefCell<Option<Error>>,
}

impl<'a> StateObjects<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, watches: RefCell::default(), error: RefCell::default() }
    }

    /// Returns what was looked up, or the error of a read that failed.
    pub fn finish(self) -> Result<Vec<ObjectWatch>, Error> {
        self.error.into_inner().map_or(Ok(self.watches.into_inner()), Err)
    }

    pub fn watch_count(&self) -> usize {
        self.watches.borrow().len()
    }

    fn or_nothing<T: Default>(&self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| {
            self.error.replace(Some(error));
            T::default()
        })
    }

    fn scan(&self, prefix: &ObjectRef) -> Vec<Object> {
        let mut found = Vec::new();
        let position = self.snapshot.progress.position;
        let after = Some(prefix).filter(|prefix| !prefix.name.is_empty());
        self.or_nothing(self.snapshot.for_each_object(
            (&prefix.resource, &prefix.namespace),
            position,
            after,
            |object| {
                if !object.key.name.starts_with(&prefix.name) {
                    return Ok(Break(()));
                }
                found.push(object);
                Ok(Continue(()))
            },
        ));
        found
    }
}

impl ObjectLookup for StateObjects<'_> {
    fn get(&self, key: &ObjectRef) -> Option<Object> {
        self.watches.borrow_mut().push(ObjectWatch::Manifest(key.clone()));
        self.or_nothing(self.snapshot.object(key))
    }

    fn get_with_status(&self, key: &ObjectRef) -> Option<Object> {
        self.watches.borrow_mut().push(ObjectWatch::Status(key.clone()));
        self.or_nothing(self.snapshot.object(key))
    }

    fn list(&self, kind: &ObjectKind, namespace: &str) -> Vec<Object> {
        let key = kind.key(namespace, "");
        let found = self.scan(&key);
        self.watches.borrow_mut().push(ObjectWatch::Manifest(key));
        found
    }

    fn list_with_status(&self, prefix: &ObjectRef) -> Vec<Object> {
        let found = self.scan(prefix);
        self.watches.borrow_mut().extend(found.iter().map(|object| ObjectWatch::Status(object.key.clone())));
        found
    }
}

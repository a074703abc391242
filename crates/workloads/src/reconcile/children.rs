//! The objects that a workload creates and owns: a CronJob's Jobs, a JobSet's Jobs, Service and claims, a TrainJob's
//! JobSet, and Kueue's Workload.
//!
//! Each change to a child is a record of its own, which may be lost when the owner's is not. So an owner never counts
//! on a write. It compares the children that it finds with those that it wants, and looks again after each change.

use muster_model::object::{Object, ObjectRef};
use muster_model::{Invalid, excerpt};
use muster_proto::meta::{ObjectMeta, OwnerReference};
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::{self, ObjectChange, WorkloadMemory};
use serde_json::{Value, json};

use super::hold::{HELD, HoldReason};
use super::input::ReconcileInput;
use crate::kinds::ObjectKind;
use crate::lookup::ObjectLookup;
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;

/// A stored object that the workload owns.
pub struct Child {
    pub object: Object,
    /// The manifest as JSON.
    pub document: Value,
    pub status: Value,
}

impl Child {
    /// Returns `object` as a child, if `owner` made it and it is still in the owner's queue or in none.
    pub fn of(owner: &Object, object: Object) -> Option<Self> {
        let document: Value = serde_json::from_str(&object.manifest).ok()?;
        let is_owned = document["metadata"]["ownerReferences"][0]["uid"] == owner.uid.to_string()
            && (object.queue == owner.queue || object.queue.is_empty());
        let status = serde_json::from_str(&object.status).unwrap_or_default();
        is_owned.then_some(Self { object, document, status })
    }

    /// Returns the condition of this type, if it is true.
    pub fn condition(&self, condition_type: &str) -> Option<&Value> {
        let mut conditions = self.status["conditions"].as_array()?.iter();
        conditions.find(|condition| condition["type"] == condition_type && condition["status"] == "True")
    }

    /// Each kind has its own word for success.
    pub fn has_succeeded(&self) -> bool {
        ["Complete", "Completed", "Succeeded"].into_iter().any(|word| self.condition(word).is_some())
    }

    pub fn is_finished(&self) -> bool {
        self.has_succeeded() || self.condition("Failed").is_some()
    }

    pub fn is_suspended(&self) -> bool {
        let spec = &self.document["spec"];
        spec["suspend"] == true || spec["runPolicy"]["suspend"] == true
    }

    /// Returns whether the child has been admitted, and has not been evicted since.
    pub fn is_admitted(&self) -> bool {
        self.status["admissionTime"].is_string()
    }

    /// Returns why the child is held, which is then why its owner is.
    pub fn hold(&self) -> Option<HoldReason> {
        let held = self.condition(HELD)?;
        Some(HoldReason::new(held["reason"].as_str()?, held["message"].as_str()?))
    }
}

/// Says that an object which the workload does not own has the name that its child needs.
pub fn name_taken(key: &ObjectRef) -> HoldReason {
    HoldReason::new(
        "NameTaken",
        format!("{}/{} exists, and belongs to something else", key.resource, excerpt(&key.name)),
    )
}

/// Returns a manifest for a child. Of the `template`'s metadata, only the labels and the annotations count.
pub fn child_manifest(kind: &'static ObjectKind, key: &ObjectRef, template: ObjectMeta, spec: ObjectSpec) -> Manifest {
    let ObjectMeta { labels, annotations, .. } = template;
    let name = Some(key.name.clone());
    let metadata =
        ObjectMeta { name, namespace: Some(key.namespace.clone()), labels, annotations, ..Default::default() };
    Manifest { kind, metadata, spec }
}

/// The changes to its children that one reconciliation has decided.
#[derive(Default)]
pub struct ChildChanges(pub Vec<ObjectChange>);

impl ChildChanges {
    /// Writes a child that goes when its owner does. `current` is the stored object that it replaces, if any.
    pub fn put(
        &mut self,
        input: &ReconcileInput,
        mut child: Manifest,
        current: Option<&Object>,
    ) -> Result<&mut ObjectChange, Invalid> {
        child.metadata.owner_references = vec![OwnerReference {
            api_version: Some(input.manifest.kind.api_version()),
            kind: Some(input.manifest.kind.name.into()),
            name: Some(input.object.key.name.clone()),
            uid: Some(input.object.uid.to_string()),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }];
        let generation = current.map(Manifest::of_object).transpose()?.map_or(0, |stored| stored.metadata.generation());
        child.metadata.generation = Some(generation + 1);
        let Object { queue, owner, groups, grounds, .. } = input.object.clone();
        // A Service or a claim that had a queue would be shared with everybody in it.
        let queue = if child.kind.is_workload() { queue } else { String::new() };
        let precondition =
            current.map_or(Precondition::Version(0), |it| Precondition::ManifestVersion(it.manifest_version));
        Ok(self.push(ObjectChange {
            key: Some(child.kind.key(child.metadata.namespace(), child.metadata.name()).into()),
            precondition: Some(precondition),
            manifest: Some(v1::Manifest { json: child.to_document()?.to_string(), queue, owner, groups, grounds }),
            memory: current.is_none().then(|| WorkloadMemory { has_owner: true, ..Default::default() }),
            ..Default::default()
        }))
    }

    /// Suspends a Job, a JobSet or an MPIJob, or resumes it as it is.
    pub fn set_suspended(&mut self, input: &ReconcileInput, child: &Child, is_suspended: bool) -> Result<(), Invalid> {
        let mut document = child.document.clone();
        let spec = &mut document["spec"];
        let holder = if spec["mpiReplicaSpecs"].is_object() { &mut spec["runPolicy"] } else { spec };
        holder["suspend"] = json!(is_suspended);
        let kind = ObjectKind::from_document(&document)?;
        let change = self.put(input, Manifest::read(kind, &document, &mut Default::default())?, Some(&child.object))?;
        // Whoever last changed the child's templates stays its owner, or their pods would get another user's secrets.
        if let Some(manifest) = &mut change.manifest {
            let Object { owner, groups, grounds, .. } = child.object.clone();
            *manifest = v1::Manifest { owner, groups, grounds, ..std::mem::take(manifest) };
        }
        Ok(())
    }

    pub fn set_status(&mut self, child: &Object, status: &Value) {
        self.push(ObjectChange { status: Some(status.to_string()), ..change_to(child) });
    }

    /// Deletes a child, which cancels its members with this `reason`.
    pub fn delete(&mut self, child: &Child, reason: &str) {
        self.push(ObjectChange { delete: true, reason: reason.into(), ..change_to(&child.object) });
    }

    fn push(&mut self, change: ObjectChange) -> &mut ObjectChange {
        self.0.push(change);
        self.0.last_mut().expect("it has just been added")
    }
}

/// Returns an empty change that applies only while the object has the manifest that it has now.
fn change_to(object: &Object) -> ObjectChange {
    let precondition = Some(Precondition::ManifestVersion(object.manifest_version));
    ObjectChange { key: Some(object.key.clone().into()), precondition, ..Default::default() }
}

/// Returns the object that an entry of `ownerReferences` in `namespace` names, with its kind, if it exists.
pub fn find_owner(
    owner: &OwnerReference,
    namespace: &str,
    objects: &dyn ObjectLookup,
) -> Option<(&'static ObjectKind, Object)> {
    let kind = ObjectKind::all().find(|kind| kind.name == owner.kind() && !owner.name().contains('\0'))?;
    let stored = objects.get(&kind.key(namespace, owner.name()))?;
    (stored.uid.to_string() == owner.uid()).then_some((kind, stored))
}

/// Returns the change by which an object follows its `ownerReferences`: it is deleted once all of its owners are gone.
///
/// An object that was copied from a cluster names owners that never existed here, and must not vanish for that. So the
/// owners count only after one of them has been seen.
pub fn follow_owners(
    object: &Object,
    manifest: &Manifest,
    memory: &WorkloadMemory,
    objects: &dyn ObjectLookup,
) -> Option<ObjectChange> {
    let owners = &manifest.metadata.owner_references;
    let exists = |owner| find_owner(owner, &object.key.namespace, objects).is_some();
    match (owners.iter().any(exists), memory.has_owner) {
        (false, true) if !owners.is_empty() => {
            let reason = format!("Its {} was deleted", excerpt(owners[0].kind()));
            Some(ObjectChange { delete: true, reason, ..change_to(object) })
        }
        (true, false) => Some(ObjectChange {
            precondition: Some(Precondition::Version(object.version)),
            memory: Some(WorkloadMemory { has_owner: true, ..memory.clone() }),
            ..change_to(object)
        }),
        _ => None,
    }
}

//! Who may read, change and share an object.
//!
//! A workload, a secret or a config map has an owner, and may belong to a queue, whose verbs then apply. Settings
//! (quotas and the configuration) have no queue, and take global permissions.

use muster_auth::{Caller, Permission, Verb};
use muster_control::workloads::StateObjects;
use muster_ingester::Snapshot;
use muster_model::object::Object;
use muster_model::privacy;
use muster_workloads::kinds::KindFamily;
use muster_workloads::manifest::{Manifest, QUEUE_LABEL};
use muster_workloads::reconcile::find_owner;
use muster_workloads::{ObjectKind, render};
use tonic::Status;

use super::error::ObjectError;
use crate::call::AccessControl;

/// Changing another user's object takes all of these on its queue: a change can start and stop that user's jobs, and
/// the answer shows the whole object.
const VERBS_TO_CHANGE_OTHERS_OBJECTS: [Verb; 3] = [Verb::Submit, Verb::Cancel, Verb::Watch];

/// Settings take `view_cluster`, except those that users choose from. For any other kind, each object is checked by itself.
pub fn require_reading_kind(caller: &Caller, kind: &ObjectKind) -> Result<(), Status> {
    if kind.is_setting() && !kind.is_public() { caller.require(Permission::ViewCluster) } else { Ok(()) }
}

/// An object that is not a setting may be read by its owner, and by whoever may watch its queue.
pub async fn require_reading(access: &AccessControl, object: &Object) -> Result<(), Status> {
    if access.caller().is_owner(&object.owner) { Ok(()) } else { access.require(Verb::Watch, &object.queue).await }
}

/// Requires the right to write an object that is `current` now, or that does not exist yet.
///
/// This is not the whole check. A workload also takes `submit` on the queue that its manifest leads to, and a secret or
/// a config map must pass [`sharing_queue`].
pub async fn require_writing(
    access: &AccessControl,
    kind: &ObjectKind,
    current: Option<&Object>,
) -> Result<(), Status> {
    let caller = access.caller();
    if kind.family == KindFamily::Cluster {
        return caller.require(Permission::UpdateConfig);
    }
    if kind.is_setting() {
        return caller.require(Permission::CreateQueue);
    }
    let Some(current) = current else { return Ok(()) };
    if caller.is_owner(&current.owner) {
        return if kind.is_data() { Ok(()) } else { access.require(Verb::Submit, &current.queue).await };
    }
    if current.queue.is_empty() && !caller.may(Verb::Submit, None) {
        return Err(Status::permission_denied(format!("{} belongs to another user", current.key.job_set())));
    }
    for verb in VERBS_TO_CHANGE_OTHERS_OBJECTS {
        access.require(verb, &current.queue).await?;
    }
    // Whoever changes an object could also make it print its private values, and so must be allowed to read those.
    let subject = current.key.job_set();
    let mut document = render::document(current);
    let sees_everything = privacy::redact_manifest_for(&**caller, &current.owner, &subject, &mut document);
    if sees_everything { Ok(()) } else { caller.require(Permission::ReadPrivateValues) }
}

/// A JobSet takes the outcome of the Jobs that name it as their owner for its own. So naming a workload as an owner takes
/// the right to change that workload.
pub async fn require_owners(
    access: &AccessControl,
    manifest: &Manifest,
    current: Option<&Object>,
    state: &Snapshot,
) -> Result<(), ObjectError> {
    let named = &manifest.metadata.owner_references;
    if named.is_empty() {
        return Ok(());
    }
    let earlier = current.map(Manifest::of_object).transpose()?.map(|stored| stored.metadata.owner_references);
    let owners = {
        let objects = StateObjects::new(state);
        let added = named.iter().filter(|owner| earlier.as_ref().is_none_or(|earlier| !earlier.contains(owner)));
        let found: Vec<_> =
            added.filter_map(|owner| find_owner(owner, manifest.metadata.namespace(), &objects)).collect();
        objects.finish()?;
        found
    };
    for (kind, owner) in owners.iter().filter(|(kind, _)| kind.has_children()) {
        require_writing(access, kind, Some(owner)).await?;
    }
    Ok(())
}

/// Requires the right to keep secrets and config maps at all, which whoever may submit to some queue has. Returns the
/// queue with which this one is shared, or an empty name if it is its owner's alone.
pub fn sharing_queue(
    caller: &Caller,
    manifest: &Manifest,
    state: &Snapshot,
    warnings: &mut Vec<String>,
) -> Result<String, ObjectError> {
    if !state.queues()?.iter().any(|queue| caller.may(Verb::Submit, Some(queue))) {
        caller.require(Permission::SubmitAnyJobs)?;
    }
    let Some(name) = manifest.metadata.labels.get(QUEUE_LABEL).filter(|queue| !queue.is_empty()) else {
        return Ok(String::new());
    };
    // Sharing puts values into other users' jobs, so it takes what changing their workloads does.
    let queue = state.queue(name)?;
    if VERBS_TO_CHANGE_OTHERS_OBJECTS.into_iter().all(|verb| caller.may(verb, queue.as_deref())) {
        return Ok(name.clone());
    }
    warnings.push(format!("only your own jobs get it; sharing it takes submit, cancel and watch on queue {name:?}"));
    Ok(String::new())
}

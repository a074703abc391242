//! Reads from the state all that one workload's next step depends on, and has that step worked out.

use std::collections::BTreeSet;

use muster_ingester::{Author, Error, Liveness, Snapshot};
use muster_model::object::{Object, ObjectRef};
use muster_model::{RecordId, Time};
use muster_proto::api::Queue;
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_proto::v1::{self, ObjectChange, WorkloadMemory, WorkloadStep};
use muster_workloads::kinds::{CLUSTER_QUEUE, KUEUE_WORKLOAD};
use muster_workloads::manifest::Manifest;
use muster_workloads::quotas::{self, LocalQueue};
use muster_workloads::reconcile::{AdmissionBlock, GangSummary, ReconcileInput, Reconciliation};
use muster_workloads::{ObjectKind, reconcile};

use super::state_objects::{ObjectWatch, StateObjects};
use crate::basis::basis_of;

/// A workload's next step, with what the controller needs in order to write it.
pub struct WorkloadDecision {
    /// The record to write, if any, and when to reconcile again.
    pub reconciliation: Reconciliation,
    /// The user in whose name the record is written.
    pub owner: String,
    /// The PodGroup to reconcile next, because its phase depends on this workload's jobs.
    pub pod_group: Option<ObjectRef>,
    /// The workload's size. It has a slot for each member, which holds that member's current job. For one that has
    /// children in place of members, this counts the objects that it reads.
    pub slot_count: usize,
    /// The other objects on which the step was decided.
    pub watches: Vec<ObjectWatch>,
}

/// One record of a workload's step.
pub struct StepRecord {
    pub id: RecordId,
    pub author: Author,
    pub body: Body,
}

impl WorkloadDecision {
    /// The records of a step that was decided on `state` and `step`. Those for its children get their ids from
    /// `new_id`.
    pub fn into_records(
        self,
        state: &Snapshot,
        step: WorkloadStep,
        mut new_id: impl FnMut() -> RecordId,
    ) -> Vec<StepRecord> {
        let Reconciliation { record, child_changes, .. } = self.reconciliation;
        let own = record.map(|body| (step.id.unwrap_or_default().into(), body));
        let children = child_changes.into_iter().map(|change| (new_id(), Body::ChangeObject(change)));
        let mut basis = basis_of(state);
        basis.workload_step = Some(step);
        let author = Author { principal: self.owner, basis: Some(basis), ..Default::default() };
        own.into_iter().chain(children).map(|(id, body)| StepRecord { id, author: author.clone(), body }).collect()
    }

    /// Returns a step that is at most one change, and that needs no other until something happens.
    fn only(change: Option<ObjectChange>, owner: &str) -> Self {
        let record = change.map(Body::ChangeObject);
        let reconciliation =
            Reconciliation { record, child_changes: Vec::new(), requeue_at: Time::NEVER, is_held: false };
        Self { reconciliation, owner: owner.into(), pod_group: None, slot_count: 0, watches: Vec::new() }
    }
}

/// The latest time for which a step may be decided on `state`. The earliest is the state's own.
pub fn latest_step_time(state: &Snapshot) -> Time {
    state.progress.time.plus_seconds(1)
}

/// Says whether the owner of a workload may still submit to its queue.
pub type MaySubmit<'a> = &'a dyn Fn(&Object, &Queue) -> bool;

/// Decides the next step of the object `key`, or returns `None` if there is no such object or its kind takes no steps.
///
/// The record must be written under `id`, since the ids of the jobs that it starts follow from that.
pub fn decide(
    snapshot: &Snapshot,
    key: &ObjectRef,
    silent_executors: &BTreeSet<String>,
    may_submit: MaySubmit,
    now: Time,
    id: RecordId,
) -> Result<Option<WorkloadDecision>, Error> {
    let takes_steps = |kind: &&ObjectKind| kind.goes_with_its_owner() || **kind == CLUSTER_QUEUE;
    let Some(kind) = ObjectKind::from_resource(&key.resource).filter(takes_steps) else { return Ok(None) };
    let Some(object) = snapshot.object(key)?.filter(|_| snapshot.config.is_some()) else { return Ok(None) };
    let manifest = Manifest::from_stored(kind, &object.manifest)?;
    // The memory is what the workload's earlier steps noted for the later ones.
    let memory = snapshot.workload_memory(key)?;
    let objects = StateObjects::new(snapshot);
    let stored = StoredWorkload { snapshot, object, manifest, memory, objects };
    let StoredWorkload { object, manifest, memory, objects, .. } = &stored;
    let mut decision = if *kind == CLUSTER_QUEUE {
        WorkloadDecision::only(follow_namespaces(&stored)?, &object.owner)
    } else if snapshot.progress.level >= 2
        && let Some(change) = reconcile::follow_owners(object, manifest, memory, objects)
    {
        WorkloadDecision::only(Some(change), &object.owner)
    } else if kind.is_workload() && *kind != KUEUE_WORKLOAD {
        reconcile_workload(&stored, silent_executors, may_submit, now, id)?
    } else {
        WorkloadDecision::only(None, &object.owner)
    };
    decision.watches = stored.objects.finish()?;
    // A child that is being created could not be looked up.
    let children = decision.reconciliation.child_changes.iter().filter_map(|change| change.key.clone());
    decision.watches.extend(children.map(|key| ObjectWatch::Status(key.into())));
    Ok(Some(decision))
}

/// An object as the state has it, and the way to the others.
struct StoredWorkload<'a> {
    snapshot: &'a Snapshot,
    object: Object,
    manifest: Manifest,
    memory: WorkloadMemory,
    objects: StateObjects<'a>,
}

/// Keeps the namespaces that a ClusterQueue admits in step with their labels.
fn follow_namespaces(stored: &StoredWorkload) -> Result<Option<ObjectChange>, Error> {
    let StoredWorkload { snapshot, object, manifest, objects, .. } = stored;
    let Some(terms) = snapshot.quota_of_queue(&object.key.name)? else { return Ok(None) };
    Ok(quotas::follow_namespaces(manifest, &terms, objects)?.map(|quota| ObjectChange {
        key: Some(object.key.clone().into()),
        precondition: Some(Precondition::ManifestVersion(object.manifest_version)),
        quota: Some(quota),
        ..Default::default()
    }))
}

fn reconcile_workload(
    stored: &StoredWorkload,
    silent_executors: &BTreeSet<String>,
    may_submit: MaySubmit,
    now: Time,
    id: RecordId,
) -> Result<WorkloadDecision, Error> {
    let StoredWorkload { snapshot, object, manifest, memory, objects } = stored;
    let config = snapshot.config.as_ref().ok_or(Error::Behind)?;
    let local_queue = LocalQueue::of_workload(manifest, objects)?;
    let queue = snapshot.queue(&object.queue)?;
    let queue_exists = queue.is_some();

    let has_begun = memory.slots.iter().any(|slot| slot.job.is_some()) || !memory.clusters.is_empty();
    if let Some(local_queue) = &local_queue
        && !queue_exists
        && !has_begun
        && local_queue.cluster_queue != object.queue
    {
        return Ok(move_to_queue(object.clone(), &local_queue.cluster_queue));
    }

    let is_owner_refused = queue.is_some_and(|queue| !may_submit(object, &queue));
    let owner_block = is_owner_refused.then(|| AdmissionBlock::owner_may_not_submit(object));
    let quota = snapshot.quota_of_queue(&object.queue)?;
    let queue_block =
        AdmissionBlock::from_quota_objects(manifest, (&object.queue, quota.as_ref()), local_queue.as_ref(), config);
    let live_jobs = snapshot.jobs(reconcile::live_jobs(memory))?;
    let jobs = live_jobs.into_iter().map(|listed| (listed.id, listed.job)).collect();
    let gang = snapshot.gang_named(&object.queue, &reconcile::gang_name(object, manifest))?;
    let step = reconcile::reconcile(&ReconcileInput {
        object,
        manifest,
        controller_state: memory,
        jobs: &jobs,
        gang: gang.map(|gang| GangSummary {
            status: gang.status,
            minimum: gang.terms.0.minimum,
            created: gang.created,
            live: gang.unfinished_members,
        }),
        objects,
        queue_exists,
        has_quota: quota.is_some(),
        has_local_queue: local_queue.is_some(),
        level: snapshot.progress.level,
        admission_block: queue_block.or(owner_block),
        silent_executors,
        config,
        now,
        id,
    })?;
    if let Some(Body::Submit(submit)) = &step.record {
        snapshot.progress.require_level_for_jobs(submit)?;
    }
    let children = manifest.kind.has_children().then(|| objects.watch_count());
    Ok(WorkloadDecision {
        reconciliation: step,
        owner: object.owner.clone(),
        pod_group: reconcile::pod_group_key(manifest),
        slot_count: children.unwrap_or(memory.slots.len()),
        watches: Vec::new(),
    })
}

/// Moves a workload that was created before its LocalQueue to the queue which that LocalQueue points to.
fn move_to_queue(object: Object, queue: &str) -> WorkloadDecision {
    let Object { key, version, manifest: json, owner, groups, grounds, .. } = object;
    let change = ObjectChange {
        key: Some(key.into()),
        precondition: Some(Precondition::Version(version)),
        manifest: Some(v1::Manifest { json, queue: queue.into(), owner: owner.clone(), groups, grounds }),
        ..Default::default()
    };
    WorkloadDecision::only(Some(change), &owner)
}

/// The names of the executors that have missed their heartbeats.
pub fn silent_executors(snapshot: &Snapshot) -> Result<BTreeSet<String>, Error> {
    let executors = snapshot.executors()?.into_iter();
    Ok(executors.filter(|(_, row)| row.liveness != Liveness::Live).map(|(name, _)| name).collect())
}

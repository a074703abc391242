//! What the leader's controllers need of Kueue's objects: the LocalQueue through which a workload reaches its queue,
//! and the statuses of ClusterQueues, Cohorts and LocalQueues. Their specs are in `specs::quotas`.

use muster_model::object::Object;
use muster_model::{Invalid, Time, quantity};
use muster_proto::v1::quota_change::{Kind as QuotaKind, Part};
use muster_proto::v1::quota_status::Use;
use muster_proto::v1::{QuotaChange, QuotaStatus, QuotaTerms};
use serde_json::{Value, json};

use crate::conditions::Conditions;
use crate::kinds::{LOCAL_QUEUE, NAMESPACE};
use crate::lookup::ObjectLookup;
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;
use crate::specs::quotas::{LocalQueueSpec, QuotaSpec};
pub use crate::specs::quotas::{NamespaceLabels, StopPolicy};
use crate::typed_json::read_json;
use crate::warnings::Warnings;
use crate::{names, render};

/// The LocalQueue of this name receives the workloads of its namespace that name no queue.
const DEFAULT_LOCAL_QUEUE: &str = "default";

/// A stored LocalQueue, which is another name for a queue within one namespace.
#[derive(Debug)]
pub struct LocalQueue {
    /// The queue to which its workloads submit their jobs.
    pub cluster_queue: String,
    pub stop_policy: StopPolicy,
}

impl LocalQueue {
    /// Returns the LocalQueue that a workload names, or else the default one of its namespace, if that exists.
    pub fn of_workload(workload: &Manifest, objects: &dyn ObjectLookup) -> Result<Option<Self>, Invalid> {
        let name = workload.named_queue().unwrap_or(DEFAULT_LOCAL_QUEUE);
        let key =
            names::check_subdomain("", name).is_ok().then(|| LOCAL_QUEUE.key(workload.metadata.namespace(), name));
        key.and_then(|key| objects.get(&key)).as_ref().map(Self::from_object).transpose()
    }

    pub fn from_object(object: &Object) -> Result<Self, Invalid> {
        let spec: LocalQueueSpec = read_json("spec", &render::document(object)["spec"], &mut Warnings::default())?;
        Ok(Self { cluster_queue: spec.cluster_queue, stop_policy: spec.stop_policy })
    }
}

/// Returns the labels of every stored Namespace, by which a ClusterQueue may select them.
pub fn namespace_labels(objects: &dyn ObjectLookup) -> Result<NamespaceLabels, Invalid> {
    let labels_of = |object: Object| Ok((object.key.name.clone(), Manifest::of_object(&object)?.metadata.labels));
    objects.list(&NAMESPACE, "").into_iter().map(labels_of).collect()
}

/// Returns the change by which a ClusterQueue's `stored` quota follows the Namespaces' labels, if it needs one.
pub fn follow_namespaces(
    queue: &Manifest,
    stored: &QuotaTerms,
    objects: &dyn ObjectLookup,
) -> Result<Option<QuotaChange>, Invalid> {
    let ObjectSpec::Quota(spec) = &queue.spec else { return Ok(None) };
    let QuotaSpec::Queue(spec) = &**spec else { return Ok(None) };
    let namespaces = spec.namespaces(&namespace_labels(objects)?, &mut Warnings::default())?;
    Ok((namespaces != stored.namespaces).then(|| QuotaChange {
        kind: QuotaKind::Queue.into(),
        name: queue.metadata.name().into(),
        part: Some(Part::Terms(QuotaTerms { namespaces, ..stored.clone() })),
    }))
}

/// Returns a Cohort's status in Kueue's form.
pub fn cohort_status(cohort: &QuotaStatus) -> Value {
    json!({"fairSharing": {"weightedShare": cohort.share}})
}

/// Returns a ClusterQueue's status in Kueue's form. A condition that is the same as in the `previous` status keeps its
/// times.
pub fn queue_status(queue: &QuotaStatus, previous: &Value, now: Time) -> Value {
    let usage: Value = queue.uses.chunk_by(|usage, next| usage.flavor == next.flavor).map(flavor_usage).collect();
    let mut conditions = Conditions::from_status(previous, now);
    if queue.inactive_reason.is_empty() {
        set_active(&mut conditions);
    } else {
        set_inactive(&mut conditions, &queue.inactive_reason, &queue.inactive_message);
    }
    json!({
        "conditions": conditions.to_json(),
        "pendingWorkloads": queue.waiting,
        "reservingWorkloads": queue.running,
        "admittedWorkloads": queue.running,
        "flavorsReservation": usage,
        "flavorsUsage": usage,
        "fairSharing": {"weightedShare": queue.share},
    })
}

/// Returns a LocalQueue's status. `is_queue_active` says whether the queue that it stands for admits anything, and is
/// `None` if that queue does not exist.
pub fn local_queue_status(
    local_queue: &LocalQueue,
    is_queue_active: Option<bool>,
    previous: &Value,
    now: Time,
) -> Value {
    let mut conditions = Conditions::from_status(previous, now);
    if local_queue.stop_policy != StopPolicy::None {
        set_inactive(&mut conditions, "Stopped", "It has a stopPolicy.");
    } else {
        match is_queue_active {
            None => set_inactive(&mut conditions, "ClusterQueueDoesNotExist", "Its ClusterQueue does not exist."),
            Some(false) => set_inactive(&mut conditions, "ClusterQueueIsInactive", "Its ClusterQueue admits nothing."),
            Some(true) => set_active(&mut conditions),
        }
    }
    json!({"conditions": conditions.to_json()})
}

/// Describes what a queue uses of each resource in one flavor. `uses` must not be empty.
fn flavor_usage(uses: &[Use]) -> Value {
    let resource_usage = |usage: &Use| {
        json!({
            "name": usage.resource,
            "total": quantity::format(usage.used),
            "borrowed": quantity::format(usage.borrowed),
        })
    };
    json!({"name": uses[0].flavor, "resources": uses.iter().map(resource_usage).collect::<Value>()})
}

fn set_active(conditions: &mut Conditions) {
    conditions.set("Active", true, "Ready", "It admits workloads.");
}

fn set_inactive(conditions: &mut Conditions, reason: &str, message: &str) {
    conditions.set("Active", false, reason, message);
}

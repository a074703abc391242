//! Why a queue takes no new members of a workload. These reasons apply before a job is submitted, so the scheduler
//! never sees such a member.

use muster_model::object::Object;
use muster_model::quota;
use muster_proto::v1::{Config, QuotaTerms};

use crate::keys;
use crate::manifest::Manifest;
use crate::quotas::{LocalQueue, StopPolicy};
use crate::specs::kueue_operator;

/// One reason for which a workload may start no members. Its condition `Held` shows the reason and the message.
pub struct AdmissionBlock {
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// What becomes of the members that the workload already has.
    pub(super) stop_policy: StopPolicy,
}

impl AdmissionBlock {
    /// Returns what Kueue's objects have against a workload in `queue`, if anything. `quota` is the queue's
    /// ClusterQueue, if it has one, and `local_queue` is the LocalQueue that the workload came through, if any.
    pub fn from_quota_objects(
        manifest: &Manifest,
        (queue, quota): (&str, Option<&QuotaTerms>),
        local_queue: Option<&LocalQueue>,
        config: &Config,
    ) -> Option<Self> {
        if let Some(local_queue) = local_queue
            && local_queue.cluster_queue == queue
            && local_queue.stop_policy != StopPolicy::None
        {
            let stop_policy = local_queue.stop_policy;
            let message = format!("Its LocalQueue has the stopPolicy {stop_policy:?}");
            return Some(Self { reason: "LocalQueueStopped", message, stop_policy });
        }
        // The workload got its queue through a LocalQueue, which has been deleted since.
        let label = [keys::QUEUE, keys::KUEUE_QUEUE].into_iter().find_map(|key| manifest.metadata.labels.get(key));
        if let Some(name) = label.filter(|name| local_queue.is_none() && !name.is_empty() && *name != queue) {
            let message = format!("There is no LocalQueue {name:?}");
            return Some(Self { reason: "LocalQueueNotFound", message, stop_policy: StopPolicy::Hold });
        }
        // The other reasons concern only queues that have a quota.
        let quota = quota?;
        if let Some(admitted) = &quota.namespaces
            && let Err(cause) = quota::check_namespace(queue, admitted, manifest.metadata.namespace())
        {
            return Some(Self::for_new_members("NamespaceNotAdmitted", cause.to_string()));
        }
        let framework = kueue_operator::framework_name(manifest.kind).filter(|_| !manifest.is_part_of_another())?;
        let enabled = &config.quota_frameworks;
        if enabled.is_empty() || enabled.iter().any(|name| name == framework) {
            return None;
        }
        let message = format!("Queues with quotas admit only these frameworks: {}", enabled.join(", "));
        Some(Self::for_new_members("FrameworkNotEnabled", message))
    }

    /// Returns the block for a workload whose owner has lost the right to submit to its queue. The members that the
    /// workload has run on, as the owner's other jobs do.
    pub fn owner_may_not_submit(workload: &Object) -> Self {
        let Object { owner, queue, .. } = workload;
        let message = format!("Its owner {owner:?} may no longer submit to the queue {queue:?}");
        Self::for_new_members("OwnerMayNotSubmit", message)
    }

    /// Makes a block that leaves the existing members alone.
    fn for_new_members(reason: &'static str, message: String) -> Self {
        Self { reason, message, stop_policy: StopPolicy::None }
    }
}

//! The few rules about quotas that several crates need.
//!
//! Quotas follow Kueue. A queue may be given amounts of resources, and queues in one *cohort* lend each other what they
//! do not use. The `workloads` crate reads those definitions, and the scheduler enforces them.

use std::collections::BTreeSet;

use muster_proto::state::{NamespaceNotAdmitted, cause::Kind};
use muster_proto::v1::preemption::Reason;
use muster_proto::v1::quota_terms::Namespaces;
use muster_proto::v1::{QuotaChange, QuotaTerms, WaitForPodsReady, quota_change::Part};

use crate::Cause;
use crate::resources::PODS;

/// The most cohorts that may be above a queue, since a cohort can be in another.
pub const MAX_DEPTH: usize = 32;

/// Returns the quota that a change gives a queue or a cohort. A change to anything else, or a removal, has none.
pub fn terms(change: &QuotaChange) -> Option<&QuotaTerms> {
    if let Some(Part::Terms(terms)) = &change.part { Some(terms) } else { None }
}

/// Returns the terms that a queue gets when its ClusterQueue changes to `next`, or is deleted if that is `None`.
///
/// Taking a quota away must not free the jobs that waited for it. So a deleted ClusterQueue leaves terms that admit
/// nothing, and the terms remember each resource that they have ceased to cover.
pub fn terms_after_change(previous: &QuotaTerms, next: Option<QuotaTerms>) -> QuotaTerms {
    let deleted = || QuotaTerms { is_deleted: true, namespaces: previous.namespaces.clone(), ..Default::default() };
    let next = next.unwrap_or_else(deleted);
    let covered = |terms: &QuotaTerms| terms.groups.iter().flat_map(|group| group.resources.clone()).collect();
    let mut known: BTreeSet<_> = covered(previous);
    known.extend(previous.dropped_resources.iter().cloned());
    // No job asks for pods, and Kueue counts them only while they are covered.
    known.remove(PODS);
    QuotaTerms { dropped_resources: known.difference(&covered(&next)).cloned().collect(), ..next }
}

/// Checks that the quota of `queue` admits jobs from `namespace`. `admitted` lists either the only namespaces that may
/// submit, or the only ones that may not.
pub fn check_namespace(queue: &str, admitted: &Namespaces, namespace: &str) -> Result<(), Cause> {
    if admitted.names.iter().any(|name| name == namespace) != admitted.are_excluded {
        return Ok(());
    }
    Err(Kind::NamespaceNotAdmitted(NamespaceNotAdmitted { queue: queue.into(), namespace: namespace.into() }).into())
}

/// Returns whether a preemption is an eviction, which is one that quotas cause. An eviction ends a run of any priority
/// class, preemptible or not, and its job is queued again.
pub fn is_eviction(reason: Reason) -> bool {
    !matches!(reason, Reason::Urgency | Reason::FairShare | Reason::Reservation | Reason::Lender | Reason::Gang)
}

/// Returns the seconds that a job waits after it was evicted because its pods were not ready in time. The wait doubles
/// with each of the `earlier_evictions`. Returns `None` if the job has had its last chance.
pub fn pods_ready_backoff_seconds(settings: &WaitForPodsReady, earlier_evictions: u32) -> Option<u32> {
    let doubled = u64::from(settings.backoff_base_seconds()) << earlier_evictions.min(32);
    let seconds = doubled.min(settings.backoff_max_seconds().into()) as u32;
    settings.backoff_limit_count.is_none_or(|limit| earlier_evictions < limit).then_some(seconds)
}

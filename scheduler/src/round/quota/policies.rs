//! Turns a queue's preemption settings into the policies under which its work may evict runs to get quota.
//!
//! The settings are Kueue's. A queue may evict its own runs (`withinClusterQueue`), take back what others in its cohort
//! have borrowed (`reclaimWithinCohort`), and evict less urgent borrowers in order to borrow itself
//! (`borrowWithinCohort`). With fair sharing, it may instead evict borrowers that have a larger share than its own.

use muster_model::gang::GangId;
use muster_model::{JobId, Position, priority};
use muster_proto::v1::preemption::Reason;
use muster_proto::v1::quota_terms::Victims;

use super::assignments::FlavorAssignment;
use crate::ledger::ResourceLedger;
use crate::quotas::OwnerIndex;

/// A job or a gang that asks for quota, with what decides whom it may evict.
pub struct QuotaRequest {
    /// The work's queue.
    pub owner: OwnerIndex,
    /// The job, or the gang's first member. Victims are told that they made way for it.
    pub job: JobId,
    pub gang: Option<GangId>,
    pub priority: i32,
    pub submitted: Position,
}

/// One set of rules for choosing victims.
#[derive(Clone, Copy)]
pub struct EvictionPolicy {
    /// If set, this owner must end within its own quota, and victims of other queues must be outside it. It is the
    /// requesting queue or a cohort above it.
    pub must_not_borrow: Option<OwnerIndex>,
    /// The highest priority that is evicted from other queues, or `None` if they are left alone.
    pub highest_foreign_priority: Option<i32>,
    /// What victims of other queues are told.
    pub reason: Reason,
    pub evicts_own_runs: bool,
    /// For fair sharing: whether the victim's side may end with a lower share than the requester's.
    pub may_overtake: bool,
}

impl EvictionPolicy {
    pub fn is_fair_sharing(&self) -> bool {
        self.reason == Reason::InCohortFairSharing
    }
}

/// Returns the policies for the request. Each is tried by itself, in this order.
pub fn eviction_policies(
    ledger: &ResourceLedger,
    request: &QuotaRequest,
    assignment: &FlavorAssignment,
) -> Vec<EvictionPolicy> {
    let tree = &ledger.quotas.tree;
    let queue = &tree.owners[request.owner];
    let lower_priority = request.priority.saturating_sub(1);
    let reclaims_up_to = match queue.terms.reclaim() {
        Victims::Never => None,
        Victims::Any => Some(i32::MAX),
        _ => Some(lower_priority),
    };
    let mut reclaim = EvictionPolicy {
        must_not_borrow: Some(request.owner),
        highest_foreign_priority: reclaims_up_to,
        reason: Reason::InCohortReclamation,
        evicts_own_runs: false,
        may_overtake: false,
    };
    // A job that has often been evicted itself only reclaims its queue's nominal quota, so that evictions stop.
    if assignment.choices().any(|choice| choice.shape.spec.is_often_evicted) {
        return vec![reclaim];
    }

    let has_fair_sharing = ledger.config.cohort_fair_sharing() && queue.parent.is_some();
    let threshold = reclaims_up_to.and(queue.terms.borrowing_preempts_up_to).zip(assignment.choices().next());
    let borrows_up_to =
        threshold.map(|(stated, choice)| priority::on_scale_of(&choice.shape.spec, stated).min(lower_priority));
    let is_within_nominal = assignment.demand.iter().all(|demand| demand.amount <= tree.accounts[demand.account].quota);
    reclaim.evicts_own_runs = queue.terms.within_queue() != Victims::Never
        && (is_within_nominal || has_fair_sharing || borrows_up_to.is_some());

    let mut policies = Vec::new();
    if reclaims_up_to.is_some() {
        let levels = if has_fair_sharing { 1 } else { queue.depth };
        for owner in tree.path_to_root(request.owner).take(levels) {
            policies.push(EvictionPolicy { must_not_borrow: Some(owner), ..reclaim });
        }
    }
    if has_fair_sharing && reclaims_up_to.is_some() {
        let fair_sharing = EvictionPolicy { must_not_borrow: None, reason: Reason::InCohortFairSharing, ..reclaim };
        policies.push(fair_sharing);
        policies.push(EvictionPolicy { may_overtake: true, ..fair_sharing });
    } else if reclaim.evicts_own_runs || borrows_up_to.is_some() {
        policies.push(EvictionPolicy {
            must_not_borrow: None,
            highest_foreign_priority: borrows_up_to,
            reason: Reason::InCohortReclaimWhileBorrowing,
            ..reclaim
        });
    }
    policies
}

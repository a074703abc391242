//! Fails the jobs that nothing in the fleet could ever hold, so that their owners do not wait for nothing.
//!
//! A wrong rejection loses a job, so there is none in these cases:
//! - the fleet has no node, or the job's queue is cordoned or absent;
//! - the fleet has narrowed since the job was submitted: a node has left or changed, or a limit has;
//! - nodes are still arriving, or may be added on demand, or have a taint that will be lifted;
//! - the job is a workload's pod, which Kubernetes would keep pending;
//! - the queue has quota, whose flavors change where a job may run.

use std::sync::Arc;

use muster_model::backlog::Backlog;
use muster_model::job::MAX_REASON_BYTES;
use muster_model::{JobId, Position};
use muster_proto::v1::shape::Rules;

use super::bookings::Bookings;
use super::decision_list::DecisionList;
use super::explain::explain_rejection;
use super::gang::{MemberGroup, all_have_routes, group_members, might_ever_fit};
use super::limits::AmountRequest;
use super::request::PoolPass;
use crate::decision::Decision;
use crate::gangs::{GangSubqueue, GangView};
use crate::indexes::QueueIndex;
use crate::ledger::ResourceLedger;
use crate::shapes::IndexedShape;
use crate::subqueues::SubqueueCache;
use crate::waiting::WaitingWork;

/// Rejects work at the end of a round, as far as the round's budget of decisions goes.
pub struct Rejector<'a, 'view> {
    bookings: &'a mut Bookings<'view>,
    decisions: &'a mut DecisionList,
}

impl<'a, 'view> Rejector<'a, 'view> {
    pub fn new(bookings: &'a mut Bookings<'view>, decisions: &'a mut DecisionList) -> Self {
        Self { bookings, decisions }
    }

    pub fn reject_infeasible<B: Backlog>(&mut self, waiting: &WaitingWork, backlog: &B) -> Result<(), B::Error> {
        if self.bookings.ledger.fleet.is_empty() {
            return Ok(());
        }
        let version = self.bookings.ledger.version;
        for (queue_name, subqueues) in &waiting.subqueues {
            let queue = self.bookings.ledger.queues.intern(queue_name);
            if !self.decisions.has_budget() || !self.is_subject_to_rejection(queue) {
                continue;
            }
            subqueues.check_for_rejection(version, |subqueue| {
                if !self.decisions.has_budget() {
                    return Ok(None);
                }
                if self.needs_check(subqueue) {
                    self.check_subqueue(queue, queue_name, subqueue, backlog)?;
                }
                Ok(Some(!self.needs_check(subqueue)))
            })?;
        }
        for &id in &waiting.gangs.to_check_for_rejection {
            let gang = &waiting.gangs[id];
            let queue = self.bookings.ledger.queues.intern(&gang.state.queue);
            if !self.is_subject_to_rejection(queue) {
                gang.is_exempt_from_rejection.set(true);
            } else if self.decisions.has_budget() && !self.bookings.is_gang_decided(id) {
                self.check_gang(queue, gang, waiting.gangs.subqueue_of(gang));
            }
        }
        Ok(())
    }

    /// A subqueue, which is a queue's lone jobs of one shape, needs no check if it has passed one since the fleet last
    /// changed, or if all its jobs are older than the fleet's last narrowing.
    fn needs_check(&self, subqueue: &SubqueueCache) -> bool {
        let ledger = &self.bookings.ledger;
        subqueue.feasible_at_version.get() != Some(ledger.version)
            && subqueue.newest_submission.get() > ledger.fleet_history.narrowed
    }

    fn is_subject_to_rejection(&self, queue: QueueIndex) -> bool {
        let ledger = &self.bookings.ledger;
        ledger.queues[queue].starts_jobs() && !ledger.has_quota(queue)
    }

    fn check_subqueue<B: Backlog>(
        &mut self,
        queue: QueueIndex,
        queue_name: &str,
        subqueue: &SubqueueCache,
        backlog: &B,
    ) -> Result<(), B::Error> {
        let ledger = &mut *self.bookings.ledger;
        if waits_for_nodes(ledger, &subqueue.shape) || could_ever_run_alone(ledger, queue, &subqueue.shape) {
            subqueue.feasible_at_version.set(Some(self.bookings.ledger.version));
            return Ok(());
        }
        let mut jobs = Vec::new();
        let mut newest_submission = 0;
        let mut index = 0;
        while jobs.len() < self.decisions.budget() {
            let Some(entry) = subqueue.entry(index, queue_name, backlog)? else {
                subqueue.newest_submission.set(newest_submission);
                break;
            };
            if self.is_safe_to_reject(entry.position) {
                jobs.push(entry.job);
            }
            newest_submission = newest_submission.max(entry.position);
            index += 1;
        }
        if !jobs.is_empty() {
            self.reject(jobs, queue, &subqueue.shape, None);
        }
        Ok(())
    }

    /// `subqueue` has the ready gangs that are like this one, so what is known of one holds for all.
    fn check_gang(&mut self, queue: QueueIndex, gang: &GangView, subqueue: Option<&GangSubqueue>) {
        let ledger = &mut *self.bookings.ledger;
        let is_feasible = |ledger: &mut ResourceLedger| {
            let Some(known) = subqueue.map(|subqueue| &subqueue.feasibility) else {
                return could_ever_run_together(ledger, queue, gang);
            };
            let current = known.get().filter(|&(version, _)| version == ledger.version);
            let is_feasible = current.map_or_else(|| could_ever_run_together(ledger, queue, gang), |(_, known)| known);
            known.set(Some((ledger.version, is_feasible)));
            is_feasible
        };
        let submitted = gang.starting_members().map(|(entry, _)| entry.position).max().unwrap_or(0);
        if submitted <= ledger.fleet_history.narrowed
            || gang.queued.values().any(|shape| waits_for_nodes(ledger, shape))
            || is_feasible(ledger)
        {
            // What could run stays able to until the fleet narrows, and from then on it is not rejected.
            gang.is_safe_from_rejection.set(true);
        } else if self.is_safe_to_reject(submitted) {
            let jobs = gang.queued.keys().map(|entry| entry.job).collect();
            let mut shapes = gang.starting_members().map(|(_, shape)| shape);
            match shapes.clone().find(|shape| !could_ever_run_alone(self.bookings.ledger, queue, shape)) {
                Some(infeasible) => self.reject(jobs, queue, infeasible, None),
                None => self.reject(jobs, queue, shapes.next().expect("the gang has a queued member"), Some(gang)),
            }
        }
    }

    /// Whether the fleet has neither narrowed since a submission at this journal position, nor may still be growing.
    fn is_safe_to_reject(&self, submitted: Position) -> bool {
        let Bookings { ledger, clock, .. } = &*self.bookings;
        if submitted <= ledger.fleet_history.narrowed {
            return false;
        }
        let (last_grown, last_grown_at) = ledger.fleet_history.grown;
        let grace_ends = last_grown_at.plus_seconds(ledger.config.rejection_grace_seconds());
        if submitted < last_grown {
            clock.request_round_at(grace_ends);
        }
        submitted > last_grown || clock.now >= grace_ends
    }

    /// `gang` is given if each of its members could run, but not all together.
    fn reject(&mut self, jobs: Vec<JobId>, queue: QueueIndex, shape: &Arc<IndexedShape>, gang: Option<&GangView>) {
        let mut reason = explain_rejection(self.bookings.ledger, queue, shape, gang);
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        self.decisions.push(Decision::Reject { jobs, reason });
    }
}

/// Whether a job that no node could hold is kept as demand, for which nodes may yet come.
fn waits_for_nodes(ledger: &ResourceLedger, shape: &IndexedShape) -> bool {
    match shape.spec.admitted_under() {
        Rules::Level1 => false,
        Rules::Armada => ledger.changing_nodes > 0,
        Rules::Kubernetes => true,
    }
}

/// Whether some pool could hold a job of this shape, if it were empty and no node were cordoned.
fn could_ever_run_alone(ledger: &mut ResourceLedger, queue: QueueIndex, shape: &Arc<IndexedShape>) -> bool {
    ledger.pools.order.clone().into_iter().any(|pool| {
        let request = AmountRequest { pool, queue, shape, charge: &shape.charge };
        ledger.could_run_in(shape, pool) && request.unreachable_limit(ledger).is_none()
    })
}

/// Whether some pool might hold the gang's starting members together, if it were empty and no node were cordoned.
fn could_ever_run_together(ledger: &mut ResourceLedger, queue: QueueIndex, gang: &GangView) -> bool {
    let charge = &gang.charge();
    PoolPass::all(&ledger.pools).into_iter().any(|pass| {
        let pool = pass.pool;
        let groups = group_members(ledger, pass, gang.starting_members());
        let is_within_limits = |group: &MemberGroup| {
            AmountRequest { pool, queue, shape: &group.shape, charge }.unreachable_limit(ledger).is_none()
        };
        let total = &ledger.pools[pool].potential_total;
        all_have_routes(&groups)
            && groups.iter().all(is_within_limits)
            && charge.iter().all(|&(resource, amount)| i128::from(amount) <= total.get(resource))
            && might_ever_fit(&ledger.fleet, &groups, &gang.state.terms.required_topology)
    })
}

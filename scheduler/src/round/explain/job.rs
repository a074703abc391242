//! Explains why a queued job has not started: what holds back its queue, then what it meets in each pool, and last its
//! place in its queue.

use std::sync::Arc;

use muster_model::Time;
use muster_model::backlog::Backlog;
use muster_model::change::QueueEntry;
use muster_model::gang::GangId;
use muster_model::job::ShapeId;
use muster_proto::v1::reason::Code;
use muster_proto::v1::{Reason, Shape};

use super::nodes::{nodes_ruled_out_now, pools_with_nodes};
use super::quotas::explain_quota;
use super::wording::{self, counted, reason};
use crate::gangs::GangView;
use crate::indexes::{PoolIndex, QueueIndex};
use crate::placed_run::PlacedRun;
use crate::resources::ResourceList;
use crate::round::bookings::Bookings;
use crate::round::fair_share::fair_shares;
use crate::round::gang::{GangPlacer, MemberGroup, forecast, forecast_gang};
use crate::round::job::LoneJob;
use crate::round::limits::{AmountRequest, RateLimiter, RoundLimits};
use crate::round::placement::Placer;
use crate::round::preemption::PreemptionRules;
use crate::round::request::{PoolPass, Requester};
use crate::round::reservation::{hold_room, reserving_gang};
use crate::shapes::IndexedShape;
use crate::view::View;
use crate::waiting::WaitingWork;

/// Jobs ahead in the queue are counted up to this number.
const MAX_COUNTED_AHEAD: u64 = 100_000;

/// A queued job that is to be explained.
pub struct WaitingJob<'a> {
    /// The job's id and its place in its queue.
    pub entry: QueueEntry,
    pub queue: &'a str,
    pub shape_id: ShapeId,
    /// The job's requests and constraints.
    pub shape: Arc<Shape>,
    pub gang: Option<GangId>,
}

/// Returns the reasons why the job waits. It must be one of the view's queued jobs.
pub fn explain_waiting<B: Backlog>(
    view: &mut View,
    backlog: &B,
    now: Time,
    job: &WaitingJob,
) -> Result<Vec<Reason>, B::Error> {
    view.refresh();
    let View { waiting, ledger } = view;
    let queue = ledger.queues.intern(job.queue);
    let shape = ledger.shapes.intern(job.shape_id, &job.shape);
    let gang = job.gang.and_then(|id| waiting.gangs.get(id));
    let ready_gang = gang.filter(|gang| gang.is_ready());
    let takes_turns =
        !ledger.has_quota(queue) && waiting.subqueues_of(job.queue).any(|other| other.shape.user != shape.user);
    let jobs_ahead = count_jobs_ahead(waiting, job, takes_turns, backlog)?;

    let mut reasons = Vec::new();
    match &ledger.queues[queue].definition {
        None => {
            let text = format!("Queue {:?} was deleted, and the job waits for a queue of that name.", job.queue);
            reasons.push(reason(Code::QueueAbsent, job.queue, 0, text));
        }
        Some(definition) if definition.cordoned => {
            reasons.push(reason(Code::QueueCordoned, job.queue, 0, format!("Queue {:?} is cordoned.", job.queue)));
        }
        Some(_) => {}
    }
    if let Some(gang) = gang.filter(|gang| !gang.is_ready()) {
        reasons.push(incomplete_gang(gang));
    }
    let mut may_start = reasons.is_empty();
    let mut admissible_shapes = vec![shape.clone()];
    if let Some(owner) = ledger.quotas.tree.owner_of(queue) {
        let quota = explain_quota(ledger, owner, &shape, ready_gang, jobs_ahead);
        reasons.extend(quota.reasons);
        admissible_shapes = quota.admissible_shapes;
        may_start &= !quota.is_barred;
    }

    let pools = pools_with_nodes(ledger);
    if pools.is_empty() {
        reasons.push(reason(Code::NoNodes, "", 0, "No executor has offered a node.".into()));
    }
    let mut bookings = Bookings::new(ledger, now);
    let members = ready_gang.into_iter().flat_map(GangView::queued_jobs);
    bookings.read_labels(members.chain([(job.entry.job, &*shape)]), backlog)?;
    for pool in pools {
        let reserving_gang = reserving_gang(bookings.ledger, &waiting.gangs, PoolPass::own_nodes(pool));
        bookings.read_labels(reserving_gang.into_iter().flat_map(GangView::queued_jobs), backlog)?;
        let job = LoneJob { queue, entry: job.entry, shape: &shape };
        let explainer = PoolExplainer { pool, waiting, job, gang: ready_gang, reserving_gang };
        let found = explainer.explain(&mut bookings, &admissible_shapes, may_start);
        reasons.extend(wording::in_pool(found, &bookings.ledger.pools[pool]));
    }
    reasons.push(place_in_queue(job.queue, jobs_ahead, takes_turns));
    Ok(reasons)
}

fn incomplete_gang(gang: &GangView) -> Reason {
    let name = &gang.state.terms.id;
    let queued = gang.queued.len();
    let needed = gang.start_size();
    let text = format!("Gang {name:?} has {queued} of the {needed} members that must start together.");
    reason(Code::GangIncomplete, name, (needed - queued) as u64, text)
}

/// Counts the jobs of the same queue that come before this one, leaving out those of its own gang.
/// If the job `takes_turns`, other users' jobs are ahead of it only by their priorities.
fn count_jobs_ahead<B: Backlog>(
    waiting: &WaitingWork,
    job: &WaitingJob,
    takes_turns: bool,
    backlog: &B,
) -> Result<u64, B::Error> {
    let is_ahead = |shape: &IndexedShape, entry: QueueEntry| {
        let by_class = job.shape.priority.cmp(&shape.spec.priority);
        let within_class = if takes_turns && shape.spec.user != job.shape.user {
            entry.priority.max(0).cmp(&job.entry.priority.max(0))
        } else {
            entry.cmp(&job.entry)
        };
        by_class.then(within_class).is_lt()
    };
    let other_gangs =
        waiting.gangs.iter().filter(|gang| *gang.state.queue == *job.queue && Some(gang.id()) != job.gang);
    let members = other_gangs.flat_map(|gang| &gang.queued);
    let mut count = members.filter(|&(&entry, shape)| is_ahead(shape, entry)).count() as u64;
    for subqueue in waiting.subqueues_of(job.queue) {
        let mut index = 0;
        while count < MAX_COUNTED_AHEAD
            && subqueue.entry(index, job.queue, backlog)?.is_some_and(|entry| is_ahead(&subqueue.shape, entry))
        {
            count += 1;
            index += 1;
        }
    }
    Ok(count)
}

fn place_in_queue(queue: &str, jobs_ahead: u64, takes_turns: bool) -> Reason {
    let mut text: String = match jobs_ahead {
        0 => "It is first in its queue.".into(),
        MAX_COUNTED_AHEAD.. => format!("Its queue has at least {} ahead of it.", counted(jobs_ahead, "job")),
        _ => format!("Its queue has {} ahead of it.", counted(jobs_ahead, "job")),
    };
    if takes_turns {
        text.push_str(" Other users' jobs take turns with it.");
    }
    reason(Code::PlaceInQueue, queue, jobs_ahead, text)
}

/// Explains why one job does not start in one pool.
struct PoolExplainer<'a> {
    pool: PoolIndex,
    waiting: &'a WaitingWork,
    job: LoneJob<'a>,
    /// The job's gang, if it has one that is ready to start. Otherwise the job is explained as if it were alone.
    gang: Option<&'a GangView>,
    /// The gang that has the pool's reservation.
    reserving_gang: Option<&'a GangView>,
}

impl PoolExplainer<'_> {
    /// `admissible_shapes` are the job's shape with each choice of flavors that its queue has quota for, or just its
    /// own shape in a queue without quota. `may_start` is false if the job is held back whatever the pool has.
    fn explain(
        &self,
        bookings: &mut Bookings,
        admissible_shapes: &[Arc<IndexedShape>],
        may_start: bool,
    ) -> Vec<Reason> {
        let pool = self.pool;
        let queue = self.job.queue;
        if let Some(gang) = self.reserving_gang
            && !self.has_reservation()
            && gang.is_ready()
            && gang.priority() >= self.job.shape.spec.priority
        {
            hold_room(bookings, self.waiting, gang, PoolPass::own_nodes(pool));
        }
        if may_start && self.would_start(bookings) {
            let text = "It can start now, unless work that is ahead of it takes the room.";
            return vec![reason(Code::FitsNow, "", 0, text.into())];
        }

        let runnable_shape = admissible_shapes.iter().find(|shape| bookings.ledger.could_run_in(shape, pool));
        let Some(shape) = runnable_shape.or(admissible_shapes.first()) else { return Vec::new() };
        let mut reasons = nodes_ruled_out_now(bookings, &self.waiting.gangs, pool, self.job.entry.job, shape);
        if runnable_shape.is_none() {
            return reasons;
        }

        let ledger = &*bookings.ledger;
        let charge = &self.gang.map_or(shape.charge.clone(), GangView::charge);
        let size = self.gang.map_or(1, GangView::start_size);
        let amount_limit = AmountRequest { pool, queue, shape, charge }.exceeded_limit(ledger);
        let rate_limit = RateLimiter::default().wait_for(ledger, queue, size, bookings.clock.now);
        if amount_limit.is_some() || rate_limit.is_some() {
            reasons.extend(amount_limit.map(|limit| wording::amount_limit(ledger, pool, queue, limit)));
            reasons.extend(rate_limit.map(|wait| wording::rate_limit(ledger.queues.name(queue), wait)));
            return reasons;
        }

        if let Some(gang) = self.gang {
            reasons.push(wording::gang_does_not_fit(gang, "The free room cannot hold"));
            if self.has_reservation() {
                reasons.push(wording::reservation(gang));
            }
        }
        if !ledger.has_quota(queue) {
            reasons.extend(self.why_no_preemption(bookings, queue, shape, charge));
        }
        reasons.extend(self.estimate_start(bookings, shape));
        reasons
    }

    fn has_reservation(&self) -> bool {
        self.gang.is_some_and(|gang| self.reserving_gang.is_some_and(|reserving| reserving.id() == gang.id()))
    }

    /// Tries to place the job or its gang, as a round would if it were their turn.
    fn would_start(&self, bookings: &mut Bookings) -> bool {
        let savepoint = bookings.savepoint();
        let mut limits = RoundLimits::default();
        let would_start =
            [PoolPass::own_nodes(self.pool), PoolPass::borrowed_nodes(self.pool)].into_iter().any(|pass| {
                let mut placer = Placer::new(pass, self.waiting);
                match self.gang {
                    Some(gang) => {
                        let gang_placer = GangPlacer::new(gang, self.job.queue, self.has_reservation());
                        gang_placer.place(bookings, &mut placer, &limits, None).is_ok()
                    }
                    None => self.job.place(bookings, &mut placer, &mut limits).is_ok(),
                }
            });
        bookings.roll_back_to(savepoint);
        would_start
    }

    /// Gives the queue's fair share, and says whether the job has nobody to preempt or must wait until it may.
    fn why_no_preemption(
        &self,
        bookings: &mut Bookings,
        queue: QueueIndex,
        shape: &Arc<IndexedShape>,
        charge: &ResourceList,
    ) -> Vec<Reason> {
        let mut reasons = Vec::new();
        if let Some(share) = fair_shares(bookings, self.waiting, self.pool).get(&queue) {
            reasons.push(wording::fair_share(bookings.ledger.queues.name(queue), share));
        }
        let cost_with_gang = Some(bookings.ledger.cost(self.pool, queue, charge));
        let requester = Requester { queue, gang: None, has_reservation: self.has_reservation(), cost_with_gang };
        let mut rules = PreemptionRules::new(self.pool, self.waiting);
        for route in &bookings.ledger.routes(shape, self.pool).own {
            let Some(claim) = rules.claim(bookings, &requester, route) else { continue };
            let ledger = &*bookings.ledger;
            let nodes = ledger.fleet.listed_nodes().filter(|(_, info)| route.allows(info));
            let victims = nodes.flat_map(|(node, _)| &node.runs).filter(|run| claim.may_preempt(ledger, run));
            let times = victims.map(|run| ledger.preemptible_from(run));
            let future_times: Vec<_> = times.filter(|&time| time > bookings.clock.now).collect();
            if let Some(&earliest) = future_times.iter().min() {
                reasons.push(minimum_run_time(future_times.len() as u64, earliest));
            }
            return reasons;
        }
        if let Some(share) = reasons.first_mut() {
            share.text.push_str(" No run is one that this job may preempt.");
        }
        reasons
    }

    fn estimate_start(&self, bookings: &mut Bookings, shape: &Arc<IndexedShape>) -> Option<Reason> {
        let pass = PoolPass::own_nodes(self.pool);
        let now = bookings.clock.now;
        let start = match self.gang {
            Some(gang) => forecast_gang(bookings, self.waiting, pass, gang)?.start,
            // Room alone does not tell when such a job can start.
            None if bookings.ledger.census.binds(self.job.entry.job, shape) => return None,
            None => {
                let group = MemberGroup::of_lone_job(bookings.ledger, pass, self.job.entry.job, shape);
                forecast(&bookings.ledger.fleet, &[group], &[], now, PlacedRun::deadline)?.start
            }
        };
        if start <= now || start == Time::NEVER {
            return None;
        }
        let unless = if self.has_reservation() { "a more urgent job takes it" } else { "other work takes it first" };
        let text = format!("By the deadlines of the running jobs there is room by {start}, unless {unless}.");
        Some(Reason { time: Some(start.into()), ..reason(Code::EstimatedStart, "", 0, text) })
    }
}

fn minimum_run_time(run_count: u64, earliest: Time) -> Reason {
    let runs = counted(run_count, "run");
    let text = format!(
        "{runs} that it could preempt must have the minimum run time first; the earliest has it at {earliest}."
    );
    Reason { time: Some(earliest.into()), ..reason(Code::MinimumRunTime, "", run_count, text) }
}

//! One round of scheduling: a pure function from the state and its time to a list of decisions.
//! `docs/concepts/scheduling.md` gives the rules in full.
//!
//! # The simple ideal
//!
//! 1. Evict the runs that must end whoever waits: those of a drained queue, and those that never became ready.
//! 2. Make a pass over each pool's own nodes, and then a pass over the nodes that each pool borrows. In a pass, repeat:
//!    - Take the next job or gang of the queue whose turn it is ([`turn_order`]).
//!    - Pass over it if a limit or its queue's quota holds it back ([`limits`], [`quota`]).
//!    - Place it on free room ([`placement`]), or else in place of runs that it may preempt ([`preemption`]), or else
//!      pass over it. A gang's members are placed all together or not at all ([`gang`]).
//! 3. At the end of a pass, give the pool's one reservation to a gang that found no room ([`reservation`]). In later
//!    rounds that gang goes before all other work of its priority, which must leave it the room that it waits for.
//! 4. Reject the jobs that no pool could ever hold ([`rejection`]).
//!
//! # The shortcuts, none of which changes a decision
//!
//! - A round does not copy the state. It books its decisions in the view as it makes them, so that later ones see them,
//!   and undoes them all at its end ([`bookings`]). Only the journal makes them real.
//! - A queue's equal jobs, and its equal gangs, share a subqueue. If the first finds no place, neither would the
//!   others, so the round passes over the whole subqueue. It reads from the store only the jobs that it gets to.
//!   Only labels can tell them apart, so where those were in the way, it goes on ([`detour`]).
//! - A queue with many shapes keeps its subqueues in order between rounds. Once one of them has found no room, the round
//!   passes over whole stretches of those that plainly would not either ([`unopened`]).
//! - The queues wait in a heap, and a turn computes only the cost of the queue that had it. All the costs are computed
//!   again only after a preemption or the reserving gang's turn, which can change those of other queues.
//! - The fleet keeps its nodes in classes, ordered by free room, and remembers which shapes fit nowhere.
//! - A pass remembers which shapes found nobody to preempt, and works out fair shares only when it needs them.
//! - Work that the fleet is known to be able to hold is not checked for rejection again.
//!
//! # The bounds, which do
//!
//! A round stops when it has made `maxDecisionsPerRound` decisions, and the next follows at once. The searches for
//! victims and for a gang's nodes try a fixed number of candidates; each constant says how many.
//!
//! The fold may refuse a decision and accept a later one, and knows no labels. So a round also stops before any work
//! that could count on a pod's absence, by its ports or its labels, once it has preempted anything.

mod bookings;
mod clock;
mod decision_list;
mod detour;
pub mod explain;
mod fair_share;
mod free_room;
mod gang;
mod heads;
mod holds;
mod job;
mod limits;
mod placement;
mod preemption;
mod quota;
mod rejection;
mod request;
mod reservation;
mod turn_order;
mod unopened;

use muster_model::backlog::Backlog;
use muster_model::{JobId, Time, matching};
use smallvec::SmallVec;

use self::bookings::{Bookings, Savepoint};
use self::decision_list::DecisionList;
use self::detour::SetAside;
use self::gang::{GangPlacer, is_bound_by_neighbours};
use self::job::LoneJob;
use self::limits::{PassAllowance, RoundLimits};
use self::placement::Placer;
use self::preemption::PreemptionRules;
use self::rejection::Rejector;
use self::request::{NextTurn, NotPlaced, PoolPass};
use self::reservation::ReservationCandidates;
use self::turn_order::{OpenTurn, QueuedWork, TurnOrder};
use crate::decision::Decisions;
use crate::gangs::GangView;
use crate::head_tree::HeadSummary;
use crate::indexes::QueueIndex;
use crate::ledger::ResourceLedger;
use crate::resources::ResourceList;
use crate::shapes::IndexedShape;
use crate::view::View;
use crate::waiting::WaitingWork;

/// Placing a job by its labels or its preferences looks at every node. So that rounds stay short, it counts as one more
/// decision for each so many nodes.
const NODES_PER_DECISION: usize = 128;

/// Decides which queued jobs start where, and which runs are preempted for them.
///
/// The view describes the same state afterwards. It learns of the decisions from the fold's changes, like everybody
/// else, since the fold may refuse some of them.
pub fn round<B: Backlog>(view: &mut View, backlog: &B, now: Time) -> Result<Decisions, B::Error> {
    view.refresh();
    let View { waiting, ledger } = view;
    for (queue, subqueues) in &mut waiting.subqueues {
        subqueues.refresh_order(queue, backlog)?;
    }
    let passes = PoolPass::all(&ledger.pools);
    let mut decisions = DecisionList::new(&ledger.config);
    let mut bookings = Bookings::new(ledger, now);
    let mut limits = RoundLimits::default();

    quota::evict_overdue_runs(&mut bookings, &waiting.gangs, &mut decisions);
    let mut turns = TurnOrder::new(waiting, bookings.ledger, now);
    for pass in passes {
        PassScheduler::new(pass, waiting, &mut bookings, &mut limits, &mut decisions).run(&mut turns, backlog)?;
    }
    Rejector::new(&mut bookings, &mut decisions).reject_infeasible(waiting, backlog)?;
    Ok(Decisions { list: decisions.into_vec(), wake_at: bookings.clock.wake_at() })
}

/// Whether no node of the pass has room for any of these lone jobs, and none of them may preempt there.
fn all_find_no_room(
    ledger: &mut ResourceLedger,
    pass: PoolPass,
    rules: &PreemptionRules,
    queue: QueueIndex,
    heads: &HeadSummary,
) -> bool {
    let node_pools = if pass.is_borrowing { ledger.pools[pass.pool].lenders.as_slice() } else { &[pass.pool] };
    SmallVec::<[_; 4]>::from_slice(node_pools).into_iter().all(|pool| {
        !ledger.fleet.has_free_on_a_node(heads.least, pool)
            && rules.has_no_victims_for(ledger, pool, queue, heads.last.priority.0, heads.least)
    })
}

/// Makes one pass over one pool: it hands each turn's work to the part that places it, and commits what was placed.
struct PassScheduler<'pass, 'view> {
    waiting: &'view WaitingWork,
    bookings: &'pass mut Bookings<'view>,
    limits: &'pass mut RoundLimits,
    decisions: &'pass mut DecisionList,
    placer: Placer<'view>,
    allowance: PassAllowance,
}

impl<'pass, 'view> PassScheduler<'pass, 'view> {
    fn new(
        pass: PoolPass,
        waiting: &'view WaitingWork,
        bookings: &'pass mut Bookings<'view>,
        limits: &'pass mut RoundLimits,
        decisions: &'pass mut DecisionList,
    ) -> Self {
        let allowance = PassAllowance::new(bookings.ledger, pass.pool);
        Self { waiting, bookings, limits, decisions, placer: Placer::new(pass, waiting), allowance }
    }

    fn run<B: Backlog>(mut self, turns: &mut TurnOrder<'view>, backlog: &B) -> Result<(), B::Error> {
        let pass = self.placer.pass;
        turns.start_pass(pass.pool, self.bookings.ledger, backlog)?;
        let mut reserving_gang = reservation::reserving_gang(self.bookings.ledger, &self.waiting.gangs, pass);
        let mut candidates = ReservationCandidates::default();

        while self.decisions.has_budget() && !self.allowance.is_used_up() {
            let goes_first = |gang: &mut &GangView| turns.peek().is_none_or(|next| next.priority <= gang.priority());
            if let Some(gang) = reserving_gang.take_if(goes_first) {
                if !self.prepare(gang.queued_jobs(), backlog)? {
                    break;
                }
                turns.end_stretches(self.bookings.ledger);
                self.serve_reservation(gang);
                turns.reorder(self.bookings.ledger);
                continue;
            }
            // Even work that finds no room can end the round after a preemption, or ask for another under a rate limit.
            let has_no_victims = self.decisions.victim_count() == 0;
            let now = self.bookings.clock.now;
            if turns.pass_over_next(self.bookings.ledger, |ledger, queue, heads| {
                has_no_victims
                    && self.limits.rates.wait_for(ledger, queue, 1, now).is_none()
                    && all_find_no_room(ledger, pass, &self.placer.preemptor.rules, queue, heads)
            }) {
                continue;
            }
            let Some((turn, work)) = turns.begin_turn(self.bookings.ledger) else {
                for &gang in candidates.unplaced_gangs() {
                    self.bookings.read_labels(self.waiting.gangs[gang].queued_jobs(), backlog)?;
                }
                candidates.grant_reservation(self.bookings, self.waiting, pass, self.decisions);
                break;
            };

            let may_go_on = match work {
                QueuedWork::Job(job) => self.prepare([(job.entry.job, &**job.shape)].into_iter(), backlog)?,
                QueuedWork::Gang(gang) => self.prepare(gang.queued_jobs(), backlog)?,
            };
            if !may_go_on {
                break;
            }
            let victims_before = self.decisions.victim_count();
            let outcome = match work {
                QueuedWork::Job(job) => self.start_job(job),
                QueuedWork::Gang(gang) => self.start_gang(gang, false, turns.peek()),
            };
            match (outcome, work) {
                (Err(NotPlaced::NoRoom), QueuedWork::Job(job)) => candidates.add_blocked_queue(job.queue),
                (Err(NotPlaced::NoRoom), QueuedWork::Gang(gang)) => candidates.add_unplaced_gang(gang.id()),
                _ => {}
            }

            // Whether a queue's lone jobs lack room matters to a gang's reservation, so that must be known first.
            let is_blocked = outcome == Err(NotPlaced::NoRoom) && matches!(work, QueuedWork::Job(_));
            if is_blocked || outcome.is_err() && self.waiting.gangs.subqueues.is_empty() {
                turns.allow_skipping(&turn);
            }
            if outcome == Err(NotPlaced::NoRoom) {
                self.set_aside_if_labels_mattered(turns, &turn, work, backlog)?;
            }

            let is_decided = matches!(outcome, Ok(()) | Err(NotPlaced::AlreadyDecided));
            turns.end_turn(turn, is_decided, self.bookings.ledger, backlog)?;
            if self.decisions.victim_count() > victims_before {
                // The victims' queues have become cheaper.
                turns.reorder(self.bookings.ledger);
            }
        }
        Ok(())
    }

    /// Reads the labels that placing these jobs takes. If they must wait until the round's preemptions are in the
    /// journal, this ends the round instead and returns false.
    #[inline]
    fn prepare<'shape, B: Backlog>(
        &mut self,
        jobs: impl Iterator<Item = (JobId, &'shape IndexedShape)> + Clone,
        backlog: &B,
    ) -> Result<bool, B::Error> {
        let is_bound = |(_, shape): (_, &IndexedShape)| shape.has_host_ports || matching::has_pod_rules(&shape.spec);
        if self.decisions.victim_count() > 0 && (self.bookings.has_evicted_repelling_run || jobs.clone().any(is_bound))
        {
            self.decisions.spend(usize::MAX);
            return Ok(false);
        }
        self.placer.has_met_neighbours = false;
        self.bookings.read_labels(jobs, backlog)?;
        Ok(true)
    }

    /// Work that found no room keeps the rest of its subqueue waiting, unless that could fare better with other labels.
    fn set_aside_if_labels_mattered<B: Backlog>(
        &mut self,
        turns: &mut TurnOrder,
        turn: &OpenTurn,
        work: QueuedWork,
        backlog: &B,
    ) -> Result<(), B::Error> {
        match work {
            QueuedWork::Job(job) if self.placer.has_met_neighbours => {
                turns.set_aside(turn, SetAside::TriedJob, backlog, |next| {
                    self.bookings.read_labels([(next, &**job.shape)].into_iter(), backlog)?;
                    Ok(self.bookings.ledger.census.are_alike(job.shape, job.entry.job, next))
                })
            }
            QueuedWork::Gang(gang) if is_bound_by_neighbours(self.bookings.ledger, gang) => {
                turns.set_aside(turn, SetAside::TriedGang, backlog, |_| Ok(false))
            }
            _ => Ok(()),
        }
    }

    fn start_job(&mut self, job: LoneJob) -> Result<(), NotPlaced> {
        let savepoint = self.bookings.savepoint();
        job.place(self.bookings, &mut self.placer, self.limits)?;
        self.commit(savepoint, job.queue, &job.shape.charge);
        self.spend_on_search(job.shape);
        Ok(())
    }

    fn start_gang(&mut self, gang: &GangView, has_reservation: bool, next: Option<NextTurn>) -> Result<(), NotPlaced> {
        let savepoint = self.bookings.savepoint();
        let queue = self.bookings.ledger.queues.intern(&gang.state.queue);
        let gang_placer = GangPlacer::new(gang, queue, has_reservation);
        let charge = gang_placer.place(self.bookings, &mut self.placer, self.limits, next)?;
        self.commit(savepoint, queue, &charge);
        self.bookings.mark_gang_decided(gang.id());
        gang.starting_members().for_each(|(_, shape)| self.spend_on_search(shape));
        Ok(())
    }

    #[inline]
    fn spend_on_search(&mut self, shape: &IndexedShape) {
        if shape.selects_pods || shape.has_preferences {
            self.decisions.spend(self.bookings.ledger.fleet.node_count() / NODES_PER_DECISION);
        }
    }

    /// Starts the gang that has the pool's reservation, or else holds its room for the rest of the round. The gang
    /// loses the reservation if room is not what it lacks, or if it will never have any.
    fn serve_reservation(&mut self, gang: &GangView) {
        let pass = self.placer.pass;
        let keeps_reservation = match self.start_gang(gang, true, Some(NextTurn::MOST_URGENT)) {
            Ok(()) => true,
            Err(NotPlaced::NoRoom) => {
                !self.bookings.ledger.config.disable_gang_reservations()
                    && reservation::hold_room(self.bookings, self.waiting, gang, pass)
            }
            Err(NotPlaced::AlreadyDecided | NotPlaced::NotAllowed) => false,
        };
        if !keeps_reservation {
            self.decisions.set_reservation(&self.bookings.ledger.pools[pass.pool], None);
        }
    }

    /// Makes one decision of all that was booked since the savepoint, for work of this queue and this size.
    fn commit(&mut self, savepoint: Savepoint, queue: QueueIndex, charge: &ResourceList) {
        let decision = self.bookings.commit(savepoint);
        let ledger = &*self.bookings.ledger;
        self.limits.rates.spend(ledger, queue, decision.placements().len(), self.bookings.clock.now);
        self.allowance.spend(charge);
        self.placer.preemptor.rules.on_work_started(ledger, queue);
        self.decisions.push(decision);
    }
}

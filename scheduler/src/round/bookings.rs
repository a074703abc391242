//! A round's tentative placements and evictions, which work like a database transaction.
//!
//! Each is booked in the ledger at once, so that whatever the round tries next sees it. A failed attempt is rolled back
//! to a savepoint, and a successful one is committed as a decision. Even committed bookings are undone when the round
//! ends, since only the journal makes a decision real.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use muster_model::backlog::Backlog;
use muster_model::gang::GangId;
use muster_model::job::NodeId;
use muster_model::{JobId, RunId, Time};
use muster_proto::v1::lease;
use smallvec::SmallVec;

use super::clock::RoundClock;
use super::holds::{BackfillJob, LeaseTerms, NodeHolds};
use super::request::Requester;
use crate::decision::{Decision, Placement, Victim};
use crate::fleet::NodeFit;
use crate::gangs::GangViews;
use crate::indexes::{PoolIndex, QueueIndex};
use crate::ledger::ResourceLedger;
use crate::placed_run::PlacedRun;
use crate::routes::PoolRoute;
use crate::shapes::IndexedShape;

/// A point to roll back to, or to commit from: the number of bookings that had been made.
pub type Savepoint = usize;

/// The ledger with a round's bookings in it. Dropping this leaves the ledger as the round found it.
pub struct Bookings<'a> {
    /// Runs must be added and removed only through the methods here, or the change would outlast the round.
    pub ledger: &'a mut ResourceLedger,
    pub clock: RoundClock,
    /// The nodes on which room is held for a gang that has a reservation.
    pub holds: NodeHolds,
    undo_log: Vec<Booking>,
    /// The gangs that this round has started or preempted, and so leaves alone from then on.
    decided_gangs: HashSet<GangId>,
    /// Whether a committed decision has evicted a run that has required anti-affinity.
    pub has_evicted_repelling_run: bool,
}

enum Booking {
    Placed(PlacedJob),
    Evicted { victim: Victim, run: PlacedRun },
}

/// A job that the round has placed.
pub struct PlacedJob {
    pub placement: Placement,
    pub queue: QueueIndex,
    pub shape: Arc<IndexedShape>,
    /// What must be given back to the node's hold if the placement is undone.
    spare_device: Option<u32>,
}

impl<'a> Bookings<'a> {
    pub fn new(ledger: &'a mut ResourceLedger, now: Time) -> Self {
        ledger.fleet.set_time(now);
        let clock = RoundClock::new(now);
        Self {
            ledger,
            clock,
            holds: NodeHolds::default(),
            undo_log: Vec::new(),
            decided_gangs: HashSet::default(),
            has_evicted_repelling_run: false,
        }
    }

    /// Reads whatever labels the placing of these jobs depends on. This must come before any attempt to place them.
    #[inline]
    pub fn read_labels<'shape, B: Backlog>(
        &mut self,
        jobs: impl Iterator<Item = (JobId, &'shape IndexedShape)> + Clone,
        backlog: &B,
    ) -> Result<(), B::Error> {
        self.ledger.census.read_labels(jobs, &self.ledger.fleet, backlog)
    }

    pub fn savepoint(&self) -> Savepoint {
        self.undo_log.len()
    }

    /// Books the job on a node that has room for it, and whose hold, if it has one, admits it. The run counts against
    /// the requester's queue in `pool`.
    pub fn place(&mut self, requester: &Requester, job: JobId, pool: PoolIndex, route: &PoolRoute, fit: NodeFit) {
        let NodeFit { node, device } = fit;
        let shape = &route.shape;
        let LeaseTerms { reason, spare_device } = match self.holds.get_mut(&node) {
            Some(hold) => hold.let_in(shape, self.clock.now),
            None if requester.has_reservation => LeaseTerms { reason: lease::Reason::Reservation, spare_device: None },
            None => LeaseTerms { reason: lease::Reason::FreeRoom, spare_device: None },
        };
        self.ledger.add_run(PlacedRun {
            id: tentative_run_id(job),
            node,
            queue: requester.queue,
            pool,
            node_pool: route.node_pool,
            shape: shape.clone(),
            leased: self.clock.now,
            device,
            gang: requester.gang,
            is_backfill: reason == lease::Reason::PreemptibleBackfill,
            is_tentative: true,
            submitted: 0,
            is_ready: false,
        });
        let place = self.ledger.fleet.node(node).info.as_ref().expect("a chosen node takes jobs").state.place.clone();
        let placement = Placement { job, place, device, reason, shape: shape.is_variant.then(|| shape.spec.clone()) };
        let placed = PlacedJob { placement, queue: requester.queue, shape: shape.clone(), spare_device };
        self.undo_log.push(Booking::Placed(placed));
    }

    /// Books the end of one run.
    pub fn evict(&mut self, node: NodeId, victim: Victim) {
        let run = self.ledger.remove_run(node, victim.run);
        self.undo_log.push(Booking::Evicted { victim, run });
    }

    /// Books the end of a run and, for the same reason, of every other run of its gang.
    pub fn evict_with_gang(&mut self, gangs: &GangViews, node: NodeId, victim: Victim) {
        let Some(gang) = self.ledger.fleet.run(node, victim.run).gang else { return self.evict(node, victim) };
        for member in gangs[gang].running.values() {
            self.evict(member.node, Victim { run: member.id, ..victim });
        }
    }

    /// Makes one decision of the bookings since the savepoint. They stay in the ledger for the rest of the round.
    pub fn commit(&mut self, savepoint: Savepoint) -> Decision {
        let mut placements = SmallVec::<[Placement; 1]>::new();
        let mut victims = Vec::new();
        for booking in &self.undo_log[savepoint..] {
            match booking {
                Booking::Placed(placed) => placements.push(placed.placement.clone()),
                Booking::Evicted { victim, run } => {
                    victims.push(victim.clone());
                    self.decided_gangs.extend(run.gang);
                    self.has_evicted_repelling_run |= run.shape.repels_pods;
                }
            }
        }
        if !victims.is_empty() {
            for placement in placements.iter_mut().filter(|placement| placement.reason == lease::Reason::FreeRoom) {
                placement.reason = lease::Reason::AfterPreemption;
            }
        }
        Decision::Start { placements, victims }
    }

    pub fn roll_back_to(&mut self, savepoint: Savepoint) {
        for booking in self.undo_log.drain(savepoint..).rev() {
            match booking {
                Booking::Placed(PlacedJob { placement, shape, spare_device, .. }) => {
                    self.ledger.remove_run(placement.place.id, tentative_run_id(placement.job));
                    if let Some(device) = spare_device
                        && let Some(hold) = self.holds.get_mut(&placement.place.id)
                    {
                        hold.spare.release(&shape, device);
                    }
                }
                Booking::Evicted { run, .. } => self.ledger.add_run(run),
            }
        }
    }

    /// Undoes the evictions between two savepoints, and no later booking, provided that each run `has_room` as it
    /// returns, that no later placement counted on its absence, and that the result `is_acceptable`. Returns whether it
    /// did. Later savepoints then move up.
    pub fn try_undo_evictions(
        &mut self,
        evictions: Range<Savepoint>,
        has_room: impl Fn(&ResourceLedger, &PlacedRun) -> bool,
        is_acceptable: impl FnOnce(&ResourceLedger) -> bool,
    ) -> bool {
        let runs = self.undo_log[evictions.clone()].iter().filter_map(|booking| match booking {
            Booking::Evicted { run, .. } => Some(run),
            Booking::Placed(_) => None,
        });
        let mut all_have_room = true;
        for run in runs.clone() {
            all_have_room &= has_room(self.ledger, run);
            self.ledger.add_run(run.clone());
        }
        let later = &self.undo_log[evictions.end..];
        if all_have_room && is_acceptable(self.ledger) && keep_neighbour_rules(self.ledger, later) {
            self.undo_log.drain(evictions);
            return true;
        }
        for run in runs {
            self.ledger.remove_run(run.node, run.id);
        }
        false
    }

    /// Whether the jobs that were placed since the savepoint could have been, had all the evictions come first.
    pub fn placements_keep_neighbour_rules(&mut self, savepoint: Savepoint) -> bool {
        keep_neighbour_rules(self.ledger, &self.undo_log[savepoint..])
    }

    pub fn placed_since(&self, savepoint: Savepoint) -> impl Iterator<Item = &PlacedJob> {
        self.undo_log[savepoint..].iter().filter_map(|booking| match booking {
            Booking::Placed(placed) => Some(placed),
            Booking::Evicted { .. } => None,
        })
    }

    pub fn count_evicted_since(&self, savepoint: Savepoint) -> usize {
        self.undo_log[savepoint..].iter().filter(|booking| matches!(booking, Booking::Evicted { .. })).count()
    }

    pub fn mark_gang_decided(&mut self, gang: GangId) {
        self.decided_gangs.insert(gang);
    }

    /// Whether this round has already started or preempted the gang.
    pub fn is_gang_decided(&self, gang: GangId) -> bool {
        self.decided_gangs.contains(&gang)
    }

    /// Describes a job of this shape that would start now, for asking a hold whether it admits the job.
    pub fn backfill_job<'shape>(&self, shape: &'shape IndexedShape) -> BackfillJob<'shape> {
        let now = self.clock.now;
        let preemptible_from = now.plus_seconds(self.ledger.minimum_run_seconds(shape.priority_class));
        BackfillJob { shape, now, preemptible_from }
    }
}

impl Drop for Bookings<'_> {
    fn drop(&mut self) {
        self.roll_back_to(0);
    }
}

/// Takes the placed jobs out of the census, and checks each as it puts them back in their order.
fn keep_neighbour_rules(ledger: &mut ResourceLedger, bookings: &[Booking]) -> bool {
    let placed = bookings.iter().filter_map(|booking| match booking {
        Booking::Placed(placed) => Some(placed),
        Booking::Evicted { .. } => None,
    });
    if !placed.clone().any(|placed| ledger.census.binds(placed.placement.job, &placed.shape)) {
        return true;
    }
    let run_of =
        |placed: &PlacedJob| ledger.fleet.run(placed.placement.place.id, tentative_run_id(placed.placement.job));
    let runs: Vec<PlacedRun> = placed.map(run_of).cloned().collect();
    for run in &runs {
        ledger.census.remove_run(run);
    }
    let mut are_kept = true;
    for run in &runs {
        are_kept =
            are_kept && ledger.neighbour_rules(run.id.job(), &run.shape).is_none_or(|rules| rules.admits(run.node));
        ledger.census.add_run(run);
    }
    are_kept
}

/// Real attempts are numbered from 1, so this is the id of no run in the journal.
fn tentative_run_id(job: JobId) -> RunId {
    job.run(0)
}

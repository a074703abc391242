//! Keeps small jobs from starving a gang.
//!
//! One waiting gang in each pool has a reservation until it starts. Each round works out afresh when and where that
//! gang will fit, and holds those nodes. Other jobs may take the held room only if they will be gone by then, or can be
//! preempted by then, as `holds` describes.

use std::cmp::Reverse;

use muster_model::Time;
use muster_model::gang::GangId;

use super::bookings::Bookings;
use super::decision_list::DecisionList;
use super::fair_share::fair_shares;
use super::gang::forecast_gang;
use super::holds::NodeHold;
use super::request::PoolPass;
use crate::gangs::{GangView, GangViews};
use crate::indexes::QueueIndex;
use crate::ledger::ResourceLedger;
use crate::waiting::WaitingWork;

/// A round gives up granting the reservation when it has found for so many gangs that they will never fit.
const GANGS_TRIED: usize = 4;

/// Returns the gang that has the pool's reservation. Reservations do not extend to nodes that the pool borrows.
pub fn reserving_gang<'a>(ledger: &ResourceLedger, gangs: &'a GangViews, pass: PoolPass) -> Option<&'a GangView> {
    if pass.is_borrowing { None } else { gangs.get(ledger.pools[pass.pool].reservation?) }
}

/// Holds the nodes on which the gang is expected to start, for the rest of the round. Returns whether there are any.
pub fn hold_room(bookings: &mut Bookings, waiting: &WaitingWork, gang: &GangView, pass: PoolPass) -> bool {
    let Some(forecast) = forecast_gang(bookings, waiting, pass, gang) else { return false };
    for (node, spare) in forecast.nodes {
        bookings.holds.insert(node, NodeHold { gang: gang.id(), start: forecast.start, spare });
    }
    true
}

/// The work that has found no room in one pass over a pool.
#[derive(Default)]
pub struct ReservationCandidates {
    unplaced_gangs: Vec<GangId>,
    /// The queues of the lone jobs that found no room, which a reservation would hold up further.
    blocked_queues: Vec<QueueIndex>,
}

impl ReservationCandidates {
    pub fn add_unplaced_gang(&mut self, gang: GangId) {
        self.unplaced_gangs.push(gang);
    }

    pub fn unplaced_gangs(&self) -> &[GangId] {
        &self.unplaced_gangs
    }

    pub fn add_blocked_queue(&mut self, queue: QueueIndex) {
        self.blocked_queues.push(queue);
    }

    /// Gives the reservation to the most urgent, and then the oldest, of the gangs that are entitled to it.
    pub fn grant_reservation(
        self,
        bookings: &mut Bookings,
        waiting: &WaitingWork,
        pass: PoolPass,
        decisions: &mut DecisionList,
    ) {
        if pass.is_borrowing || bookings.ledger.config.disable_gang_reservations() {
            return;
        }
        let mut gangs = self.eligible_gangs(bookings, &waiting.gangs, pass, decisions);
        if gangs.is_empty() {
            return;
        }
        self.retain_entitled(&mut gangs, bookings, waiting, pass);
        gangs.sort_by_cached_key(|gang| (Reverse(gang.priority()), gang.id()));
        for gang in gangs.into_iter().take(GANGS_TRIED) {
            if forecast_gang(bookings, waiting, pass, gang).is_some() {
                decisions.set_reservation(&bookings.ledger.pools[pass.pool], Some(gang.id()));
                return;
            }
        }
    }

    /// A gang may get the reservation if none of it runs, and it has no other pool's. Only a more urgent gang takes the
    /// reservation from one that is holding room with it.
    fn eligible_gangs<'a>(
        &self,
        bookings: &Bookings,
        gangs: &'a GangViews,
        pass: PoolPass,
        decisions: &DecisionList,
    ) -> Vec<&'a GangView> {
        let pools = &bookings.ledger.pools;
        let holds_room = |gang: &&GangView| bookings.holds.values().any(|hold| hold.gang == gang.id());
        let incumbent = reserving_gang(bookings.ledger, gangs, pass).filter(holds_room);
        let has_reservation =
            |id| pools.order.iter().any(|&pool| pools[pool].reservation == Some(id)) || decisions.has_reserved_for(id);
        let is_eligible = |gang: &&GangView| {
            gang.running.is_empty()
                && incumbent.is_none_or(|incumbent| gang.priority() > incumbent.priority())
                && !has_reservation(gang.id())
        };
        self.unplaced_gangs.iter().map(|&id| &gangs[id]).filter(is_eligible).collect()
    }

    /// A queue that has more than its fair share must wait, or its gangs would follow each other for ever. That ends
    /// when a gang has waited for `gangPatienceSeconds`, unless it would hold up the lone jobs of a queue within its
    /// share, which have no reservations to defend them.
    fn retain_entitled(
        &self,
        gangs: &mut Vec<&GangView>,
        bookings: &mut Bookings,
        waiting: &WaitingWork,
        pass: PoolPass,
    ) {
        let shares = fair_shares(bookings, waiting, pass.pool);
        let is_within_share = |queue: QueueIndex| shares.get(&queue).is_none_or(|share| share.is_within(1.0));
        let holds_up_lone_jobs = self.blocked_queues.iter().copied().any(is_within_share);
        let patience_seconds = bookings.ledger.config.gang_patience_seconds().into();
        gangs.retain(|gang| {
            let queue = bookings.ledger.queues.intern(&gang.state.queue);
            let overdue_at =
                if holds_up_lone_jobs { Time::NEVER } else { gang.state.created.plus_deadline(patience_seconds) };
            let is_entitled = overdue_at <= bookings.clock.now || is_within_share(queue);
            if !is_entitled {
                bookings.clock.request_round_at(overdue_at);
            }
            is_entitled
        });
    }
}

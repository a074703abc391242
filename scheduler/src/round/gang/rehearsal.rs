//! Forecasts the start of a gang, also of one that other pods' labels keep off nodes.
//!
//! For most gangs only room counts, and `forecast` is enough. The start of the others is rehearsed: runs are ended on
//! trial in the order of their deadlines, and the gang is placed as a round would place it. That is costly, so the time
//! is found by doubling and then halving the number of endings.

use foldhash::HashSet;
use muster_model::Time;
use muster_model::job::NodeId;
use muster_proto::v1::preemption::Reason;

use super::forecast::{StartForecast, expected_end, forecast};
use super::levels::TopologyLevels;
use super::members::{MemberGroup, group_starting_members, place_all};
use super::topology::TopologyPlacer;
use crate::decision::Victim;
use crate::gangs::GangView;
use crate::ledger::ResourceLedger;
use crate::round::bookings::{Bookings, Savepoint};
use crate::round::placement::{PlacementScope, Placer};
use crate::round::request::{PoolPass, Requester};
use crate::waiting::WaitingWork;

/// Whether other pods could keep a starting member off a node. The members' labels must have been read.
pub fn is_bound_by_neighbours(ledger: &ResourceLedger, gang: &GangView) -> bool {
    gang.starting_members().any(|(entry, shape)| ledger.census.binds(entry.job, shape))
}

/// Forecasts the start of a gang that has the pool's reservation, or would have it. It leaves nothing booked.
pub fn forecast_gang(
    bookings: &mut Bookings,
    waiting: &WaitingWork,
    pass: PoolPass,
    gang: &GangView,
) -> Option<StartForecast> {
    let now = bookings.clock.now;
    let groups = group_starting_members(bookings.ledger, pass, gang);
    let ledger = &*bookings.ledger;
    if !is_bound_by_neighbours(ledger, gang) {
        let levels = TopologyLevels::new(gang, &groups);
        return forecast(&ledger.fleet, &groups, levels.required(), now, expected_end(ledger, pass, gang));
    }
    let endings = list_endings(ledger, pass, gang, now);
    let holds = std::mem::take(&mut bookings.holds);
    let start = bookings.savepoint();
    let found =
        Rehearsal { gang, groups: &groups, placer: Placer::new(pass, waiting), endings, start }.earliest(bookings);
    bookings.roll_back_to(start);
    bookings.holds = holds;
    found
}

struct TrialEnding {
    time: Time,
    node: NodeId,
    victim: Victim,
}

fn list_endings(ledger: &ResourceLedger, pass: PoolPass, gang: &GangView, now: Time) -> Vec<TrialEnding> {
    let end_of = expected_end(ledger, pass, gang);
    let endings = ledger.fleet.runs().filter(|run| run.gang != Some(gang.id())).map(|run| TrialEnding {
        time: end_of(run).max(now),
        node: run.node,
        victim: Victim { run: run.id, for_job: run.id.job(), reason: Reason::Reservation },
    });
    let mut endings: Vec<_> = endings.collect();
    endings.sort_unstable_by_key(|ending| ending.time);
    endings
}

struct Rehearsal<'a> {
    gang: &'a GangView,
    groups: &'a [MemberGroup],
    placer: Placer<'a>,
    /// The earliest first. Between two tries, the bookings since `start` are so many of the first of these.
    endings: Vec<TrialEnding>,
    start: Savepoint,
}

impl Rehearsal<'_> {
    fn earliest(&mut self, bookings: &mut Bookings) -> Option<StartForecast> {
        let mut times: Vec<_> =
            [bookings.clock.now].into_iter().chain(self.endings.iter().map(|end| end.time)).collect();
        times.dedup();
        // The gang does not fit at the times before `low`, as far as they were tried, and fits at `high`.
        let mut low = 0;
        let mut high = 0;
        let mut best = loop {
            match self.try_at(bookings, times[high]) {
                Some(found) => break found,
                None if high + 1 == times.len() => return None,
                None => low = high + 1,
            }
            high = (2 * high + 1).min(times.len() - 1);
        };
        while low < high {
            let middle = low.midpoint(high);
            match self.try_at(bookings, times[middle]) {
                Some(found) => {
                    best = found;
                    high = middle;
                }
                None => low = middle + 1,
            }
        }
        Some(best)
    }

    fn try_at(&mut self, bookings: &mut Bookings, time: Time) -> Option<StartForecast> {
        let ended = self.endings.partition_point(|ending| ending.time <= time);
        bookings.roll_back_to(bookings.savepoint().min(self.start + ended));
        for ending in &self.endings[bookings.savepoint() - self.start..ended] {
            bookings.evict(ending.node, ending.victim.clone());
        }

        let Self { gang, groups, ref mut placer, .. } = *self;
        let savepoint = bookings.savepoint();
        let queue = bookings.ledger.queues.intern(&gang.state.queue);
        let requester = Requester { gang: Some(gang.id()), ..Requester::for_lone_job(queue) };
        let is_placed = if gang.has_topology() {
            TopologyPlacer::new(bookings.ledger, gang, groups).place(bookings, placer, &requester, false).is_some()
        } else {
            place_all(bookings, placer, &requester, groups, PlacementScope { within: None, may_preempt: false })
        };
        let mut seen = HashSet::default();
        let used = bookings.placed_since(savepoint).map(|job| job.placement.place.id).filter(|&node| seen.insert(node));
        let nodes = used.map(|node| (node, bookings.ledger.fleet.node(node).room.clone())).collect();
        bookings.roll_back_to(savepoint);
        is_placed.then_some(StartForecast { start: time, nodes })
    }
}

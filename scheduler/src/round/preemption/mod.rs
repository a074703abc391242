//! Makes room for a job by preempting runs.
//!
//! `rules` says who may preempt whom, and `victims` picks the runs on one node. This file chooses the node: victims
//! come from the lowest priority that frees enough, and the node that loses least wins. Queues with quota have further
//! rights to evict, which are in `round/quota`.

mod rules;
mod victims;

use std::cmp::Reverse;
use std::collections::btree_set;
use std::iter::Rev;

use foldhash::{HashMap, HashSet};
use muster_model::job::NodeId;
use muster_model::{JobId, RunId};
use muster_proto::v1::preemption::Reason;

use self::rules::PreemptionClaim;
pub use self::rules::PreemptionRules;
use self::victims::{VictimPicker, VictimSet};
use super::bookings::Bookings;
use super::request::Requester;
use crate::decision::Victim;
use crate::fleet::NodeFit;
use crate::gangs::GangViews;
use crate::indexes::PoolIndex;
use crate::ledger::ShapeInPool;
use crate::neighbours::NeighbourRules;
use crate::placed_run::RunByAge;
use crate::routes::PoolRoute;
use crate::shares::Cost;
use crate::waiting::WaitingWork;

/// How many nodes that would work are compared, when none of them gets by with a single victim.
const NODES_COMPARED: usize = 16;

/// Preempts runs during one pass over one pool.
pub struct Preemptor<'a> {
    pub rules: PreemptionRules<'a>,
    gangs: &'a GangViews,
    /// The cost of the queue whose lone job last found no victims, for each shape on each pool's nodes. A job whose
    /// queue would cost as much or more has no better right, so the search is not repeated for it.
    failed_preemptions: HashMap<ShapeInPool, Cost>,
}

/// The runs of one preemption group that have had their minimum run time, and that the job may preempt.
struct EligibleRuns<'a> {
    priority: i32,
    queue_cost: Cost,
    youngest: RunByAge,
    youngest_first: Rev<btree_set::Range<'a, RunByAge>>,
}

impl<'a> Preemptor<'a> {
    pub fn new(pool: PoolIndex, waiting: &'a WaitingWork) -> Self {
        let rules = PreemptionRules::new(pool, waiting);
        Self { rules, gangs: &waiting.gangs, failed_preemptions: HashMap::default() }
    }

    /// Books the eviction of as few runs as it can find, and returns the node that then has room for the job. With
    /// `within`, only those nodes are considered.
    pub fn make_room(
        &mut self,
        bookings: &mut Bookings,
        requester: &Requester,
        job: JobId,
        route: &PoolRoute,
        within: Option<&[NodeId]>,
        neighbours: Option<&NeighbourRules>,
    ) -> Option<NodeFit> {
        let claim = self.rules.claim(bookings, requester, route)?;
        let is_lone_job = requester.gang.is_none();
        let key = ShapeInPool { shape: route.shape.key, pool: route.node_pool };
        let has_failed = self.failed_preemptions.get(&key).is_some_and(|&failed_at| failed_at <= claim.cost);
        if is_lone_job && has_failed && !neighbours.is_some_and(NeighbourRules::has_refused) {
            return None;
        }
        let best = best_victims(bookings, self.gangs, &claim, route, within, neighbours);
        let Some(VictimSet { node, victims, .. }) = best else {
            if is_lone_job && !neighbours.is_some_and(NeighbourRules::has_refused) {
                self.failed_preemptions.insert(key, claim.cost);
            }
            return None;
        };
        for victim in victims {
            bookings.evict(node, Victim { run: victim.run, for_job: job, reason: victim.reason });
            let Some(gang) = victim.gang else { continue };
            for member in self.gangs[gang].running.values().filter(|member| member.id != victim.run) {
                bookings.evict(member.node, Victim { run: member.id, for_job: job, reason: Reason::Gang });
            }
        }
        let device = bookings.ledger.fleet.node(node).room.device_for(&route.shape).expect("the victims made room");
        Some(NodeFit { node, device })
    }
}

/// Goes through the priorities from the lowest up, and at each looks at the nodes of the most expendable runs first.
fn best_victims(
    bookings: &Bookings,
    gangs: &GangViews,
    claim: &PreemptionClaim,
    route: &PoolRoute,
    within: Option<&[NodeId]>,
    neighbours: Option<&NeighbourRules>,
) -> Option<VictimSet> {
    let groups = eligible_runs(bookings, claim, route.node_pool);
    let within: Option<HashSet<_>> = within.map(|nodes| nodes.iter().copied().collect());
    let job = bookings.backfill_job(&route.shape);
    let is_usable = |id: NodeId| {
        within.as_ref().is_none_or(|within| within.contains(&id))
            && bookings.ledger.fleet.node(id).schedulable().is_some_and(|info| route.allows(info))
            && bookings.holds.get(&id).is_none_or(|hold| hold.admits(job))
    };
    for level in groups.chunk_by(|group, next| group.priority == next.priority) {
        let picker = VictimPicker { bookings, gangs, claim, neighbours, highest_priority: level[0].priority };
        let mut seen_nodes = HashSet::default();
        let runs = level.iter().flat_map(|group| group.youngest_first.clone());
        let first_on_each_node = runs.filter(|run| seen_nodes.insert(run.node) && is_usable(run.node));
        let mut best: Option<VictimSet> = None;
        for victims in first_on_each_node.filter_map(|run| picker.pick(run.node, run.id)).take(NODES_COMPARED) {
            if victims.run_count == 1 {
                return Some(victims);
            }
            if best.as_ref().is_none_or(|best| victims.loses_less_than(best)) {
                best = Some(victims);
            }
        }
        if best.is_some() {
            return best;
        }
    }
    None
}

/// Returns the groups in the order in which they give way: by priority, then the costliest queue, then the youngest.
/// Also asks for a round at the time when the next run will have had its minimum run time.
fn eligible_runs<'a>(bookings: &'a Bookings, claim: &PreemptionClaim, node_pool: PoolIndex) -> Vec<EligibleRuns<'a>> {
    let ledger = &*bookings.ledger;
    let all_groups = ledger.pools[node_pool].preemptible.iter();
    let mut groups = Vec::new();
    for (group, runs) in all_groups.take_while(|(group, _)| group.priority <= claim.shape.spec.priority) {
        let queue_cost = claim.queue_cost(ledger, group);
        if claim.reason_against(ledger, group, queue_cost).is_none() {
            continue;
        }
        let minimum_seconds = ledger.minimum_run_seconds(group.priority_class);
        let latest_lease = bookings.clock.now.plus_seconds(-i64::from(minimum_seconds));
        let boundary = RunByAge { leased: latest_lease, id: RunId(u128::MAX), node: NodeId(u64::MAX) };
        if let Some(too_young) = runs.range(boundary..).next() {
            bookings.clock.request_round_at(too_young.leased.plus_seconds(minimum_seconds));
        }
        let youngest_first = runs.range(..boundary).rev();
        if let Some(&youngest) = youngest_first.clone().next() {
            groups.push(EligibleRuns { priority: group.priority, queue_cost, youngest, youngest_first });
        }
    }
    groups.sort_by_key(|group| (group.priority, Reverse((group.queue_cost, group.youngest))));
    groups
}

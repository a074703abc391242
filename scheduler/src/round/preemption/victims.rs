//! Picks the runs on one node that give way to a job: as few as can be found, and among equals those of the costliest
//! queue, then the youngest. A gang goes whole, so each of its members counts, on whatever node it runs.

use std::cmp::Reverse;

use muster_model::gang::GangId;
use muster_model::job::NodeId;
use muster_model::{RunId, Time, matching};
use muster_proto::v1::preemption::Reason;
use smallvec::SmallVec;

use super::rules::PreemptionClaim;
use crate::fleet::Room;
use crate::gangs::GangViews;
use crate::neighbours::NeighbourRules;
use crate::placed_run::{PlacedRun, PreemptionGroup};
use crate::resources::{ResourceVector, amount_in};
use crate::round::bookings::Bookings;
use crate::shapes::IndexedShape;
use crate::shares::Cost;

/// Runs whose end would give a job room on one node.
pub struct VictimSet {
    pub node: NodeId,
    /// Each lone run, and one run of each gang.
    pub victims: Vec<PickedVictim>,
    /// The number of runs that would end, with every member of those gangs.
    pub run_count: usize,
    oldest_lease: Time,
}

/// A run on the node, which takes its gang with it if it has one.
pub struct PickedVictim {
    pub run: RunId,
    pub gang: Option<GangId>,
    pub reason: Reason,
}

impl VictimSet {
    fn new(node: NodeId, picked: &[(&VictimCandidate, Reason)]) -> Self {
        let victim = |&(candidate, reason): &(&VictimCandidate, Reason)| PickedVictim {
            run: candidate.youngest.id,
            gang: candidate.youngest.gang,
            reason,
        };
        Self {
            node,
            victims: picked.iter().map(victim).collect(),
            run_count: picked.iter().map(|(candidate, _)| candidate.runs.len()).sum(),
            oldest_lease: picked.iter().map(|(candidate, _)| candidate.youngest.leased).min().unwrap_or(Time::NEVER),
        }
    }

    /// Whether this set wastes less work: it has fewer runs, or as many and its oldest is younger.
    pub fn loses_less_than(&self, other: &Self) -> bool {
        (self.run_count, Reverse(self.oldest_lease)) < (other.run_count, Reverse(other.oldest_lease))
    }
}

/// A lone run on the node, or a gang that has a run there.
struct VictimCandidate<'a> {
    /// The candidate's youngest run on the node.
    youngest: &'a PlacedRun,
    /// All the candidate's runs, on any node.
    runs: SmallVec<[&'a PlacedRun; 1]>,
    /// The group has the highest priority among the runs.
    group: PreemptionGroup,
    /// An index into the list of [`VictimQueue`]s.
    queue: usize,
}

/// A queue that candidates belong to, in one pool, without the runs that have been picked so far.
#[derive(Clone)]
struct VictimQueue {
    /// The group of one of its candidates, which names the queue and the pool.
    group: PreemptionGroup,
    allocated: ResourceVector<i128>,
    cost: Cost,
}

/// Which candidate a greedy pick takes next.
#[derive(Clone, Copy)]
enum PickStrategy {
    MostExpendable,
    /// The candidate that frees most for each run that it ends.
    MostHelpful,
}

impl VictimCandidate<'_> {
    fn runs_on_node(&self) -> impl Iterator<Item = &&PlacedRun> {
        self.runs.iter().filter(|run| run.node == self.youngest.node)
    }

    fn release_from(&self, room: &mut Room) {
        for run in self.runs_on_node() {
            room.release(&run.shape, run.device);
        }
    }

    fn holds_port_of(&self, shape: &IndexedShape) -> bool {
        let wanted = matching::host_ports(&shape.spec);
        let mut held = self.runs_on_node().flat_map(|run| matching::host_ports(&run.shape.spec));
        held.any(|held| wanted.iter().any(|wanted| matching::ports_conflict(wanted, held)))
    }

    /// The most that the candidate frees of any resource that the job lacks, in thousandths of the job's request.
    fn helpfulness(&self, room: &Room, shape: &IndexedShape) -> i128 {
        let lacking = shape.requests.iter().filter(|&&(resource, _)| room.lacks(shape, resource));
        let by_resource = lacking.map(|&(resource, wanted)| {
            let wanted = i128::from(wanted);
            let held = self.runs_on_node().filter_map(|run| amount_in(&run.shape.requests, resource));
            let freed = held.map(i128::from).sum::<i128>().min(wanted);
            (freed * 1000 + wanted - 1) / wanted
        });
        // Any run frees the one pod slot that the job needs.
        let is_in_the_way = room.lacks_pod_slot(shape) || shape.has_host_ports && self.holds_port_of(shape);
        by_resource.chain(is_in_the_way.then_some(1000)).max().unwrap_or(0)
    }

    /// The smallest gives way first: the lowest priority, then the costliest queue, then the youngest.
    fn eviction_order(&self, queues: &[VictimQueue]) -> impl Ord + Copy + use<> {
        (self.group.priority, Reverse((queues[self.queue].cost, self.youngest.leased, self.youngest.id)))
    }
}

/// Picks victims for one job, up to one priority. It books nothing.
pub struct VictimPicker<'a> {
    pub bookings: &'a Bookings<'a>,
    pub gangs: &'a GangViews,
    pub claim: &'a PreemptionClaim<'a>,
    pub neighbours: Option<&'a NeighbourRules>,
    /// No victim has a priority above this.
    pub highest_priority: i32,
}

impl<'a> VictimPicker<'a> {
    /// Returns the victims on the node, if there are enough. `most_expendable` is the node's run that gives way first.
    pub fn pick(&self, node: NodeId, most_expendable: RunId) -> Option<VictimSet> {
        let ledger = &*self.bookings.ledger;
        let room = &ledger.fleet.node(node).room;
        let single = |candidate: &VictimCandidate, queue_cost| {
            let reason = self.claim.reason_against(ledger, &candidate.group, queue_cost)?;
            Some(VictimSet::new(node, &[(candidate, reason)]))
        };

        // Usually the first run is enough, and the others need not be looked at.
        let run = ledger.fleet.run(node, most_expendable);
        let first = VictimCandidate { youngest: run, runs: [run].into(), group: run.preemption_group(), queue: 0 };
        if run.gang.is_none() && self.is_enough_alone(room, &first) {
            return single(&first, self.claim.queue_cost(ledger, &first.group));
        }

        let (mut candidates, queues) = self.candidates_on(node);
        self.spare_company(node, &mut candidates, &queues);
        let mut without_any = room.clone();
        for candidate in &candidates {
            candidate.release_from(&mut without_any);
        }
        if !self.fits(node, &without_any, candidates.iter()) {
            return None;
        }
        let enough_alone =
            candidates.iter().filter(|candidate| candidate.runs.len() == 1 && self.is_enough_alone(room, candidate));
        if let Some(candidate) = enough_alone.min_by_key(|candidate| candidate.eviction_order(&queues)) {
            return single(candidate, queues[candidate.queue].cost);
        }
        [PickStrategy::MostExpendable, PickStrategy::MostHelpful]
            .into_iter()
            .filter_map(|strategy| self.pick_greedily(node, &candidates, queues.clone(), strategy))
            .min_by_key(|victims| victims.run_count)
    }

    /// Whether the job could start on the node, which has this room once these candidates are gone.
    fn fits<'run: 'list, 'list>(
        &self,
        node: NodeId,
        room: &Room,
        gone: impl Iterator<Item = &'list VictimCandidate<'run>>,
    ) -> bool {
        room.fits(self.claim.shape)
            && self.neighbours.is_none_or(|rules| {
                let runs: Vec<_> = gone.flat_map(|candidate| &candidate.runs).copied().collect();
                rules.admits_without(&self.bookings.ledger.census, node, &runs)
            })
    }

    /// If the job could not do without all the candidates that its affinity selects, this spares the one of them that
    /// would give way last.
    fn spare_company(&self, node: NodeId, candidates: &mut Vec<VictimCandidate>, queues: &[VictimQueue]) {
        let Some(rules) = self.neighbours else { return };
        let census = &self.bookings.ledger.census;
        let company = candidates.iter().enumerate();
        let company = company.filter(|(_, candidate)| candidate.runs.iter().any(|run| rules.is_company(census, run)));
        let Some((last, _)) = company.max_by_key(|(_, candidate)| candidate.eviction_order(queues)) else { return };
        let runs: Vec<_> = candidates.iter().flat_map(|candidate| &candidate.runs).copied().collect();
        if !rules.admits_without(census, node, &runs) {
            candidates.remove(last);
        }
    }

    fn is_enough_alone(&self, room: &Room, candidate: &VictimCandidate) -> bool {
        let mut room = room.clone();
        candidate.release_from(&mut room);
        self.fits(candidate.youngest.node, &room, [candidate].into_iter())
    }

    /// A candidate that the job's rules or its own keep apart from the job is as helpful as any can be.
    fn helpfulness(&self, candidate: &VictimCandidate, room: &Room) -> i128 {
        let census = &self.bookings.ledger.census;
        let is_obstacle = |rules: &NeighbourRules| candidate.runs.iter().any(|run| rules.is_obstacle(census, run));
        if self.neighbours.is_some_and(is_obstacle) { 1000 } else { candidate.helpfulness(room, self.claim.shape) }
    }

    /// Returns what the job may preempt on the node as things stand, and the queues that this belongs to.
    fn candidates_on(&self, node: NodeId) -> (Vec<VictimCandidate<'a>>, Vec<VictimQueue>) {
        let Bookings { ledger, clock, .. } = self.bookings;
        let mut on_node: Vec<_> = ledger.fleet.node(node).runs.iter().filter(|run| run.is_preemptible()).collect();
        on_node.sort_unstable_by_key(|run| Reverse((run.leased, run.id)));
        let mut candidates = Vec::new();
        let mut queues = Vec::new();
        let mut seen_gangs = Vec::new();
        for youngest in on_node {
            let runs: SmallVec<_> = match youngest.gang {
                None => [youngest].into(),
                Some(gang) => {
                    let is_spared = self.bookings.is_gang_decided(gang) || self.claim.requester.gang == Some(gang);
                    if is_spared || seen_gangs.contains(&gang) {
                        continue;
                    }
                    seen_gangs.push(gang);
                    self.gangs[gang].running.values().collect()
                }
            };
            let priority = runs.iter().map(|run| run.priority()).max().unwrap_or(i32::MAX);
            let group = PreemptionGroup { priority, ..youngest.preemption_group() };
            let queue = self.find_or_add_queue(&mut queues, group);
            if priority > self.highest_priority
                || self.claim.reason_against(ledger, &group, queues[queue].cost).is_none()
                || !runs.iter().all(|run| run.is_preemptible())
            {
                continue;
            }
            match runs.iter().map(|run| ledger.preemptible_from(run)).max() {
                Some(preemptible_from) if preemptible_from > clock.now => clock.request_round_at(preemptible_from),
                _ => candidates.push(VictimCandidate { youngest, runs, group, queue }),
            }
        }
        (candidates, queues)
    }

    fn find_or_add_queue(&self, queues: &mut Vec<VictimQueue>, group: PreemptionGroup) -> usize {
        let ledger = &*self.bookings.ledger;
        let listed = queues.iter().position(|queue| queue.group.pool == group.pool && queue.group.queue == group.queue);
        listed.unwrap_or_else(|| {
            let allocated = ledger.pools[group.pool].shares.allocation(group.queue);
            queues.push(VictimQueue { group, allocated, cost: self.claim.queue_cost(ledger, &group) });
            queues.len() - 1
        })
    }

    /// Takes one candidate after another until the job fits, and then spares those that turn out not to be needed.
    fn pick_greedily(
        &self,
        node: NodeId,
        candidates: &[VictimCandidate],
        mut queues: Vec<VictimQueue>,
        strategy: PickStrategy,
    ) -> Option<VictimSet> {
        let ledger = &*self.bookings.ledger;
        let mut room = ledger.fleet.node(node).room.clone();
        let mut remaining: Vec<_> = candidates.iter().collect();
        let mut picked = Vec::<(&VictimCandidate, Reason)>::new();
        while !self.fits(node, &room, picked.iter().map(|&(candidate, _)| candidate)) {
            let options = remaining.iter().enumerate().filter_map(|(index, candidate)| {
                let helpfulness = Some(self.helpfulness(candidate, &room)).filter(|&helpfulness| helpfulness > 0)?;
                let reason = self.claim.reason_against(ledger, &candidate.group, queues[candidate.queue].cost)?;
                let merit = match strategy {
                    PickStrategy::MostExpendable => 0,
                    PickStrategy::MostHelpful => helpfulness * 1000 / candidate.runs.len() as i128,
                };
                Some(((Reverse(merit), candidate.eviction_order(&queues)), index, reason))
            });
            let (_, index, reason) = options.min_by_key(|(order, ..)| *order)?;
            let candidate = remaining.swap_remove(index);
            candidate.release_from(&mut room);
            self.subtract_from_queue(candidate, &mut queues[candidate.queue]);
            picked.push((candidate, reason));
        }
        for index in (0..picked.len()).rev() {
            let mut if_spared = room.clone();
            for run in picked[index].0.runs_on_node() {
                if_spared.allocate(&run.shape, run.device);
            }
            let others = picked[..index].iter().chain(&picked[index + 1..]);
            if self.fits(node, &if_spared, others.map(|&(candidate, _)| candidate)) {
                room = if_spared;
                picked.remove(index);
            }
        }
        Some(VictimSet::new(node, &picked))
    }

    fn subtract_from_queue(&self, candidate: &VictimCandidate, queue: &mut VictimQueue) {
        let VictimQueue { group, allocated, cost } = queue;
        for run in candidate.runs.iter().filter(|run| run.pool == group.pool) {
            allocated.add(&run.shape.charge, -1);
        }
        // The job's own queue keeps its cost, and so never looks like one that fair share could take from.
        if !self.claim.is_own_queue(group) {
            let ledger = &*self.bookings.ledger;
            *cost = ledger.pools[group.pool].shares.cost_of(allocated, ledger.queues[group.queue].priority_factor, &[]);
        }
    }
}

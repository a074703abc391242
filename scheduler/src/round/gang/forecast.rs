//! Predicts when and where a job or a gang will fit, if runs end by their deadlines and nothing else starts.
//!
//! The forecast ends the runs one after another on a copy of the nodes' room, until one domain holds every member. A
//! domain is the nodes that agree on the gang's required topology labels, or all nodes if it has none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use muster_model::job::NodeId;
use muster_model::{Time, priority};

use super::levels::domain_path;
use super::members::{MAX_GROUPS, MemberGroup};
use crate::fleet::{FleetView, NodeInfo, NodeView, Room};
use crate::gangs::GangView;
use crate::ledger::ResourceLedger;
use crate::placed_run::PlacedRun;
use crate::round::request::PoolPass;

/// When and where work is expected to start.
pub struct StartForecast {
    pub start: Time,
    /// The nodes that it would take from, in the order in which it would fill them, each with what would be left there.
    pub nodes: Vec<(NodeId, Room)>,
}

/// Returns a function that says when a run will be out of the way of a gang that has the pool's reservation. Runs that
/// the gang could preempt count as ending when they have had their minimum run time.
pub fn expected_end(ledger: &ResourceLedger, pass: PoolPass, gang: &GangView) -> impl Fn(&PlacedRun) -> Time {
    let priority = gang.priority();
    let preempts_by_urgency = !ledger.pools[pass.pool].settings.disable_urgency_scheduling
        && gang.starting_members().all(|(_, shape)| priority::may_preempt(&shape.spec));
    move |run: &PlacedRun| {
        // A run with a negative priority is on a borrowed node, which its lender may always take back.
        let is_outranked = run.priority() < priority && (run.priority() < 0 || preempts_by_urgency);
        let has_backfilled = run.is_backfill && run.priority() <= priority;
        if priority::can_be_preempted(&run.shape.spec) && (is_outranked || has_backfilled) {
            run.deadline().min(ledger.preemptible_from(run))
        } else {
            run.deadline()
        }
    }
}

/// Forecasts the start of these members on nodes that agree on the required labels. Each run ends when `end_of` says,
/// and not before `now`. Returns `None` if they would not fit even then, or have too many groups.
pub fn forecast(
    fleet: &FleetView,
    groups: &[MemberGroup],
    required_labels: &[String],
    now: Time,
    end_of: impl Fn(&PlacedRun) -> Time,
) -> Option<StartForecast> {
    if groups.len() > MAX_GROUPS {
        return None;
    }
    let current_room = |node: &NodeView, info: &NodeInfo| info.state.takes_jobs().then(|| node.room.clone());
    let mut future = FutureFleet::new(fleet, groups, required_labels, current_room);
    let mut endings = Vec::new();
    for (node, future_node) in future.nodes.iter().enumerate() {
        for (run, placed_run) in fleet.node(future_node.id).runs.iter().enumerate() {
            endings.push(Reverse(ExpectedEnd { time: end_of(placed_run).max(now), node, run }));
        }
    }
    let mut endings = BinaryHeap::from(endings);
    let mut start = now;
    let mut changed_domains: Vec<_> = (0..future.domains.len()).collect();
    loop {
        while let Some(&Reverse(ExpectedEnd { time, node, run })) = endings.peek()
            && time <= start
        {
            endings.pop();
            future.end_run(node, &fleet.node(future.nodes[node].id).runs[run]);
            changed_domains.push(future.nodes[node].domain);
        }
        changed_domains.sort_unstable();
        changed_domains.dedup();
        if let Some(nodes) = changed_domains.drain(..).find_map(|domain| future.fit_in(domain)) {
            return Some(StartForecast { start, nodes });
        }
        let Reverse(next) = endings.peek()?;
        start = next.time;
    }
}

/// Whether some domain, if it were empty and took jobs, would have room for each group by itself. If not, the members
/// can never run together.
pub fn might_ever_fit(fleet: &FleetView, groups: &[MemberGroup], required_labels: &[String]) -> bool {
    if groups.len() > MAX_GROUPS {
        return true;
    }
    let empty = FutureFleet::new(fleet, groups, required_labels, |_, info| Some(Room::of_empty_node(&info.capacity)));
    empty.domains.iter().any(|domain| domain.has_room_for_each(groups))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExpectedEnd {
    time: Time,
    /// An index into [`FutureFleet::nodes`].
    node: usize,
    /// An index into that node's runs.
    run: usize,
}

/// The nodes that the members may use, with the room that they will have at some time.
struct FutureFleet<'a> {
    groups: &'a [MemberGroup],
    /// The nodes, domain by domain, in the order in which they are filled.
    nodes: Vec<FutureNode>,
    domains: Vec<FutureDomain>,
}

struct FutureNode {
    id: NodeId,
    room: Room,
    /// A bit for each group that may run here.
    allowed_groups: u64,
    domain: usize,
    /// For how many members the node had room before any run ended.
    initial_room: usize,
}

struct FutureDomain {
    /// Indexes into [`FutureFleet::nodes`].
    nodes: Range<usize>,
    /// For how many members of each group the nodes have room, if no other group takes any.
    room_by_group: Vec<usize>,
}

impl FutureNode {
    fn allows(&self, group: usize) -> bool {
        self.allowed_groups >> group & 1 == 1
    }
}

impl FutureDomain {
    fn has_room_for_each(&self, groups: &[MemberGroup]) -> bool {
        groups.iter().zip(&self.room_by_group).all(|(group, &room)| room >= group.jobs.len())
    }
}

impl<'a> FutureFleet<'a> {
    /// `initial_room` gives a node's room to begin with, or `None` to leave the node out.
    fn new(
        fleet: &FleetView,
        groups: &'a [MemberGroup],
        required_labels: &[String],
        initial_room: impl Fn(&NodeView, &NodeInfo) -> Option<Room>,
    ) -> Self {
        let mut by_path = BTreeMap::<_, Vec<FutureNode>>::new();
        for (node, info) in fleet.listed_nodes() {
            let Some(room) = initial_room(node, info) else { continue };
            let allowed_groups =
                groups.iter().enumerate().map(|(bit, group)| u64::from(group.may_use(info)) << bit).sum();
            let path = domain_path(&info.state, required_labels);
            if allowed_groups != 0 && !path.contains(&"") {
                let id = info.state.place.id;
                let initial_room = groups.iter().map(|group| room.count_fitting(&group.shape)).sum();
                by_path.entry(path).or_default().push(FutureNode { id, room, allowed_groups, domain: 0, initial_room });
            }
        }
        let mut future = Self { groups, nodes: Vec::new(), domains: Vec::new() };
        for (domain, mut nodes) in by_path.into_values().enumerate() {
            // Room that is free now is taken last, so that other jobs can have it.
            nodes.sort_unstable_by_key(|node| (node.initial_room, node.id));
            let indexes = future.nodes.len()..future.nodes.len() + nodes.len();
            future.nodes.extend(nodes.into_iter().map(|node| FutureNode { domain, ..node }));
            future.domains.push(FutureDomain { nodes: indexes.clone(), room_by_group: vec![0; groups.len()] });
            for node in indexes {
                future.count_room(node, 1);
            }
        }
        future
    }

    /// Adds the node's room to its domain's if `sign` is 1, and subtracts it if it is -1.
    fn count_room(&mut self, node: usize, sign: isize) {
        let node = &self.nodes[node];
        for (index, group) in self.groups.iter().enumerate().filter(|&(index, _)| node.allows(index)) {
            let room = &mut self.domains[node.domain].room_by_group[index];
            *room = room.strict_add_signed(sign * node.room.count_fitting(&group.shape) as isize);
        }
    }

    fn end_run(&mut self, node: usize, run: &PlacedRun) {
        self.count_room(node, -1);
        self.nodes[node].room.release(&run.shape, run.device);
        self.count_room(node, 1);
    }

    /// Fits each member on the domain's first node that has room, and returns the used nodes with what they have left.
    fn fit_in(&self, domain: usize) -> Option<Vec<(NodeId, Room)>> {
        let domain = &self.domains[domain];
        if !domain.has_room_for_each(self.groups) {
            return None;
        }
        let nodes = &self.nodes[domain.nodes.clone()];
        let mut room_left = BTreeMap::<NodeId, Room>::new();
        for (index, group) in self.groups.iter().enumerate() {
            let mut unplaced = group.jobs.len();
            for node in nodes.iter().filter(|node| node.allows(index)) {
                while unplaced > 0
                    && let Some(device) = room_left.get(&node.id).unwrap_or(&node.room).device_for(&group.shape)
                {
                    room_left.entry(node.id).or_insert_with(|| node.room.clone()).allocate(&group.shape, device);
                    unplaced -= 1;
                }
            }
            if unplaced > 0 {
                return None;
            }
        }
        Some(nodes.iter().filter_map(|node| room_left.remove_entry(&node.id)).collect())
    }
}

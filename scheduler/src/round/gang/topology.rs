//! Keeps a gang's members close together.
//!
//! The nodes form a tree by their values of the gang's required and then its preferred labels, and each subtree, such
//! as one rack, is a domain. A gang takes the finest domain that holds it, and among those the one with the least room.
//! Inside it, the roomiest parts are filled first, and the rest goes to the tightest part that holds it.

use std::cmp::Reverse;

use muster_model::job::NodeId;

use super::levels::{TopologyLevels, domain_path};
use super::members::{MemberGroup, place_all};
use crate::fleet::NodeView;
use crate::gangs::GangView;
use crate::ledger::ResourceLedger;
use crate::neighbours::NeighbourRules;
use crate::round::bookings::Bookings;
use crate::round::placement::{PlacementScope, Placer};
use crate::round::request::Requester;

/// How many domains are tried. Where the members are alike and preempt nobody, the first works.
const DOMAINS_TRIED: usize = 16;

/// Places the starting members of one gang in one domain.
pub struct TopologyPlacer<'a> {
    gang: &'a GangView,
    groups: &'a [MemberGroup],
    /// The group with the largest members. All room is counted in members of this size.
    largest: &'a MemberGroup,
    levels: TopologyLevels,
    /// What binds the largest members, if that is the same for all of them.
    neighbours: Option<NeighbourRules>,
}

/// A node that some member may use. In a list that is sorted by path, each domain is a contiguous slice.
struct TopologyNode<'a> {
    /// The node's value of each level's label. The value of a label that it does not have is empty.
    path: Vec<&'a str>,
    id: NodeId,
    /// For how many of the largest members the node has room.
    room: usize,
}

impl<'a> TopologyPlacer<'a> {
    pub fn new(ledger: &mut ResourceLedger, gang: &'a GangView, groups: &'a [MemberGroup]) -> Self {
        let largest =
            groups.iter().min_by_key(|group| Reverse(group.shape.primary)).expect("a ready gang has a member");
        let first = largest.jobs[0];
        let neighbours = (ledger.neighbour_rules(first, &largest.shape))
            .filter(|_| largest.jobs.iter().all(|&job| ledger.census.are_alike(&largest.shape, first, job)));
        Self { gang, groups, largest, levels: TopologyLevels::new(gang, groups), neighbours }
    }

    /// Books all the groups in one domain, and returns its nodes. Any domain with free room comes before preemption,
    /// which chooses the domain with the fewest victims.
    pub fn place(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        requester: &Requester,
        may_preempt: bool,
    ) -> Option<Vec<NodeId>> {
        let place_in = |bookings: &mut Bookings, placer: &mut Placer, nodes: &[NodeId], may_preempt| {
            place_all(bookings, placer, requester, self.groups, PlacementScope { within: Some(nodes), may_preempt })
        };
        for nodes in self.domains_to_try(bookings, false, |_| 0) {
            if place_in(bookings, placer, &nodes, false) {
                return Some(nodes);
            }
        }
        if !may_preempt {
            return None;
        }
        let savepoint = bookings.savepoint();
        let mut trials = Vec::new();
        for nodes in self.domains_after_preemption(bookings, placer, requester) {
            if place_in(bookings, placer, &nodes, true) {
                trials.push((bookings.count_evicted_since(savepoint), nodes));
                bookings.roll_back_to(savepoint);
            }
        }
        let (_, nodes) = trials.into_iter().min_by_key(|&(victim_count, _)| victim_count)?;
        place_in(bookings, placer, &nodes, true).then_some(nodes)
    }

    /// Returns the domains to try if every run that the largest members may preempt counts as free room.
    fn domains_after_preemption(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        requester: &Requester,
    ) -> Vec<Vec<NodeId>> {
        for route in &self.largest.routes {
            let Some(claim) = placer.preemptor.rules.claim(bookings, requester, route) else { continue };
            return self.domains_to_try(bookings, true, |node| {
                let mut room = node.room.clone();
                for run in node.runs.iter().filter(|run| claim.may_preempt(bookings.ledger, run)) {
                    room.release(&run.shape, run.device);
                }
                room.count_fitting(&self.largest.shape)
            });
        }
        Vec::new()
    }

    /// Returns the best domains first, each as its nodes in the order in which they are filled. A node's room counts
    /// as at least `assumed_room`.
    fn domains_to_try(
        &self,
        bookings: &Bookings,
        may_preempt: bool,
        assumed_room: impl Fn(&NodeView) -> usize,
    ) -> Vec<Vec<NodeId>> {
        let TopologyLevels { ref labels, required_depth, preferred_depth } = self.levels;
        let nodes = self.usable_nodes(bookings, may_preempt, assumed_room);
        let member_count = self.gang.queued.len();

        // Running members tie the others to their required domain, and to as fine a one as they all share.
        let running_on =
            self.gang.running.values().filter_map(|run| bookings.ledger.fleet.node(run.node).info.as_ref());
        let running_paths: Vec<_> = running_on.map(|info| domain_path(&info.state, labels)).collect();
        let eligible_domains = |depth: usize| {
            let is_eligible = |domain: &&[TopologyNode]| {
                let path = &domain[0].path[..depth];
                !path.contains(&"") && running_paths.iter().all(|running| running[..depth] == *path)
            };
            domains_at(&nodes, depth).filter(is_eligible).collect::<Vec<_>>()
        };

        let mut chosen = Vec::new();
        for depth in (required_depth..=preferred_depth).rev() {
            let mut holding_all = eligible_domains(depth);
            holding_all.retain(|domain| room_in(domain) >= member_count);
            holding_all.sort_by_cached_key(|domain| room_in(domain));
            chosen.extend(holding_all.into_iter().map(|domain| (domain, depth)));
        }
        // A domain with less room may do if not every member has to start, or if the others are smaller than the
        // largest. Then the most room is best.
        let mut holding_some = eligible_domains(required_depth);
        holding_some.retain(|domain| (self.largest.jobs.len()..member_count).contains(&room_in(domain)));
        holding_some.sort_by_cached_key(|domain| Reverse(room_in(domain)));
        chosen.extend(holding_some.into_iter().map(|domain| (domain, required_depth)));

        let in_fill_order = |(domain, depth)| {
            let mut order = Vec::new();
            append_in_fill_order(domain, depth, member_count, &mut order);
            order
        };
        chosen.into_iter().take(DOMAINS_TRIED).map(in_fill_order).collect()
    }

    /// Returns the nodes that take jobs, have every required label and allow some member, sorted by path.
    fn usable_nodes<'fleet>(
        &self,
        bookings: &'fleet Bookings,
        may_preempt: bool,
        assumed_room: impl Fn(&NodeView) -> usize,
    ) -> Vec<TopologyNode<'fleet>> {
        let largest_member = bookings.backfill_job(&self.largest.shape);
        let mut nodes = Vec::new();
        for (node, info) in bookings.ledger.fleet.listed_nodes().filter(|(_, info)| info.state.takes_jobs()) {
            let id = info.state.place.id;
            let path = domain_path(&info.state, &self.levels.labels);
            if !self.groups.iter().any(|group| group.may_use(info)) || path[..self.levels.required_depth].contains(&"")
            {
                continue;
            }
            let mut room = 0;
            if self.largest.may_use(info) {
                let admitted = bookings.holds.get(&id).map_or(usize::MAX, |hold| hold.count_admitted(largest_member));
                room = node.room.count_fitting(&self.largest.shape).max(assumed_room(node)).min(admitted);
                room = self.neighbours.as_ref().map_or(room, |rules| room.min(rules.most_on(id, may_preempt)));
            }
            nodes.push(TopologyNode { path, id, room });
        }
        nodes.sort_unstable_by(|left, right| (&left.path, left.id).cmp(&(&right.path, right.id)));
        nodes
    }
}

/// Splits nodes that are sorted by path into the domains that agree on the first `depth` labels.
fn domains_at<'a, 'b>(nodes: &'a [TopologyNode<'b>], depth: usize) -> impl Iterator<Item = &'a [TopologyNode<'b>]> {
    nodes.chunk_by(move |node, next| node.path[..depth] == next.path[..depth])
}

fn room_in(domain: &[TopologyNode]) -> usize {
    domain.iter().map(|node| node.room).sum()
}

/// Appends the nodes of a domain at this depth, in the order in which so many members should fill them.
fn append_in_fill_order(domain: &[TopologyNode], depth: usize, mut member_count: usize, order: &mut Vec<NodeId>) {
    let mut parts: Vec<_> = match domain {
        [node] => return order.push(node.id),
        _ if depth >= domain[0].path.len() => domain.chunks(1).map(|part| (part[0].room, part)).collect(),
        _ => domains_at(domain, depth + 1).map(|part| (room_in(part), part)).collect(),
    };
    parts.sort_by_key(|&(room, _)| Reverse(room));
    for next in 0..parts.len() {
        if member_count > 0 {
            // If any part holds all the remaining members, the tightest such part goes next.
            let holding_all = parts[next..].iter().enumerate().take_while(|(_, (room, _))| *room >= member_count);
            if let Some((tightest, _)) = holding_all.min_by_key(|(_, (room, _))| *room) {
                parts[next..=next + tightest].rotate_right(1);
            }
        }
        let (room, part) = parts[next];
        append_in_fill_order(part, depth + 1, member_count.min(room), order);
        member_count = member_count.saturating_sub(room);
    }
}

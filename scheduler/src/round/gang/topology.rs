//! Keeps a gang's members close together.
//!
//! The nodes form a tree by their values of the gang's required and then its preferred labels, and each subtree, such
//! as one rack, is a domain. A gang takes the finest domain that holds it, and among those the one with the least room.
//! Inside it, the roomiest parts are filled first, and the rest goes to the tightest part that holds it.

use std::cmp::Reverse;

use muster_model::job::NodeId;

use super::levels::{TopologyLevels, domain_path};
use super::members::{MemberGroup, place_all};
use crate::fleet::{Domain, DomainTree, DomainTreeKey, NodeInfo, NodeView};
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
        // What neighbours allow changes with every pod, so such a tree is of no use to another gang.
        let key = self.neighbours.is_none().then(|| self.tree_key());
        let tree = self.tree_of_free_room(bookings, key.as_ref());
        let only_needed = self.fills_room_exactly(bookings);
        let placed = self.domains_to_try(bookings, &tree).into_iter().find_map(|domain| {
            let nodes = self.fill_order(&tree, domain, only_needed);
            self.place_in(bookings, placer, requester, &nodes, false).then_some(nodes)
        });
        if let Some(key) = key {
            bookings.ledger.fleet.domains.put_back(&key, tree, bookings.holds.keys().copied());
        }
        if placed.is_some() || !may_preempt {
            return placed;
        }

        let tree = self.tree_after_preemption(bookings, placer, requester)?;
        let savepoint = bookings.savepoint();
        let mut trials = Vec::new();
        for domain in self.domains_to_try(bookings, &tree) {
            let nodes = self.fill_order(&tree, domain, false);
            if self.place_in(bookings, placer, requester, &nodes, true) {
                trials.push((bookings.count_evicted_since(savepoint), nodes));
                bookings.roll_back_to(savepoint);
            }
        }
        let (_, nodes) = trials.into_iter().min_by_key(|&(victim_count, _)| victim_count)?;
        self.place_in(bookings, placer, requester, &nodes, true).then_some(nodes)
    }

    fn place_in(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        requester: &Requester,
        nodes: &[NodeId],
        may_preempt: bool,
    ) -> bool {
        place_all(bookings, placer, requester, self.groups, PlacementScope { within: Some(nodes), may_preempt })
    }

    fn fill_order(&self, tree: &DomainTree, domain: Domain, only_needed: bool) -> Vec<NodeId> {
        let mut order = Vec::new();
        tree.append_in_fill_order(domain, self.gang.queued.len(), only_needed, &mut order);
        order
    }

    /// Whether the members will simply take the room that has been counted, node by node, and so need no other nodes.
    fn fills_room_exactly(&self, bookings: &Bookings) -> bool {
        let [MemberGroup { shape, jobs, routes, .. }] = self.groups else { return false };
        jobs.len() == self.gang.queued.len()
            && self.neighbours.is_none()
            && matches!(&routes[..], [only] if !only.is_particular(&bookings.ledger.census))
            && (bookings.holds.is_empty() || !shape.spec.preemptible)
    }

    /// Returns the best domains first.
    fn domains_to_try(&self, bookings: &Bookings, tree: &DomainTree) -> Vec<Domain> {
        let TopologyLevels { ref labels, required_depth, preferred_depth } = self.levels;
        let member_count = self.gang.queued.len();

        // Running members tie the others to their required domain, and to as fine a one as they all share.
        let path_of = |node| Some(domain_path(&bookings.ledger.fleet.node(node).info.as_ref()?.state, labels));
        let running_paths: Vec<_> = self.gang.running.values().filter_map(|run| path_of(run.node)).collect();
        let is_eligible = |&domain: &Domain| {
            let path = || path_of(tree.first_node_of(domain)).unwrap_or_default();
            running_paths.iter().all(|running| running[..domain.depth] == path()[..domain.depth])
        };

        let depths = (required_depth..=preferred_depth).rev();
        let holding_all = depths.flat_map(|depth| tree.with_room(depth, member_count..usize::MAX));
        let mut chosen: Vec<_> = holding_all.filter(is_eligible).take(DOMAINS_TRIED).collect();
        if chosen.len() < DOMAINS_TRIED {
            // A domain with less room may do if not every member has to start, or if the others are smaller than the
            // largest. Then the most room is best.
            let holding_some = tree.with_room(required_depth, self.largest.jobs.len()..member_count);
            let mut holding_some: Vec<_> = holding_some.filter(is_eligible).collect();
            holding_some.sort_by_key(|&domain| Reverse(tree.room_in(domain)));
            chosen.extend(holding_some.into_iter().take(DOMAINS_TRIED - chosen.len()));
        }
        chosen
    }

    fn tree_key(&self) -> DomainTreeKey {
        let routes_of =
            |group: &MemberGroup| group.routes.iter().map(|route| (route.shape.key, route.node_pool)).collect();
        DomainTreeKey {
            labels: self.levels.labels.clone(),
            required_depth: self.levels.required_depth,
            largest_shape: self.largest.shape.key,
            routes: self.groups.iter().map(routes_of).collect(),
        }
    }

    /// Brings the tree that the fleet keeps under this key up to date, or else builds one.
    fn tree_of_free_room(&self, bookings: &mut Bookings, key: Option<&DomainTreeKey>) -> DomainTree {
        let node_count = bookings.ledger.fleet.node_count();
        let Some((mut tree, changed_nodes)) = key.and_then(|key| bookings.ledger.fleet.domains.take(key, node_count))
        else {
            return self.build_tree(bookings, false, |_| 0);
        };
        for id in changed_nodes.into_iter().chain(bookings.holds.keys().copied()) {
            tree.update(id, || {
                let node = bookings.ledger.fleet.node(id);
                node.info.as_ref().map_or(0, |info| self.room_on(bookings, node, info, false, 0))
            });
        }
        tree
    }

    /// Returns the tree in which every run that the largest members may preempt counts as free room.
    fn tree_after_preemption(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        requester: &Requester,
    ) -> Option<DomainTree> {
        for route in &self.largest.routes {
            let Some(claim) = placer.preemptor.rules.claim(bookings, requester, route) else { continue };
            return Some(self.build_tree(bookings, true, |node| {
                let mut room = node.room.clone();
                for run in node.runs.iter().filter(|run| claim.may_preempt(bookings.ledger, run)) {
                    room.release(&run.shape, run.device);
                }
                room.count_fitting(&self.largest.shape)
            }));
        }
        None
    }

    /// Takes the nodes that take jobs, have every required label and allow some member. A node's room counts as at
    /// least `assumed_room`.
    fn build_tree(
        &self,
        bookings: &Bookings,
        may_preempt: bool,
        assumed_room: impl Fn(&NodeView) -> usize,
    ) -> DomainTree {
        let mut nodes = Vec::new();
        for (node, info) in bookings.ledger.fleet.listed_nodes().filter(|(_, info)| info.state.takes_jobs()) {
            let path = domain_path(&info.state, &self.levels.labels);
            if self.groups.iter().any(|group| group.may_use(info)) && !path[..self.levels.required_depth].contains(&"")
            {
                nodes.push((
                    path,
                    info.state.place.id,
                    self.room_on(bookings, node, info, may_preempt, assumed_room(node)),
                ));
            }
        }
        DomainTree::new(nodes, self.levels.labels.len())
    }

    /// Returns for how many of the largest members the node has room.
    fn room_on(
        &self,
        bookings: &Bookings,
        node: &NodeView,
        info: &NodeInfo,
        may_preempt: bool,
        at_least: usize,
    ) -> usize {
        if !self.largest.may_use(info) {
            return 0;
        }
        let id = info.state.place.id;
        let shape = &self.largest.shape;
        let admitted =
            bookings.holds.get(&id).map_or(usize::MAX, |hold| hold.count_admitted(bookings.backfill_job(shape)));
        let room = node.room.count_fitting(shape).max(at_least).min(admitted);
        self.neighbours.as_ref().map_or(room, |rules| room.min(rules.most_on(id, may_preempt)))
    }
}

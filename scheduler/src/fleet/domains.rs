//! How much room there is in each part of a topology, such as a rack, for the members of one kind of gang.
//!
//! The nodes form a tree by their values of some labels, and each subtree is a *domain*. Building that tree looks at
//! every node. So it is kept for the next such gang, which updates only the nodes whose room has changed since.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use muster_model::job::NodeId;

use crate::indexes::PoolIndex;
use crate::shapes::ShapeKey;

/// Each tree that is kept costs a little for each run that starts or ends.
const MAX_TREES_KEPT: usize = 16;

/// A subtree, by how many labels its nodes agree on and by its place among those at that depth.
#[derive(Clone, Copy)]
pub struct Domain {
    pub depth: usize,
    index: usize,
}

/// The nodes that some gang may use, with their room for its largest members.
pub struct DomainTree {
    /// The nodes in the order of their labels' values, so that each domain is a contiguous stretch.
    nodes: Vec<NodeId>,
    position_of: HashMap<NodeId, usize>,
    /// One for each depth from 0, and last one whose domains are single nodes.
    levels: Vec<DomainLevel>,
}

#[derive(Default)]
struct DomainLevel {
    domains: Vec<DomainRoom>,
    /// The room and the index of each domain whose nodes have all labels down to this depth.
    by_room: BTreeSet<(usize, usize)>,
    /// The parent, the room and the index of each domain.
    by_parent: BTreeSet<(usize, Reverse<usize>, usize)>,
}

struct DomainRoom {
    /// The position of its first node.
    first: usize,
    parent: usize,
    room: usize,
}

impl DomainTree {
    /// Each node comes after its value of each of `label_count` labels, which is empty if it lacks one, and before its
    /// room.
    pub fn new(mut nodes: Vec<(Vec<&str>, NodeId, usize)>, label_count: usize) -> Self {
        nodes.sort_unstable();
        let mut levels = Vec::<DomainLevel>::new();
        for depth in 0..=label_count + 1 {
            let mut domains = Vec::new();
            let mut by_room = Vec::new();
            let mut first = 0;
            for members in
                nodes.chunk_by(|(path, ..), (next, ..)| depth <= label_count && path[..depth] == next[..depth])
            {
                let room = members.iter().map(|&(.., room)| room).sum();
                if depth <= label_count && !members[0].0[..depth].contains(&"") {
                    by_room.push((room, domains.len()));
                }
                let parent = levels.last().map_or(0, |above| above.domain_at(first));
                domains.push(DomainRoom { first, parent, room });
                first += members.len();
            }
            let by_parent = (0..).zip(&domains).map(|(index, domain)| (domain.parent, Reverse(domain.room), index));
            levels.push(DomainLevel {
                by_room: by_room.into_iter().collect(),
                by_parent: by_parent.collect(),
                domains,
            });
        }
        let nodes: Vec<_> = nodes.into_iter().map(|(_, id, _)| id).collect();
        Self { position_of: nodes.iter().copied().zip(0..).collect(), nodes, levels }
    }

    /// Does nothing if the node is not in the tree.
    pub fn update(&mut self, node: NodeId, room_now: impl FnOnce() -> usize) {
        let Some(&position) = self.position_of.get(&node) else { return };
        let old = self.levels[self.levels.len() - 1].domains[position].room;
        let new = room_now();
        if new == old {
            return;
        }
        let mut index = position;
        for DomainLevel { domains, by_room, by_parent } in self.levels.iter_mut().rev() {
            let DomainRoom { parent, room, .. } = &mut domains[index];
            let before = *room;
            *room = before + new - old;
            if by_room.remove(&(before, index)) {
                by_room.insert((*room, index));
            }
            by_parent.remove(&(*parent, Reverse(before), index));
            by_parent.insert((*parent, Reverse(*room), index));
            index = *parent;
        }
    }

    /// Returns the domains of this depth whose room is in the range, the tightest first.
    pub fn with_room(&self, depth: usize, room: Range<usize>) -> impl Iterator<Item = Domain> {
        self.levels[depth].by_room.range((room.start, 0)..(room.end, 0)).map(move |&(_, index)| Domain { depth, index })
    }

    pub fn room_in(&self, domain: Domain) -> usize {
        self.levels[domain.depth].domains[domain.index].room
    }

    pub fn first_node_of(&self, domain: Domain) -> NodeId {
        self.nodes[self.levels[domain.depth].domains[domain.index].first]
    }

    /// Appends a domain's nodes in the order in which so many members should fill them: the roomiest parts first, and
    /// the rest into the tightest part that holds it. With `only_needed`, the nodes that would stay empty are left out.
    pub fn append_in_fill_order(&self, domain: Domain, mut members: usize, only_needed: bool, order: &mut Vec<NodeId>) {
        let depth = domain.depth + 1;
        let Some(level) = self.levels.get(depth) else { return order.push(self.nodes[domain.index]) };
        let end = (domain.index + 1, Reverse(usize::MAX), 0);
        let mut tightest_taken = None;
        for &roomiest in level.by_parent.range((domain.index, Reverse(usize::MAX), 0)..end) {
            let (parent, Reverse(room), index) = roomiest;
            if members > 0 && room >= members {
                let holding_all = level.by_parent.range(roomiest..=(parent, Reverse(members), usize::MAX)).next_back();
                let &(_, least_room, _) = holding_all.expect("the roomiest holds them all");
                let tightest = level.by_parent.range(roomiest.max((parent, least_room, 0))..).next();
                let &(.., tightest) = tightest.expect("a part has that room");
                self.append_in_fill_order(Domain { depth, index: tightest }, members, only_needed, order);
                tightest_taken = Some(tightest);
                members = 0;
            }
            if only_needed && members == 0 {
                return;
            }
            if tightest_taken != Some(index) {
                self.append_in_fill_order(Domain { depth, index }, members.min(room), only_needed, order);
                members = members.saturating_sub(room);
            }
        }
    }
}

impl DomainLevel {
    /// Returns the index of the domain that has the node at this position.
    fn domain_at(&self, position: usize) -> usize {
        self.domains.partition_point(|domain| domain.first <= position) - 1
    }
}

/// All that a tree depends on, apart from the nodes themselves.
#[derive(Clone, PartialEq)]
pub struct DomainTreeKey {
    pub labels: Vec<String>,
    pub required_depth: usize,
    pub largest_shape: ShapeKey,
    /// For each group of members, the shape and the pool of each of its routes.
    pub routes: Vec<Vec<(ShapeKey, PoolIndex)>>,
}

/// The trees of the latest kinds of gang. It must be dropped when a node joins, leaves or changes.
#[derive(Default)]
pub struct DomainCache(Vec<KeptTree>);

struct KeptTree {
    key: DomainTreeKey,
    /// This is `None` while a gang is being placed with it.
    tree: Option<DomainTree>,
    changed_nodes: Vec<NodeId>,
    /// With more changes than this, building the tree again is no more work.
    max_changes: usize,
}

impl DomainCache {
    #[inline]
    pub fn on_room_changed(&mut self, node: NodeId) {
        self.0.retain_mut(|kept| {
            kept.changed_nodes.push(node);
            kept.changed_nodes.len() <= kept.max_changes
        });
    }

    /// Hands out the tree if one is kept, with the nodes whose room may have changed since it was last handed out.
    /// From now on it notes such nodes in either case. `node_count` is the size of the fleet.
    pub fn take(&mut self, key: &DomainTreeKey, node_count: usize) -> Option<(DomainTree, Vec<NodeId>)> {
        if let Some(kept) = self.0.iter_mut().find(|kept| kept.key == *key) {
            let changed_nodes = std::mem::take(&mut kept.changed_nodes);
            return Some((kept.tree.take()?, changed_nodes));
        }
        if self.0.len() == MAX_TREES_KEPT {
            self.0.remove(0);
        }
        let max_changes = 4 * node_count + 64;
        self.0.push(KeptTree { key: key.clone(), tree: None, changed_nodes: Vec::new(), max_changes });
        None
    }

    /// Keeps a tree after [`Self::take`]. Its room on `doubtful_nodes` holds only for the present gang.
    pub fn put_back(&mut self, key: &DomainTreeKey, tree: DomainTree, doubtful_nodes: impl Iterator<Item = NodeId>) {
        if let Some(kept) = self.0.iter_mut().find(|kept| kept.key == *key) {
            kept.tree = Some(tree);
            kept.changed_nodes.extend(doubtful_nodes);
        }
    }
}

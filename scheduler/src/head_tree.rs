//! Keeps the first jobs of a queue's subqueues in order from round to round, and sums up any stretch of them.
//!
//! With that a round can tell that none of a thousand shapes fits, without looking at each. The tree is a treap: it is
//! ordered by key, and kept balanced by giving each entry a weight that looks random.

use std::cmp::{Ordering, Reverse};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use muster_model::change::QueueEntry;
use muster_model::job::ShapeId;

use crate::resources::{self, PrimaryAmounts, ResourceList};
use crate::shapes::IndexedShape;

/// The place of a subqueue's next work in its queue. The smallest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeadKey {
    pub priority: Reverse<i32>,
    pub entry: QueueEntry,
}

/// What holds for some consecutive heads.
#[derive(Clone)]
pub struct HeadSummary {
    pub last: HeadKey,
    /// The least of each resource that any of them asks for.
    pub least: PrimaryAmounts,
    /// The most of each resource that any of them would count against the queue.
    pub greatest_charge: ResourceList,
}

impl HeadSummary {
    fn of(key: HeadKey, shape: &IndexedShape) -> Self {
        Self { last: key, least: shape.primary, greatest_charge: shape.charge.clone() }
    }

    fn add(&mut self, other: &Self) {
        self.last = self.last.max(other.last);
        self.least = std::array::from_fn(|resource| self.least[resource].min(other.least[resource]));
        resources::raise(&mut self.greatest_charge, &other.greatest_charge);
    }
}

#[derive(Default)]
pub struct HeadTree(Subtree);

type Subtree = Option<Box<TreeNode>>;

struct TreeNode {
    key: HeadKey,
    shape: Arc<IndexedShape>,
    /// No descendant weighs more.
    weight: u64,
    earlier: Subtree,
    later: Subtree,
    /// This covers the node and its descendants.
    summary: HeadSummary,
}

/// How far a walk has come.
#[derive(Default)]
pub struct HeadWalk {
    /// The heads that it has passed, if any.
    pub passed: Option<HeadSummary>,
    /// The head at which it stopped, if any.
    pub next: Option<(HeadKey, ShapeId)>,
}

impl HeadTree {
    pub fn insert(&mut self, key: HeadKey, shape: Arc<IndexedShape>) {
        let weight = FixedState::default().hash_one(shape.id);
        let summary = HeadSummary::of(key, &shape);
        let node = Box::new(TreeNode { key, shape, weight, earlier: None, later: None, summary });
        let (earlier, later) = split(self.0.take(), key);
        self.0 = join(join(earlier, Some(node)), later);
    }

    pub fn remove(&mut self, key: HeadKey) {
        self.0 = without(self.0.take(), key);
    }

    /// Goes through the heads that follow `after` for as long as `may_pass` accepts them. That is asked about whole
    /// stretches too, and must accept one only if it would accept each of its heads.
    pub fn walk(&self, after: Option<HeadKey>, mut may_pass: impl FnMut(&HeadSummary) -> bool) -> HeadWalk {
        let mut walk = HeadWalk::default();
        walk.visit(&self.0, after, &mut may_pass);
        walk
    }
}

impl HeadWalk {
    fn visit(&mut self, tree: &Subtree, after: Option<HeadKey>, may_pass: &mut impl FnMut(&HeadSummary) -> bool) {
        let Some(node) = tree else { return };
        if after.is_some_and(|after| node.key <= after) {
            return self.visit(&node.later, after, may_pass);
        }
        if after.is_none() && may_pass(&node.summary) {
            return self.pass(&node.summary);
        }
        self.visit(&node.earlier, after, may_pass);
        if self.next.is_some() {
            return;
        }
        let own = HeadSummary::of(node.key, &node.shape);
        if may_pass(&own) {
            self.pass(&own);
            self.visit(&node.later, None, may_pass);
        } else {
            self.next = Some((node.key, node.shape.id));
        }
    }

    fn pass(&mut self, heads: &HeadSummary) {
        self.passed.get_or_insert_with(|| heads.clone()).add(heads);
    }
}

/// Works out a node's summary again, after its children have changed.
fn summed(mut node: Box<TreeNode>) -> Subtree {
    node.summary = HeadSummary::of(node.key, &node.shape);
    for child in [&node.earlier, &node.later].into_iter().flatten() {
        node.summary.add(&child.summary);
    }
    Some(node)
}

/// Returns the heads before the key, and the others.
fn split(tree: Subtree, key: HeadKey) -> (Subtree, Subtree) {
    let Some(mut node) = tree else { return (None, None) };
    if node.key < key {
        let later;
        (node.later, later) = split(node.later.take(), key);
        (summed(node), later)
    } else {
        let earlier;
        (earlier, node.earlier) = split(node.earlier.take(), key);
        (earlier, summed(node))
    }
}

fn join(earlier: Subtree, later: Subtree) -> Subtree {
    match (earlier, later) {
        (Some(mut top), Some(later)) if top.weight >= later.weight => {
            top.later = join(top.later.take(), Some(later));
            summed(top)
        }
        (Some(earlier), Some(mut top)) => {
            top.earlier = join(Some(earlier), top.earlier.take());
            summed(top)
        }
        (earlier, later) => earlier.or(later),
    }
}

fn without(tree: Subtree, key: HeadKey) -> Subtree {
    let mut node = tree?;
    match key.cmp(&node.key) {
        Ordering::Less => node.earlier = without(node.earlier.take(), key),
        Ordering::Greater => node.later = without(node.later.take(), key),
        Ordering::Equal => return join(node.earlier, node.later),
    }
    summed(node)
}

//! The subqueues of a queue with many shapes that a round has not looked at yet.
//!
//! A round opens such subqueues one at a time, as their turns come. Where a stretch of them can be seen to find no
//! room, it passes over the stretch in one step.
//!
//! Work that finds no room still matters, since its queue's turn comes only when its cost does, and until then it keeps
//! the work behind it waiting. So a stretch takes a turn too, at the cost of its dearest shape. If another queue starts
//! something before that turn, the stretch is given up as far as its single turns would not have come yet.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use crate::head_tree::{HeadKey, HeadSummary, HeadTree};
use crate::queue_backlog::QueueBacklog;
use crate::subqueues::SubqueueCache;

pub struct UnopenedSubqueues<'a> {
    backlog: &'a QueueBacklog,
    tree: &'a HeadTree,
    /// The current pass has opened or passed over all heads up to this one.
    after: Option<HeadKey>,
    /// The tree has these heads, but the round has opened their subqueues and may have gone on in them.
    opened: BTreeSet<HeadKey>,
    /// Whether the pass may pass over stretches.
    pub may_skip: bool,
}

impl<'a> UnopenedSubqueues<'a> {
    pub fn new(backlog: &'a QueueBacklog, tree: &'a HeadTree) -> Self {
        Self { backlog, tree, after: None, opened: BTreeSet::new(), may_skip: false }
    }

    pub fn start_pass(&mut self) {
        self.after = None;
        self.may_skip = false;
    }

    /// Returns the next subqueue, if it comes before `bound`.
    pub fn peek(&mut self, bound: Option<HeadKey>) -> Option<(HeadKey, &'a SubqueueCache)> {
        loop {
            let (key, shape) = self.tree.walk(self.after, |_| false).next?;
            if !self.opened.contains(&key) {
                return bound.is_none_or(|bound| key < bound).then(|| (key, self.backlog.subqueue(shape)));
            }
            self.after = Some(key);
        }
    }

    /// Notes that the round takes over the subqueue which [`Self::peek`] has given.
    pub fn open(&mut self, key: HeadKey) {
        self.opened.insert(key);
        self.after = Some(key);
    }

    /// Sums up the next heads before `bound`, as far as they have the priority of `first` and `may_pass` accepts them.
    pub fn stretch(
        &self,
        first: HeadKey,
        bound: Option<HeadKey>,
        mut may_pass: impl FnMut(&HeadSummary) -> bool,
    ) -> Option<HeadSummary> {
        let next_opened = self.opened.range((Excluded(first), Unbounded)).next().copied();
        let bound = bound.into_iter().chain(next_opened).min();
        let is_within = |last: HeadKey| last.priority == first.priority && bound.is_none_or(|bound| last < bound);
        self.tree.walk(self.after, |heads| is_within(heads.last) && may_pass(heads)).passed
    }

    /// Passes over the next heads up to `last`, as far as `may_pass` accepts them.
    pub fn pass_over(&mut self, last: HeadKey, mut may_pass: impl FnMut(&HeadSummary) -> bool) {
        let walk = self.tree.walk(self.after, |heads| heads.last <= last && may_pass(heads));
        self.after = walk.passed.map(|heads| heads.last).or(self.after);
    }

    pub fn pass_over_all(&mut self, last: HeadKey) {
        self.after = Some(last);
    }
}

//! Decides whose turn it is.
//!
//! [`QueueHeads`] chooses each queue's next work, a job or a gang. The next queue is the one whose next work has the
//! highest class priority, then the one whose cost would be lowest with that work, then the first by name. A queue's
//! cost is its share of the pool times its priority factor.
//!
//! A queue with quota costs nothing, and is ordered by the age of its work instead. Work that would borrow quota comes
//! after all work that would not. With fair sharing, a tree of cohorts (groups of queues that lend each other quota)
//! competes as one queue, and its turn goes at each level to the member with the lowest share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, btree_set};
use std::iter::Peekable;

use muster_model::backlog::Backlog;
use muster_model::change::QueueEntry;
use muster_model::{JobId, Position, Time};

use super::detour::{Detour, SetAside};
use super::heads::{QueueHeads, SubqueueHead};
use super::job::LoneJob;
use super::quota::{assign_flavors, assign_gang_flavors};
use super::request::NextTurn;
use super::unopened::UnopenedSubqueues;
use crate::gangs::{GangSubqueue, GangView, GangViews, QueuedGang};
use crate::head_tree::{HeadKey, HeadSummary};
use crate::indexes::{PoolIndex, QueueIndex, UserIndex};
use crate::ledger::ResourceLedger;
use crate::quotas::{OwnerIndex, QuotaDemand, QuotaTree};
use crate::shares::Cost;
use crate::subqueues::SubqueueCache;
use crate::waiting::WaitingWork;

/// The queues that have work, in the order of their turns. It lasts for a round, and remembers what has started.
pub struct TurnOrder<'a> {
    gangs: &'a GangViews,
    now: Time,
    /// The pool of the current pass, in which costs are measured.
    pool: PoolIndex,
    /// The queues are in order of name, so that a lower index wins a tie.
    queues: Vec<CompetingQueue<'a>>,
    turns: TurnHeap,
    /// With fair sharing, for each cohort: the best key of each of its members.
    turns_in_cohort: Vec<TurnHeap>,
    /// The turns of the queues that are passing over a stretch of subqueues. These queues are not in `turns`.
    stretches: BinaryHeap<Reverse<StretchTurn>>,
    /// The keys of all turns since the first of those stretches began.
    keys_since_stretch: Vec<TurnKey>,
}

/// The one turn of some subqueues that all find no room. `unopened.rs` explains it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StretchTurn {
    key: TurnKey,
    last: HeadKey,
    /// The stretch began with the turn at this index in `keys_since_stretch`.
    began: usize,
}

/// The work that a turn is about.
#[derive(Clone, Copy)]
pub enum QueuedWork<'a> {
    Job(LoneJob<'a>),
    Gang(&'a GangView),
}

/// A turn that has begun. Its queue is out of the order until this is given back to [`TurnOrder::end_turn`].
pub struct OpenTurn {
    queue: usize,
    cursor: usize,
    job: JobId,
}

/// The smallest key is on top.
type TurnHeap = BinaryHeap<Reverse<TurnKey>>;

/// A queue's place in the order. The smallest goes first, and the fields are compared from top to bottom.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TurnKey {
    /// The share for fair sharing within a cohort, or 0.
    cohort_share: u128,
    borrows_quota: bool,
    priority: Reverse<i32>,
    cost: Cost,
    /// The position of the work's submission in a queue with quota, or 0.
    submitted: Position,
    /// An index into [`TurnOrder::queues`].
    queue: usize,
}

/// A queue that has work and may start it.
struct CompetingQueue<'a> {
    name: &'a str,
    index: QueueIndex,
    quota_owner: Option<OwnerIndex>,
    /// With fair sharing: the cohorts above the queue, from the bottom up.
    cohorts: Vec<OwnerIndex>,
    /// With fair sharing: what the queue's next work would take of its quota.
    quota_demand: QuotaDemand,
    cursors: Vec<SubqueueCursor<'a>>,
    /// By the index of its cursor, each subqueue in which work has been set aside.
    detours: BTreeMap<usize, Detour<SubqueueCursor<'a>>>,
    heads: QueueHeads,
    /// The subqueues of lone jobs that have no cursor yet. This is `None` if all of them got one at the start.
    unopened: Option<Box<UnopenedSubqueues<'a>>>,
}

/// A subqueue of equal jobs or equal gangs, and how far the round has come in it.
#[derive(Clone)]
enum SubqueueCursor<'a> {
    Jobs { subqueue: &'a SubqueueCache, started: usize },
    Gangs { subqueue: &'a GangSubqueue, remaining: Peekable<btree_set::Iter<'a, QueuedGang>> },
}

impl<'a> TurnOrder<'a> {
    pub fn new(waiting: &'a WaitingWork, ledger: &mut ResourceLedger, now: Time) -> Self {
        let mut names: Vec<_> = waiting.subqueues.keys().chain(waiting.gangs.subqueues.keys()).collect();
        names.sort();
        names.dedup();
        // The entries are large, so the list must not be moved as it grows.
        let mut queues = Vec::with_capacity(names.len());
        queues.extend(names.into_iter().filter_map(|name| CompetingQueue::new(name, waiting, ledger)));
        let cohort_count = queues.iter().flat_map(|queue| &queue.cohorts).max().map_or(0, |last| last + 1);
        let turns_in_cohort = vec![TurnHeap::new(); cohort_count];
        let turns = TurnHeap::with_capacity(queues.len());
        Self {
            gangs: &waiting.gangs,
            now,
            pool: 0,
            queues,
            turns,
            turns_in_cohort,
            stretches: BinaryHeap::new(),
            keys_since_stretch: Vec::new(),
        }
    }

    /// Brings back the subqueues that earlier passes have passed over, and orders the queues for this pool.
    pub fn start_pass<B: Backlog>(
        &mut self,
        pool: PoolIndex,
        ledger: &mut ResourceLedger,
        backlog: &B,
    ) -> Result<(), B::Error> {
        self.pool = pool;
        self.stretches.clear();
        self.keys_since_stretch.clear();
        for queue in &mut self.queues {
            queue.heads.clear();
            if let Some(unopened) = &mut queue.unopened {
                unopened.start_pass();
            }
            for (&cursor, detour) in &mut queue.detours {
                queue.cursors[cursor] = detour.restart();
            }
            for cursor in 0..queue.cursors.len() {
                queue.push_head(cursor, backlog)?;
            }
        }
        self.reorder(ledger);
        Ok(())
    }

    /// Works out every queue's place again.
    pub fn reorder(&mut self, ledger: &mut ResourceLedger) {
        self.turns.clear();
        self.turns_in_cohort.iter_mut().for_each(TurnHeap::clear);
        let mut top_level = Vec::new();
        let mut cohorts_deepest_first = BTreeSet::new();
        for queue in 0..self.queues.len() {
            let CompetingQueue { heads, index, .. } = &mut self.queues[queue];
            heads.refresh_shares(&ledger.pools[self.pool].shares, *index);
            let Some(key) = self.key_of(queue, ledger) else { continue };
            let cohorts = &self.queues[queue].cohorts;
            match cohorts.first() {
                Some(&cohort) => self.turns_in_cohort[cohort].push(Reverse(key)),
                None => top_level.push(Reverse(key)),
            }
            for &cohort in cohorts {
                cohorts_deepest_first.insert((Reverse(ledger.quotas.tree.owners[cohort].depth), cohort));
            }
        }
        self.turns.extend(top_level);
        for (_, cohort) in cohorts_deepest_first {
            self.promote_best_member(cohort, &ledger.quotas.tree);
        }
    }

    /// Describes the turn that is next. During a turn, that is another queue's.
    pub fn peek(&self) -> Option<NextTurn> {
        let of_stretch = self.stretches.peek().map(|Reverse(stretch)| stretch.key);
        let key = self.turns.peek().map(|&Reverse(key)| key).into_iter().chain(of_stretch).min()?;
        Some(NextTurn { priority: key.priority.0, cost: key.cost })
    }

    /// Takes the next turn if that is only about subqueues which cannot start, and returns whether it did.
    /// `finds_no_room` is asked about heads of one priority in one queue.
    #[inline]
    pub fn pass_over_next(
        &mut self,
        ledger: &mut ResourceLedger,
        mut finds_no_room: impl FnMut(&mut ResourceLedger, QueueIndex, &HeadSummary) -> bool,
    ) -> bool {
        let next = self.turns.peek().map(|&Reverse(key)| key);
        if self.stretches.peek().is_some_and(|Reverse(stretch)| next.is_none_or(|next| stretch.key < next)) {
            let Reverse(StretchTurn { key, last, .. }) = self.stretches.pop().expect("it was just looked at");
            self.keys_since_stretch.push(key);
            self.queues[key.queue].unopened.as_mut().expect("it has a stretch").pass_over_all(last);
            self.return_to_order(key.queue, ledger);
            return true;
        }
        let Some(key) = next else { return false };
        let queue = &mut self.queues[key.queue];
        let Some(unopened) = queue.unopened.as_mut().filter(|unopened| unopened.may_skip) else { return false };
        let bound = queue.heads.peek().map(|head| head.key);
        let Some((first, _)) = unopened.peek(bound) else { return false };
        let Some(stretch) = unopened.stretch(first, bound, |heads| finds_no_room(ledger, queue.index, heads)) else {
            return false;
        };
        self.turns.pop();
        let cost = ledger.turn_cost(self.pool, queue.index, &stretch.greatest_charge, self.now);
        let began = self.keys_since_stretch.len();
        self.keys_since_stretch.push(key);
        self.stretches.push(Reverse(StretchTurn { key: TurnKey { cost, ..key }, last: stretch.last, began }));
        true
    }

    /// Puts the queues that are passing over a stretch back in the order, each at the first head whose turn has not
    /// come yet. This must precede whatever may start or preempt anything.
    #[inline]
    pub fn end_stretches(&mut self, ledger: &mut ResourceLedger) {
        let mut highest_keys = std::mem::take(&mut self.keys_since_stretch);
        for index in (1..highest_keys.len()).rev() {
            highest_keys[index - 1] = highest_keys[index - 1].max(highest_keys[index]);
        }
        while let Some(Reverse(StretchTurn { key, last, began })) = self.stretches.pop() {
            let queue = &mut self.queues[key.queue];
            queue.unopened.as_mut().expect("it has a stretch").pass_over(last, |heads| {
                let cost = ledger.turn_cost(self.pool, queue.index, &heads.greatest_charge, self.now);
                TurnKey { cost, ..key } <= highest_keys[began]
            });
            self.return_to_order(key.queue, ledger);
        }
    }

    /// Returns `None` when all work has been started or passed over. Call [`Self::pass_over_next`] first.
    pub fn begin_turn(&mut self, ledger: &mut ResourceLedger) -> Option<(OpenTurn, QueuedWork<'a>)> {
        let Reverse(key) = self.turns.pop()?;
        if !self.keys_since_stretch.is_empty() {
            self.keys_since_stretch.push(key);
            self.end_stretches(ledger);
        }
        let queue = &mut self.queues[key.queue];
        queue.open_next();
        for &cohort in &queue.cohorts {
            self.turns_in_cohort[cohort].pop();
        }
        let head = queue.heads.pop().expect("a queue in the order has work");
        let work = match &mut queue.cursors[head.cursor] {
            SubqueueCursor::Jobs { subqueue, .. } => {
                QueuedWork::Job(LoneJob { queue: queue.index, entry: head.key.entry, shape: &subqueue.shape })
            }
            SubqueueCursor::Gangs { remaining, .. } => {
                QueuedWork::Gang(&self.gangs[remaining.peek().expect("a subqueue with a head has a gang").id])
            }
        };
        Some((OpenTurn { queue: key.queue, cursor: head.cursor, job: head.key.entry.job }, work))
    }

    /// Lets the turn's subqueue go on in this pass, past the turn's work and the jobs right behind that are like it.
    pub fn set_aside<B: Backlog>(
        &mut self,
        turn: &OpenTurn,
        mut work: SetAside,
        backlog: &B,
        mut is_alike: impl FnMut(JobId) -> Result<bool, B::Error>,
    ) -> Result<(), B::Error> {
        let queue = &mut self.queues[turn.queue];
        let cursor = &mut queue.cursors[turn.cursor];
        let detour = queue.detours.entry(turn.cursor).or_insert_with(|| Detour::new(cursor.clone()));
        while detour.spend(work) {
            cursor.advance();
            match cursor.head(queue.name, backlog)? {
                (_, Some(next)) if is_alike(next.job)? => work = SetAside::LikeJob,
                _ => return queue.push_head(turn.cursor, backlog),
            }
        }
        Ok(())
    }

    /// Lets the turn's queue pass over stretches of subqueues for the rest of the pass.
    pub fn allow_skipping(&mut self, turn: &OpenTurn) {
        if let Some(unopened) = &mut self.queues[turn.queue].unopened {
            unopened.may_skip = true;
        }
    }

    /// Puts the turn's queue back in the order. If the turn's work was decided, its subqueue moves on to the next.
    /// Otherwise the subqueue is out until the next pass, and under strict FIFO its whole queue is.
    pub fn end_turn<B: Backlog>(
        &mut self,
        turn: OpenTurn,
        is_decided: bool,
        ledger: &mut ResourceLedger,
        backlog: &B,
    ) -> Result<(), B::Error> {
        let queue = &mut self.queues[turn.queue];
        if is_decided {
            if let Some(detour) = queue.detours.get_mut(&turn.cursor) {
                detour.decided.insert(turn.job);
            }
            queue.heads.note_turn(turn.cursor, &ledger.pools[self.pool].shares, queue.index);
            queue.cursors[turn.cursor].advance();
            queue.push_head(turn.cursor, backlog)?;
        } else if queue.quota_owner.is_some_and(|owner| ledger.quotas.tree.owners[owner].terms.is_strict_fifo) {
            queue.heads.clear();
        }
        self.return_to_order(turn.queue, ledger);
        Ok(())
    }

    #[inline]
    fn return_to_order(&mut self, position: usize, ledger: &mut ResourceLedger) {
        if let Some(key) = self.key_of(position, ledger) {
            self.heap_of(self.queues[position].cohorts.first().copied()).push(Reverse(key));
        }
        for level in 0..self.queues[position].cohorts.len() {
            self.promote_best_member(self.queues[position].cohorts[level], &ledger.quotas.tree);
        }
    }

    /// Returns the heap in which a cohort's members compete, or the topmost one.
    fn heap_of(&mut self, cohort: Option<OwnerIndex>) -> &mut TurnHeap {
        cohort.map_or(&mut self.turns, |cohort| &mut self.turns_in_cohort[cohort])
    }

    /// Enters the best of a cohort's members one level up, with the cohort's share in place of its own.
    fn promote_best_member(&mut self, cohort: OwnerIndex, tree: &QuotaTree) {
        let Some(&Reverse(best)) = self.turns_in_cohort[cohort].peek() else { return };
        let cohort_share = tree.share(cohort, &self.queues[best.queue].quota_demand);
        self.heap_of(tree.owners[cohort].parent).push(Reverse(TurnKey { cohort_share, ..best }));
    }

    /// Works out the place of the queue at this position in `queues`, unless it has no more work for this pass.
    fn key_of(&mut self, position: usize, ledger: &mut ResourceLedger) -> Option<TurnKey> {
        let queue = &mut self.queues[position];
        let key_with = |priority, cost| TurnKey {
            cohort_share: 0,
            borrows_quota: false,
            priority,
            cost,
            submitted: 0,
            queue: position,
        };
        if let Some((head, subqueue)) = queue.next_unopened() {
            let cost = ledger.turn_cost(self.pool, queue.index, &subqueue.shape.charge, self.now);
            return Some(key_with(head.priority, cost));
        }
        let head = queue.heads.peek()?;
        let mut key = key_with(head.key.priority, 0);
        let cursor = &mut queue.cursors[head.cursor];
        let Some(owner) = queue.quota_owner else {
            let charge = match cursor {
                SubqueueCursor::Jobs { subqueue, .. } => &subqueue.shape.charge,
                SubqueueCursor::Gangs { subqueue, .. } => &subqueue.charge,
            };
            key.cost = ledger.turn_cost(self.pool, queue.index, charge, self.now);
            return Some(key);
        };
        let assignments = match cursor {
            SubqueueCursor::Jobs { subqueue, .. } => assign_flavors(ledger, owner, &subqueue.shape),
            SubqueueCursor::Gangs { remaining, .. } => {
                assign_gang_flavors(ledger, owner, &self.gangs[remaining.peek()?.id])
            }
        };
        let preferred = assignments.first();
        key.submitted = head.key.entry.position;
        key.borrows_quota = preferred.is_some_and(|assignment| assignment.borrows);
        if !queue.cohorts.is_empty() {
            queue.quota_demand = preferred.map(|assignment| assignment.demand.clone()).unwrap_or_default();
            key.cohort_share = ledger.quotas.tree.share(owner, &queue.quota_demand);
        }
        Some(key)
    }
}

impl<'a> CompetingQueue<'a> {
    /// Returns `None` if the queue may start nothing in this round.
    fn new(name: &'a str, waiting: &'a WaitingWork, ledger: &mut ResourceLedger) -> Option<Self> {
        let index = ledger.queues.intern(name);
        let quotas = &ledger.quotas;
        let quota_owner = quotas.tree.owner_of(index);
        if !ledger.queues[index].starts_jobs() || quota_owner.is_some_and(|owner| !quotas.is_admitting(owner)) {
            return None;
        }
        let cohorts = match quota_owner {
            Some(owner) if ledger.config.cohort_fair_sharing() => quotas.tree.path_to_root(owner).skip(1).collect(),
            _ => Vec::new(),
        };
        let gangs = waiting.gangs.subqueues.get(name).into_iter().flat_map(|by_shape| by_shape.values());
        let backlog = waiting.subqueues.get(name);
        // Quotas and users' turns need every head from the start.
        let unopened = backlog.filter(|_| quota_owner.is_none()).and_then(|backlog| {
            let (tree, user) = backlog.order()?;
            gangs.clone().all(|subqueue| subqueue.user == user).then(|| Box::new(UnopenedSubqueues::new(backlog, tree)))
        });
        let jobs = backlog.filter(|_| unopened.is_none()).into_iter().flat_map(|backlog| backlog.subqueues());
        let jobs = jobs.map(|subqueue| SubqueueCursor::Jobs { subqueue, started: 0 });
        let gangs =
            gangs.map(|subqueue| SubqueueCursor::Gangs { subqueue, remaining: subqueue.gangs.iter().peekable() });
        let cursors: Vec<_> = jobs.chain(gangs).collect();
        // Kueue's rules of preemption count on the order of submission.
        let heads = match quota_owner {
            Some(_) => QueueHeads::in_order(),
            None => QueueHeads::new(cursors.iter().map(SubqueueCursor::user), &ledger.queues[index]),
        };
        Some(Self {
            name,
            index,
            quota_owner,
            cohorts,
            quota_demand: QuotaDemand::new(),
            cursors,
            detours: BTreeMap::new(),
            heads,
            unopened,
        })
    }

    /// Returns the subqueue whose turn is next, if it has no cursor yet.
    #[inline]
    fn next_unopened(&mut self) -> Option<(HeadKey, &'a SubqueueCache)> {
        self.unopened.as_mut()?.peek(self.heads.peek().map(|head| head.key))
    }

    /// Gives the subqueue whose turn is next a cursor, if it has none.
    #[inline]
    fn open_next(&mut self) {
        if let Some((key, subqueue)) = self.next_unopened()
            && let Some(unopened) = &mut self.unopened
        {
            unopened.open(key);
            self.heads.push(SubqueueHead { key, cursor: self.cursors.len() });
            self.cursors.push(SubqueueCursor::Jobs { subqueue, started: 0 });
        }
    }

    /// Lets the next work of one subqueue compete, if it has any.
    fn push_head<B: Backlog>(&mut self, cursor: usize, backlog: &B) -> Result<(), B::Error> {
        while let (priority, Some(entry)) = self.cursors[cursor].head(self.name, backlog)? {
            if self.detours.get(&cursor).is_none_or(|detour| !detour.decided.contains(&entry.job)) {
                self.heads.push(SubqueueHead { key: HeadKey { priority: Reverse(priority), entry }, cursor });
                break;
            }
            self.cursors[cursor].advance();
        }
        Ok(())
    }
}

impl SubqueueCursor<'_> {
    /// Returns the subqueue's priority, and the entry of its next work if it has any.
    #[inline]
    fn head<B: Backlog>(&mut self, queue: &str, backlog: &B) -> Result<(i32, Option<QueueEntry>), B::Error> {
        Ok(match self {
            Self::Jobs { subqueue, started } => {
                (subqueue.shape.spec.priority, subqueue.entry(*started, queue, backlog)?)
            }
            Self::Gangs { subqueue, remaining } => (subqueue.priority, remaining.peek().map(|gang| gang.entry)),
        })
    }

    fn user(&self) -> Option<UserIndex> {
        match self {
            Self::Jobs { subqueue, .. } => subqueue.shape.user,
            Self::Gangs { subqueue, .. } => subqueue.user,
        }
    }

    fn advance(&mut self) {
        match self {
            Self::Jobs { started, .. } => *started += 1,
            Self::Gangs { remaining, .. } => {
                remaining.next();
            }
        }
    }
}

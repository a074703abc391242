//! Chooses a queue's next work among the heads of its subqueues.
//!
//! That is the work with the highest class priority, then the lowest job priority number, then the earliest submission.
//! Where jobs name their users, the users take turns among work that is equal in both priorities: first the one whose
//! runs in this queue have the least of the pool, and then the one who has waited longest for a turn. A negative
//! priority counts as 0 between users, since anybody could otherwise take every turn.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use muster_model::Position;

use crate::head_tree::HeadKey;
use crate::indexes::{QueueIndex, UserIndex};
use crate::queues::QueueView;
use crate::shares::{Cost, PoolShares};

/// The turns of this round are numbered from here, so that they count as later than every record.
const FIRST_TURN_OF_ROUND: Position = Position::MAX / 2;

/// A subqueue's next work. The smallest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SubqueueHead {
    pub key: HeadKey,
    /// The index of the subqueue within its queue.
    pub cursor: usize,
}

type HeadHeap = BinaryHeap<Reverse<SubqueueHead>>;

/// The next work of each of a queue's subqueues that the current pass has not passed over.
pub enum QueueHeads {
    InOrder(HeadHeap),
    ByUser(UserTurns),
}

pub struct UserTurns {
    users: Vec<WaitingUser>,
    /// For each subqueue, an index into `users`.
    user_by_cursor: Vec<usize>,
    next_turn: Position,
}

struct WaitingUser {
    user: Option<UserIndex>,
    heads: HeadHeap,
    share: Cost,
    last_turn: Position,
}

impl QueueHeads {
    pub fn in_order() -> Self {
        Self::InOrder(HeadHeap::new())
    }

    /// `owners` has the user of each subqueue. Most queues have only one, and pay nothing for turns.
    pub fn new(owners: impl Iterator<Item = Option<UserIndex>> + Clone, queue: &QueueView) -> Self {
        let first = owners.clone().next();
        if owners.clone().all(|user| Some(user) == first) {
            return Self::in_order();
        }
        let mut distinct = IndexSet::<_, RandomState>::default();
        let user_by_cursor = owners.map(|user| distinct.insert_full(user).0).collect();
        let waiting_user = |user: Option<UserIndex>| {
            let last_turn = user.and_then(|user| queue.last_turns.get(&user)).copied().unwrap_or(0);
            WaitingUser { user, heads: HeadHeap::new(), share: 0, last_turn }
        };
        let users = distinct.into_iter().map(waiting_user).collect();
        Self::ByUser(UserTurns { users, user_by_cursor, next_turn: FIRST_TURN_OF_ROUND })
    }

    #[inline]
    pub fn push(&mut self, head: SubqueueHead) {
        match self {
            Self::InOrder(heads) => heads.push(Reverse(head)),
            Self::ByUser(turns) => turns.user_of(head.cursor).heads.push(Reverse(head)),
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<&SubqueueHead> {
        let heads = match self {
            Self::InOrder(heads) => heads,
            Self::ByUser(turns) => &turns.users[turns.next_user()?].heads,
        };
        heads.peek().map(|Reverse(head)| head)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<SubqueueHead> {
        let heads = match self {
            Self::InOrder(heads) => heads,
            Self::ByUser(turns) => {
                let next = turns.next_user()?;
                &mut turns.users[next].heads
            }
        };
        heads.pop().map(|Reverse(head)| head)
    }

    pub fn clear(&mut self) {
        match self {
            Self::InOrder(heads) => heads.clear(),
            Self::ByUser(turns) => turns.users.iter_mut().for_each(|user| user.heads.clear()),
        }
    }

    /// Reads every user's share again, for another pool or after a preemption.
    pub fn refresh_shares(&mut self, shares: &PoolShares, queue: QueueIndex) {
        let Self::ByUser(turns) = self else { return };
        for waiting in &mut turns.users {
            waiting.share = shares.user_share(queue, waiting.user);
        }
    }

    /// Notes that work of this subqueue has just been booked.
    #[inline]
    pub fn note_turn(&mut self, cursor: usize, shares: &PoolShares, queue: QueueIndex) {
        let Self::ByUser(turns) = self else { return };
        let turn = turns.next_turn;
        turns.next_turn += 1;
        let served = turns.user_of(cursor);
        served.last_turn = turn;
        served.share = shares.user_share(queue, served.user);
    }
}

impl UserTurns {
    fn user_of(&mut self, cursor: usize) -> &mut WaitingUser {
        &mut self.users[self.user_by_cursor[cursor]]
    }

    /// Returns an index into `users`. No two heads have the same entry, so the order of that list decides nothing.
    fn next_user(&self) -> Option<usize> {
        let rank = |(index, user): (usize, &WaitingUser)| {
            let Reverse(SubqueueHead { key: HeadKey { priority, entry }, .. }) = user.heads.peek()?;
            let waiting_since = entry.position.max(user.last_turn);
            Some((*priority, entry.priority.max(0), user.share, waiting_since, *entry, index))
        };
        self.users.iter().enumerate().filter_map(rank).min().map(|(.., index)| index)
    }
}

//! The front of each lane. The rest stays in the store until a round gets that far.

use std::collections::VecDeque;
use std::sync::Arc;

use muster_model::change::Ticket;
use muster_model::job::ShapeId;

use crate::needs::Need;

/// The queued jobs, as of the position that the view has reached.
pub trait Backlog {
    type Error;

    /// A lane's next tickets in order: at least one if there is any, and about `limit`.
    fn page(
        &self,
        queue: &str,
        shape: ShapeId,
        after: Option<Ticket>,
        limit: usize,
    ) -> Result<Vec<Ticket>, Self::Error>;
}

/// How many tickets a lane takes from the change feed before it leaves the rest to paging.
const WINDOW: usize = 2048;

pub struct Lane {
    pub need: Arc<Need>,
    queued: u64,
    /// In order, exactly the lane's tickets up to `boundary`.
    front: VecDeque<Ticket>,
    /// Outlives its ticket, so that paging never walks over the tombstones of jobs that have left.
    boundary: Option<Ticket>,
}

impl Lane {
    pub fn new(need: Arc<Need>, queued: u64) -> Self {
        Self { need, queued, front: VecDeque::new(), boundary: None }
    }

    pub fn is_empty(&self) -> bool {
        self.queued == 0
    }

    pub fn add(&mut self, ticket: Ticket) {
        let holds_all = self.front.len() as u64 == self.queued;
        self.queued += 1;
        if self.boundary.is_some_and(|boundary| ticket <= boundary) {
            self.front.insert(self.front.partition_point(|&other| other < ticket), ticket);
            if self.front.len() > 8 * WINDOW {
                self.front.truncate(WINDOW);
                self.boundary = self.front.back().copied();
            }
        } else if holds_all && self.front.len() < WINDOW {
            self.front.push_back(ticket);
            self.boundary = Some(ticket);
        }
    }

    pub fn remove(&mut self, ticket: Ticket) {
        self.queued -= 1;
        if self.front.front() == Some(&ticket) {
            self.front.pop_front();
        } else if let Ok(index) = self.front.binary_search(&ticket) {
            self.front.remove(index);
        }
    }

    /// The ticket at `index`, which is at most one past those already in memory.
    pub fn ticket<B: Backlog>(&mut self, index: usize, queue: &str, backlog: &B) -> Result<Option<Ticket>, B::Error> {
        if index == self.front.len() && (index as u64) < self.queued {
            // Pages grow with what the round takes: most lanes are only asked for their head.
            self.front.extend(backlog.page(queue, self.need.id, self.boundary, index.clamp(8, WINDOW))?);
            self.boundary = self.front.back().copied().or(self.boundary);
        }
        Ok(self.front.get(index).copied())
    }
}

//! One round.
//!
//! Ideally: visit the pools by name. In each, take the next job of the queue that is first in line, and put it on the
//! fullest node with room, or else on one where it can preempt less urgent runs. If neither exists, pass over the job.
//!
//! A queue's next job is the one with the highest class priority, then the lowest job priority number, then the
//! earliest submission. The queue that is first in line is the one whose next job has the highest class priority,
//! then the one whose cost would be lowest with that job, then the first by name.
//!
//! The shortcut: a queue's jobs stand in lanes by shape, so passing over one job passes over its whole lane.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use muster_model::change::Ticket;
use muster_model::job::NodeId;
use muster_model::{JobId, RunId};

use crate::fleet::{Fleet, PoolSlot, Tenant};
use crate::lanes::{Backlog, Lane};
use crate::needs::Need;
use crate::shares::{Cost, QueueSlot, Shares};
use crate::view::Queues;
use crate::{Decision, View, preemption};

/// Decides which queued jobs start where. The view describes the same state afterwards: it learns of the decisions
/// from the change feed, since the fold may refuse some.
pub fn round<B: Backlog>(view: &mut View, backlog: &B) -> Result<Vec<Decision>, B::Error> {
    let mut contenders = Vec::new();
    for (name, lanes) in &mut view.waiting {
        let slot = view.queues.slot(name);
        if view.queues.settings(slot).starts_jobs {
            let lanes = lanes.values_mut().map(|lane| (lane, 0)).collect();
            contenders.push(Contender { name, slot, lanes, heads: BinaryHeap::new() });
        }
    }
    let mut draft = Draft {
        fleet: &mut view.fleet,
        pools: &mut view.pools,
        queues: &view.queues,
        decisions_left: view.max_decisions,
        decisions: Vec::new(),
        undo: Vec::new(),
    };
    let outcome = view.pool_slots.values().try_for_each(|&pool| draft.fill_pool(pool, &mut contenders, backlog));
    let decisions = draft.roll_back();
    outcome.map(|()| decisions)
}

/// A queue that has jobs to offer.
struct Contender<'a> {
    name: &'a str,
    slot: QueueSlot,
    /// Each with the number of its jobs that this round has placed.
    lanes: Vec<(&'a mut Lane, usize)>,
    /// The next job of each lane that is still in the running for the current pool.
    heads: BinaryHeap<Reverse<Head>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    urgency: Reverse<i32>,
    ticket: Ticket,
    lane: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    urgency: Reverse<i32>,
    cost: Cost,
    /// Contenders are in order of name.
    contender: usize,
}

impl Contender<'_> {
    fn offer_next<B: Backlog>(&mut self, index: usize, backlog: &B) -> Result<(), B::Error> {
        let (lane, placed) = &mut self.lanes[index];
        if let Some(ticket) = lane.ticket(*placed, self.name, backlog)? {
            self.heads.push(Reverse(Head { urgency: Reverse(lane.need.shape.priority), ticket, lane: index }));
        }
        Ok(())
    }
}

/// The decisions so far, pencilled into the view.
struct Draft<'a> {
    fleet: &'a mut Fleet,
    pools: &'a mut [Shares],
    queues: &'a Queues,
    decisions_left: usize,
    decisions: Vec<Decision>,
    undo: Vec<Step>,
}

enum Step {
    Placed { node: NodeId, pool: PoolSlot, queue: QueueSlot, need: Arc<Need> },
    Evicted { node: NodeId, tenant: Tenant },
}

impl Draft<'_> {
    fn fill_pool<B: Backlog>(
        &mut self,
        pool: PoolSlot,
        contenders: &mut [Contender],
        backlog: &B,
    ) -> Result<(), B::Error> {
        for contender in contenders.iter_mut() {
            contender.heads.clear();
            (0..contender.lanes.len()).try_for_each(|lane| contender.offer_next(lane, backlog))?;
        }
        let mut line = self.line_up(pool, contenders);
        while self.decisions_left > 0 {
            let Some(Reverse(Turn { contender: index, .. })) = line.pop() else { break };
            let contender = &mut contenders[index];
            let Reverse(head) = contender.heads.pop().expect("a queue in line has a next job");
            let (lane, placed) = &mut contender.lanes[head.lane];
            let victims = self.place(pool, contender.slot, &lane.need, head.ticket.job);
            if victims.is_some() {
                *placed += 1;
                contender.offer_next(head.lane, backlog)?;
            }
            line.extend(self.turn(pool, index, contender));
            if victims.is_some_and(|count| count > 0) {
                // The victims' queues have become cheaper.
                line = self.line_up(pool, contenders);
            }
        }
        Ok(())
    }

    fn line_up(&self, pool: PoolSlot, contenders: &[Contender]) -> BinaryHeap<Reverse<Turn>> {
        contenders.iter().enumerate().filter_map(|(index, contender)| self.turn(pool, index, contender)).collect()
    }

    fn turn(&self, pool: PoolSlot, index: usize, contender: &Contender) -> Option<Reverse<Turn>> {
        let Reverse(head) = contender.heads.peek()?;
        let factor = self.queues.settings(contender.slot).factor;
        let cost = self.pools[pool].cost(contender.slot, factor, &contender.lanes[head.lane].0.need.amounts);
        Some(Reverse(Turn { urgency: head.urgency, cost, contender: index }))
    }

    /// The number of runs that the job displaces, or `None` if it has no place.
    fn place(&mut self, pool: PoolSlot, queue: QueueSlot, need: &Arc<Need>, job: JobId) -> Option<usize> {
        if self.fleet.is_known_misfit(need, pool) {
            return None;
        }
        let found = self.fleet.best_fit(need, pool).map(|node| (node, Vec::new()));
        let found = found.or_else(|| preemption::by_urgency(self.fleet, &self.pools[pool], self.queues, need, pool));
        let Some((node, victims)) = found else {
            self.fleet.note_misfit(need, pool);
            return None;
        };
        victims.iter().for_each(|&run| self.evict(node, run));
        self.fleet.occupy(node, need);
        self.pools[pool].change_allocation(queue, &need.amounts, 1);
        self.undo.push(Step::Placed { node, pool, queue, need: need.clone() });

        let displaced = victims.len();
        let offer = self.fleet.host(node).offer.as_ref().expect("a chosen node takes jobs");
        self.decisions.push(Decision { job, place: offer.state.place.clone(), victims });
        self.decisions_left = self.decisions_left.saturating_sub(1 + displaced);
        Some(displaced)
    }

    fn evict(&mut self, node: NodeId, run: RunId) {
        let tenant = self.fleet.remove_tenant(node, run);
        self.fleet.vacate(node, &tenant.need);
        self.pools[tenant.pool].change_allocation(tenant.queue, &tenant.need.amounts, -1);
        self.undo.push(Step::Evicted { node, tenant });
    }

    fn roll_back(self) -> Vec<Decision> {
        for step in self.undo.into_iter().rev() {
            match step {
                Step::Placed { node, pool, queue, need } => {
                    self.fleet.vacate(node, &need);
                    self.pools[pool].change_allocation(queue, &need.amounts, -1);
                }
                Step::Evicted { node, tenant } => {
                    self.fleet.occupy(node, &tenant.need);
                    self.pools[tenant.pool].change_allocation(tenant.queue, &tenant.need.amounts, 1);
                    self.fleet.add_tenant(node, tenant);
                }
            }
        }
        self.decisions
    }
}

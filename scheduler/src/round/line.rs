//! Whose turn it is.
//!
//! A queue's next offer is the one with the highest class priority, then the lowest job priority number, then the
//! earliest submission. The queue that is first in line is the one whose next offer has the highest class priority,
//! then the one whose cost would be lowest with it, then the first by name.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, btree_set};
use std::iter::Peekable;
use std::sync::Arc;

use muster_model::JobId;
use muster_model::change::Ticket;
use muster_model::gang::GangId;

use super::draft::Draft;
use crate::gangs::GangLane;
use crate::lanes::{Backlog, Lane};
use crate::needs::{Need, Sparse};
use crate::queues::QueueSlot;
use crate::shares::Cost;

pub struct Line<'a> {
    /// By name.
    contenders: Vec<Contender<'a>>,
    turns: BinaryHeap<Reverse<Place>>,
}

/// A queue that has something to offer.
struct Contender<'a> {
    name: &'a str,
    slot: QueueSlot,
    sources: Vec<Source<'a>>,
    /// The next offer of each source that is still in the running for the current pool.
    heads: BinaryHeap<Reverse<Head>>,
}

/// A lane, and how far the round has come in it.
enum Source<'a> {
    Jobs(&'a Lane, usize),
    Gangs(&'a GangLane, Peekable<btree_set::Iter<'a, (Ticket, GangId)>>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    urgency: Reverse<i32>,
    ticket: Ticket,
    source: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    urgency: Reverse<i32>,
    cost: Cost,
    contender: usize,
}

#[derive(Clone, Copy)]
pub enum Offer<'a> {
    Job { queue: QueueSlot, job: JobId, need: &'a Arc<Need> },
    Gang(GangId),
}

pub struct Turn {
    contender: usize,
    source: usize,
}

impl<'a> Line<'a> {
    pub fn new(draft: &mut Draft<'a>) -> Self {
        let (waiting, gangs) = (draft.waiting, &draft.gangs.lanes);
        let names: BTreeSet<_> = waiting.keys().chain(gangs.keys()).collect();
        let contender = |name: &'a muster_model::Name| {
            let slot = draft.ledger.queues.slot(name);
            let jobs = waiting.get(name).into_iter().flat_map(|lanes| lanes.values()).map(|lane| Source::Jobs(lane, 0));
            let gangs = gangs.get(name).into_iter().flat_map(|lanes| lanes.values());
            let sources = jobs.chain(gangs.map(|lane| Source::Gangs(lane, lane.gangs.iter().peekable())));
            draft.ledger.queues[slot].starts_jobs().then(|| Contender {
                name,
                slot,
                sources: sources.collect(),
                heads: BinaryHeap::new(),
            })
        };
        Self { contenders: names.into_iter().filter_map(contender).collect(), turns: BinaryHeap::new() }
    }

    /// Brings back every lane, for another pool.
    pub fn restart<B: Backlog>(&mut self, draft: &Draft, backlog: &B) -> Result<(), B::Error> {
        for contender in &mut self.contenders {
            contender.heads.clear();
            (0..contender.sources.len()).try_for_each(|source| contender.offer_next(source, backlog))?;
        }
        self.reorder(draft);
        Ok(())
    }

    pub fn reorder(&mut self, draft: &Draft) {
        self.turns =
            self.contenders.iter().enumerate().filter_map(|(index, contender)| contender.place(index, draft)).collect();
    }

    pub fn next_priority(&self) -> Option<i32> {
        self.turns.peek().map(|Reverse(place)| place.urgency.0)
    }

    /// During a turn: the priority and the cost of the queue that comes next.
    pub fn next_cost(&self) -> Option<(i32, Cost)> {
        self.turns.peek().map(|Reverse(place)| (place.urgency.0, place.cost))
    }

    pub fn next(&mut self) -> Option<(Turn, Offer<'a>)> {
        let Reverse(Place { contender: index, .. }) = self.turns.pop()?;
        let contender = &mut self.contenders[index];
        let Reverse(head) = contender.heads.pop().expect("a queue in line has a next offer");
        let offer = match &mut contender.sources[head.source] {
            Source::Jobs(lane, _) => Offer::Job { queue: contender.slot, job: head.ticket.job, need: &lane.need },
            Source::Gangs(_, rest) => Offer::Gang(rest.peek().expect("the lane has made an offer").1),
        };
        Some((Turn { contender: index, source: head.source }, offer))
    }

    /// If the offer was not taken, its lane is out until the next pool.
    pub fn finish_turn<B: Backlog>(
        &mut self,
        turn: Turn,
        taken: bool,
        draft: &Draft,
        backlog: &B,
    ) -> Result<(), B::Error> {
        let contender = &mut self.contenders[turn.contender];
        if taken {
            match &mut contender.sources[turn.source] {
                Source::Jobs(_, placed) => *placed += 1,
                Source::Gangs(_, rest) => drop(rest.next()),
            }
            contender.offer_next(turn.source, backlog)?;
        }
        self.turns.extend(contender.place(turn.contender, draft));
        Ok(())
    }
}

impl Contender<'_> {
    fn offer_next<B: Backlog>(&mut self, source: usize, backlog: &B) -> Result<(), B::Error> {
        let (priority, ticket) = match &mut self.sources[source] {
            Source::Jobs(lane, placed) => (lane.need.shape.priority, lane.ticket(*placed, self.name, backlog)?),
            Source::Gangs(lane, rest) => (lane.priority, rest.peek().map(|(ticket, _)| *ticket)),
        };
        self.heads.extend(ticket.map(|ticket| Reverse(Head { urgency: Reverse(priority), ticket, source })));
        Ok(())
    }

    fn place(&self, contender: usize, draft: &Draft) -> Option<Reverse<Place>> {
        let Reverse(head) = self.heads.peek()?;
        let charge: &Sparse = match &self.sources[head.source] {
            Source::Jobs(lane, _) => &lane.need.charge,
            Source::Gangs(lane, _) => &lane.charge,
        };
        Some(Reverse(Place { urgency: head.urgency, cost: draft.cost_in_line(self.slot, charge), contender }))
    }
}

//! Starting a gang: the members that must start together, all or none, and then as many more as are due.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_model::JobId;
use muster_model::job::NodeId;

use super::draft::{Draft, Refusal, Search, Step};
use super::outlook::MAX_SQUADS;
use super::preemption::Claim;
use crate::fleet::Offer;
use crate::gangs::Gang;
use crate::needs::{self, Need, Sparse};
use crate::routes::{Route, Routes};
use crate::shares::Cost;

/// Members of one shape.
pub struct Squad {
    pub need: Arc<Need>,
    pub jobs: Vec<JobId>,
    /// Those that it may take in the current pass.
    pub routes: Vec<Route>,
}

impl Squad {
    pub fn may_use(&self, offer: &Offer) -> bool {
        self.routes.iter().any(|route| offer.allows(&route.need, route.nodes))
    }
}

impl Draft<'_> {
    /// The hardest to place come first: those with the fewest nodes to choose from, and then the largest.
    pub fn squads<'a>(&mut self, members: impl Iterator<Item = (JobId, &'a Arc<Need>)>, is_gang: bool) -> Vec<Squad> {
        let mut members: Vec<_> = members.collect();
        members.sort_by_key(|(_, need)| (Reverse(need.ranked), need.id));
        let squad = |members: &[(JobId, &Arc<Need>)]| {
            let routes: Arc<Routes> = self.ledger.routes(members[0].1, self.pass.pool);
            let may_go_away = !(is_gang && self.pool().settings.disable_gang_away_scheduling);
            let routes =
                self.pass.routes(&routes).iter().filter(|route| may_go_away || !route.is_away).cloned().collect();
            Squad { need: members[0].1.clone(), jobs: members.iter().map(|&(job, _)| job).collect(), routes }
        };
        let mut squads: Vec<_> = members.chunk_by(|one, other| one.1.id == other.1.id).map(squad).collect();
        if (2..=MAX_SQUADS).contains(&squads.len()) {
            squads.sort_by_cached_key(|squad| {
                self.ledger.fleet.hosts().filter(|(_, _, offer)| squad.may_use(offer)).count()
            });
        }
        squads
    }

    pub fn starting_squads(&mut self, gang: &Gang) -> Vec<Squad> {
        self.squads(gang.starters().map(|(ticket, need)| (ticket.job, need)), true)
    }

    /// `next` is the priority and the cost of the queue that is next in line.
    pub fn start_gang(
        &mut self,
        gang: &Gang,
        next: Option<(i32, Cost)>,
        holds_reservation: bool,
    ) -> Result<(), Refusal> {
        if self.settled.contains(&gang.state.id) {
            return Err(Refusal::Settled);
        }
        let (queue, mut charge) = (self.ledger.queues.slot(&gang.state.queue), gang.charge());
        let (Some((_, first)), true) = (gang.starters().next(), self.ledger.queues[queue].starts_jobs()) else {
            return Err(Refusal::Barred);
        };
        let elsewhere = gang.running.values().any(|run| run.pool != self.pass.pool);
        if elsewhere
            || !gang.is_ready()
            || !self.could_run_here(first)
            || self.is_limited(queue, first, &charge, gang.start_size())
        {
            return Err(Refusal::Barred);
        }
        if !self.pass.borrowing
            && self.pool().preemptible.is_empty()
            && !self.ledger.fleet.has_in_all(&charge, self.pass.pool)
        {
            return Err(Refusal::NoRoom);
        }
        let squads = self.starting_squads(gang);
        if squads.iter().any(|squad| squad.routes.is_empty()) {
            return Err(Refusal::Barred);
        }
        let claim =
            Claim { queue, gang: Some(gang.state.id), holds_reservation, proposed: Some(self.cost(queue, &charge)) };
        let mark = self.steps.len();
        let terms = &gang.state.terms;
        let domain = match terms.required_topology.is_empty() && terms.preferred_topology.is_empty() {
            true => self.seat_all(&claim, &squads, None, true).then_some(None),
            false => self.seat_in_a_domain(&claim, gang, &squads).map(Some),
        };
        let domain =
            domain.or_else(|| holds_reservation.then(|| self.seat_as_planned(&claim, gang, &squads))?.map(Some));
        let domain = domain.ok_or(Refusal::NoRoom)?;
        self.seat_extras(&claim, gang, domain.as_deref(), next, &mut charge);
        self.commit(mark, queue, &charge);
        self.settled.insert(gang.state.id);
        Ok(())
    }

    /// The search above is greedy. A gang that it fails must still take the room that is held for it, once that is free.
    fn seat_as_planned(&mut self, claim: &Claim, gang: &Gang, squads: &[Squad]) -> Option<Vec<NodeId>> {
        let outlook = (squads.len() > 1).then(|| self.outlook_of(gang))?.filter(|outlook| outlook.start <= self.now)?;
        let nodes: Vec<_> = outlook.nodes.into_iter().map(|(node, _)| node).collect();
        self.seat_all(claim, squads, Some(&nodes), true).then_some(nodes)
    }

    /// All of them, or none.
    pub fn seat_all(&mut self, claim: &Claim, squads: &[Squad], within: Option<&[NodeId]>, may_preempt: bool) -> bool {
        let mark = self.steps.len();
        let is_whole = squads.iter().all(|squad| {
            let mut rest = within;
            squad.jobs.iter().all(|&job| {
                let node = self.seat(claim, job, &squad.routes, Search { within: rest, may_preempt });
                // The nodes before that one are full for the next member too.
                if let (Some(nodes), false, [_]) = (&mut rest, may_preempt, &squad.routes[..]) {
                    *nodes = &nodes[nodes
                        .iter()
                        .position(|&id| Some(id) == node)
                        .filter(|_| self.holds.is_empty())
                        .unwrap_or(0)..];
                }
                node.is_some()
            })
        });
        if !is_whole {
            self.roll_back_to(mark);
        }
        is_whole
    }

    pub fn victims_since(&self, mark: usize) -> usize {
        self.steps[mark..].iter().filter(|step| matches!(step, Step::Evicted { .. })).count()
    }

    /// Members beyond the minimum take free room while it would still be their queue's turn. The rest come in later rounds.
    fn seat_extras(
        &mut self,
        claim: &Claim,
        gang: &Gang,
        within: Option<&[NodeId]>,
        next: Option<(i32, Cost)>,
        charge: &mut Sparse,
    ) {
        let claim = Claim { holds_reservation: false, ..*claim };
        for (seated, (ticket, need)) in gang.queued.iter().enumerate().skip(gang.start_size()) {
            let (priority, cost) = (need.shape.priority, self.cost_in_line(claim.queue, &need.charge));
            let is_its_turn = next.is_none_or(|(next_priority, next_cost)| {
                (Reverse(priority), cost) <= (Reverse(next_priority), next_cost)
            });
            if !is_its_turn || self.is_limited(claim.queue, need, &need.charge, seated + 1) {
                return;
            }
            let squad = self.squads([(ticket.job, need)].into_iter(), true);
            if !self.seat_all(&claim, &squad, within, false) {
                return;
            }
            *charge = needs::sum([&*charge, &need.charge]);
        }
    }
}

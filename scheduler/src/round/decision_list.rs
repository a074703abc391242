//! The decisions that a round has committed to, and how many more it may make.

use muster_model::gang::GangId;
use muster_proto::v1::Config;

use crate::decision::Decision;
use crate::pools::PoolView;

/// A reason for a rejection takes as much room in the round's record as one lease for each so many bytes.
const REASON_BYTES_PER_LEASE: usize = 32;

/// A round's decisions so far, in order.
pub struct DecisionList {
    decisions: Vec<Decision>,
    /// How many more jobs the round may start, preempt or reject. The decision that exceeds this is still made.
    budget: usize,
    victim_count: usize,
}

impl DecisionList {
    pub fn new(config: &Config) -> Self {
        Self { decisions: Vec::new(), budget: config.max_decisions_per_round() as usize, victim_count: 0 }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn has_budget(&self) -> bool {
        self.budget > 0
    }

    /// Counts work that is no decision against the budget.
    pub fn spend(&mut self, amount: usize) {
        self.budget = self.budget.saturating_sub(amount);
    }

    /// How many runs the round has preempted so far.
    pub fn victim_count(&self) -> usize {
        self.victim_count
    }

    #[inline]
    pub fn push(&mut self, decision: Decision) {
        let size = match &decision {
            Decision::Start { placements, victims } => placements.len() + victims.len(),
            Decision::Reject { jobs, reason } => jobs.len() + reason.len() / REASON_BYTES_PER_LEASE,
            Decision::Reserve { .. } => 0,
        };
        self.budget = self.budget.saturating_sub(size);
        self.victim_count += decision.victims().len();
        self.decisions.push(decision);
    }

    /// Decides that the pool's reservation goes to this gang, or to none.
    pub fn set_reservation(&mut self, pool: &PoolView, gang: Option<GangId>) {
        self.push(Decision::Reserve { pool: pool.name.clone(), gang });
    }

    /// Whether this round has given the gang the reservation of some pool.
    pub fn has_reserved_for(&self, id: GangId) -> bool {
        self.decisions
            .iter()
            .rev()
            .any(|decision| matches!(decision, Decision::Reserve { gang, .. } if *gang == Some(id)))
    }

    pub fn into_vec(self) -> Vec<Decision> {
        self.decisions
    }
}

//! Drives the scheduler's rounds. A round is one pass that decides which waiting jobs start, and on which nodes.
//!
//! [`RoundDriver`] is the only way from the state to a `Round` record. The leader, the simulator, the tests and the
//! audit each own one, which is why a round can be decided again from the journal with the same result.

use std::time::Instant;

use muster_ingester::{Error, Snapshot};
use muster_model::Time;
use muster_model::change::Change;
use muster_proto::v1::Round;
use muster_proto::v1::decision::Action;
use muster_proto::v1::record::Body;
use muster_scheduler::{Decision, Decisions, View, round, to_record};

use crate::control_loop::LeaderAction;

/// Decides rounds. Muster's own policy is the scheduler's [`View`], and the simulator has others to compare it with.
/// Whatever a policy decides still has to pass the fold's checks.
pub trait RoundPolicy {
    /// Takes in one change of the state. A policy learns of its own decisions in this way too.
    fn apply(&mut self, change: &Change);

    /// Returns false only if a round would decide nothing, so that it can be skipped.
    fn has_work(&self) -> bool {
        true
    }

    /// Decides one round at the state's own time. Every change up to `state` has been applied.
    fn decide(&mut self, state: &Snapshot) -> Result<Decisions, Error>;
}

impl RoundPolicy for View {
    fn apply(&mut self, change: &Change) {
        View::apply(self, change);
    }

    fn has_work(&self) -> bool {
        View::has_work(self)
    }

    fn decide(&mut self, state: &Snapshot) -> Result<Decisions, Error> {
        round(self, state, state.progress.time)
    }
}

/// Keeps a policy up to date with the state, runs its rounds, and knows when the next one is due.
///
/// The policy is Muster's own unless another is named. A `Box<RoundDriver<dyn RoundPolicy>>` holds any.
pub struct RoundDriver<P: ?Sized = View> {
    /// Whether anything that bears on scheduling has changed since the last round.
    has_new_changes: bool,
    wake_at: Option<Time>,
    policy: P,
}

impl RoundDriver {
    /// Starts Muster's own policy on a state that may already hold nodes and jobs.
    pub fn load(state: &Snapshot) -> Result<Self, Error> {
        Ok(Self::new(View::load(state)?))
    }
}

impl<P: RoundPolicy> RoundDriver<P> {
    /// The policy must know the current state. One that knows nothing yet suits an empty journal.
    pub fn new(policy: P) -> Self {
        Self { has_new_changes: true, wake_at: None, policy }
    }
}

impl<P: RoundPolicy + ?Sized> RoundDriver<P> {
    /// Takes in the changes of a batch of folded records. Every batch must be given, in order.
    pub fn follow(&mut self, changes: &[Change]) {
        for change in changes {
            if !matches!(change, Change::Deadline(_) | Change::Liveness(_) | Change::Object(_) | Change::RunStopped(_))
            {
                self.policy.apply(change);
                self.has_new_changes = true;
            }
        }
    }

    /// When a round could decide more although nothing changes, for example because a rate limit allows another job.
    pub fn wake_at(&self) -> Option<Time> {
        self.wake_at
    }

    /// Whether there is a reason to run another round.
    pub fn is_due(&self, now: Time) -> bool {
        self.has_new_changes || self.wake_at.is_some_and(|wake_at| wake_at <= now)
    }

    /// Runs one round, due or not, and returns its decisions. They take effect only once their record is folded.
    pub fn decide(&mut self, state: &Snapshot) -> Result<Vec<Decision>, Error> {
        self.has_new_changes = false;
        self.wake_at = None;
        if !self.policy.has_work() {
            return Ok(Vec::new());
        }
        let start = Instant::now();
        let decisions = self.policy.decide(state)?;
        metrics::histogram!("muster_round_seconds").record(start.elapsed());
        if decisions.list.is_empty() {
            // The alert for a scheduler that places nothing needs this counter to exist before the first placement.
            metrics::counter!("muster_placements_total").increment(0);
        }
        self.wake_at = decisions.wake_at;
        Ok(decisions.list)
    }

    /// Asks to write the decisions of the latest round, or to wait if there are none.
    pub fn action_for(&self, decisions: &[Decision], state: &Snapshot) -> LeaderAction {
        if decisions.is_empty() {
            return LeaderAction::Wait(self.wake_at);
        }
        let record = round_record(decisions, state);
        count_decisions(&record);
        LeaderAction::Write(vec![Body::Round(record)])
    }

    /// Runs one round, due or not, and says what to do about it.
    pub fn next_action(&mut self, state: &Snapshot) -> Result<LeaderAction, Error> {
        let decisions = self.decide(state)?;
        Ok(self.action_for(&decisions, state))
    }
}

/// Makes the record of a round that was decided on `state`. The record names that state's position, so that an audit
/// can decide it again, and its epoch, so that the fold refuses it once another leader has taken over.
pub fn round_record(decisions: &[Decision], state: &Snapshot) -> Round {
    to_record(decisions, state.progress.epoch, state.progress.position, state.progress.max_record_bytes)
}

/// Adds a round's placements and preemptions to the metrics.
fn count_decisions(record: &Round) {
    let mut placements = 0;
    for decision in &record.decisions {
        match &decision.action {
            Some(Action::Lease(_)) => placements += 1,
            Some(Action::Preemption(preemption)) => {
                let reason = preemption.reason().as_str_name().to_lowercase();
                metrics::counter!("muster_preemptions_total", "reason" => reason).increment(1);
            }
            _ => {}
        }
    }
    metrics::counter!("muster_placements_total").increment(placements);
}

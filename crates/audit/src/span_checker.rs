//! The last stage of a span's audit. It follows the fold, makes each decision again, and checks the invariants.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;

use muster_control::{RoundDriver, round_record};
use muster_ingester::chain::Hash;
use muster_ingester::{Progress, Snapshot};
use muster_model::Position;
use muster_model::change::Change;
use muster_proof::SpanLeaves;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Record, Round};
use muster_replay::{Error, ReplayedBatch};
use muster_scheduler::POLICY_VERSION;
use prost::Message;

use crate::decisions::{self, DecisionChecker, NodeCache};
use crate::invariants::InvariantChecker;
use crate::kept_state::SavedState;
use crate::limits::LimitChecker;
use crate::lookahead::{Leg, StateReaders, could_have_read};
use crate::neighbours::{ConstraintWatch, NeighbourChecker};
use crate::plan::{AuditPlan, Span};
use crate::report::{Check, DecisionCounts, Difference, Discrepancy, OrderedDifference};
use crate::round_diff;
use crate::skipped::{SkipList, SkipReason, SkippedRounds};

/// What the fold hands on: each leg, and then the batches of that leg.
pub enum FoldStep {
    Leg(Leg),
    Batch(Box<ReplayedBatch>),
}

/// What the audit of one span has found.
#[derive(Default)]
pub struct SpanFindings {
    /// The digests of the states at the span's ends, where another span meets it.
    pub start_digest: Option<Hash>,
    pub end_digest: Option<Hash>,
    /// Whether the state at the start came from a checkpoint.
    pub starts_at_checkpoint: bool,
    /// The span's end, or where its audit has stopped.
    pub reached: Progress,
    pub sealed_through: Position,
    pub counts: DecisionCounts,
    pub skipped: SkipList,
    pub release_by_epoch: BTreeMap<Position, String>,
    pub saved_state: Option<SavedState>,
    /// What the check of the heads has yet to be given.
    pub leaves: SpanLeaves,
    /// Whether a decision has read a state from before the one at which the audit has started.
    pub needs_earlier_state: bool,
    pub difference: Option<OrderedDifference>,
    /// Why the span could not be audited. A forged checkpoint may be the cause, so this does not end the audit at once.
    pub error: Option<Error>,
}

pub struct SpanChecker<'a> {
    plan: &'a AuditPlan<'a>,
    span: Span,
    /// The position of the earliest state that any span has.
    earliest_state: Position,
    state: Arc<Snapshot>,
    leg: Leg,
    /// This is `None` until the first state that matters. The records before it are only folded.
    followers: Option<StateFollowers>,
    /// The states that records still to come have read, by position.
    read_states: BTreeMap<Position, ReadState>,
    findings: &'a mut SpanFindings,
}

/// What keeps its own account of the state, from the changes.
struct StateFollowers {
    rounds: RoundDriver,
    invariants: InvariantChecker,
    constraints: ConstraintWatch,
    nodes: NodeCache,
}

/// What the records that read one position are compared with.
struct ReadState {
    /// The round that this release decides there, if a round of its policy version has read it.
    round: Option<Round>,
    /// This is `None` if nothing was limited at that position.
    limits: Option<LimitChecker>,
    /// This is `None` if no job had had rules about other pods by then.
    neighbours: Option<NeighbourChecker>,
    others: DecisionChecker,
    /// The position of the last of those records.
    needed_until: Position,
}

impl<'a> SpanChecker<'a> {
    pub fn new(
        plan: &'a AuditPlan<'a>,
        span: Span,
        earliest_state: Position,
        state: Arc<Snapshot>,
        findings: &'a mut SpanFindings,
    ) -> Self {
        let read_states = BTreeMap::new();
        Self { plan, span, earliest_state, state, leg: Leg::default(), followers: None, read_states, findings }
    }

    /// Takes in the fold's steps until they end, or until nothing more needs to be known.
    pub fn run(mut self, steps: Receiver<FoldStep>) -> Result<(), Error> {
        for step in steps {
            match step {
                FoldStep::Leg(leg) => self.leg = leg,
                FoldStep::Batch(batch) => self.take_in(&batch)?,
            }
            let is_settled = self.findings.difference.is_some() || self.findings.needs_earlier_state;
            if is_settled || self.plan.is_settled.load(Ordering::Relaxed) {
                break;
            }
            if self.state.progress.position == self.leg.through {
                self.end_leg()?;
            }
        }
        self.findings.reached = self.state.progress.clone();
        Ok(())
    }

    fn take_in(&mut self, batch: &ReplayedBatch) -> Result<(), Error> {
        self.state = batch.folded.snapshot.clone();
        let position = self.state.progress.position;
        if self.span.holds(position) {
            self.plan.folded.fetch_add(batch.entries.len() as u64, Ordering::Relaxed);
        }
        if let Some(heads) = self.plan.heads.as_ref().filter(|_| self.span.holds(position)) {
            batch.folded.effects.iter().for_each(|effects| self.findings.leaves.push(effects));
            // The first span need not wait for its turn, and without checkpoints it is the whole journal.
            if self.span.is_first {
                heads.absorb(std::mem::take(&mut self.findings.leaves));
            }
        }
        if let Some(difference) = self.check_batch(batch)? {
            self.findings.difference = Some(OrderedDifference { sound_through: difference.first - 1, difference });
        }
        Ok(())
    }

    fn check_batch(&mut self, batch: &ReplayedBatch) -> Result<Option<Difference>, Error> {
        let changes = &batch.folded.changes;
        let mut round = Round::default();
        // A refused record has no effect, whatever it holds.
        for (entry, _) in batch.accepted() {
            if self.leg.decisions.binary_search(&entry.position).is_ok() {
                let record = Record::decode(&entry.bytes[..]).unwrap_or_default();
                if let Some(difference) = self.check_decision(&record, entry.position, changes)? {
                    return Ok(Some(difference));
                }
                if let Some(Body::Round(recorded)) = record.body {
                    round = recorded;
                }
            }
        }

        let Some(followers) = &mut self.followers else { return Ok(None) };
        let position = self.state.progress.position;
        self.read_states.retain(|_, read| read.needed_until > position);
        for limits in self.read_states.values_mut().filter_map(|read| read.limits.as_mut()) {
            limits.follow(changes);
        }
        followers.rounds.follow(changes);
        followers.constraints.follow(changes);
        followers.nodes.follow(changes);
        let broken = followers.invariants.check_batch(&batch.folded, &round, self.leg.holds_through)?;
        Ok(broken.map(|found| found.at(Check::Invariant, position)))
    }

    fn end_leg(&mut self) -> Result<(), Error> {
        let state = &self.state;
        let position = state.progress.position;
        if position == self.span.start && !self.span.is_first {
            self.findings.start_digest = Some(state.digest()?);
        }
        if position == self.span.end && !self.span.is_last {
            self.findings.end_digest = Some(state.digest()?);
        }
        if self.leg.starts_checks && self.followers.is_none() {
            self.followers = Some(StateFollowers {
                rounds: RoundDriver::load(state)?,
                invariants: InvariantChecker::load(state)?,
                constraints: ConstraintWatch::load(state)?,
                nodes: NodeCache::default(),
            });
        }
        if let Some((readers, followers)) = self.leg.readers.as_ref().zip(self.followers.as_mut()) {
            self.read_states.insert(position, followers.prepare_for(readers, state)?);
        }
        Ok(())
    }

    /// Checks the decision that was recorded at `position`, in a batch that has made these changes.
    fn check_decision(
        &mut self,
        record: &Record,
        position: Position,
        changes: &[Change],
    ) -> Result<Option<Difference>, Error> {
        let round = if let Some(Body::Round(round)) = &record.body { Some(round) } else { None };
        let (read, policy_version) = match (round, &record.basis) {
            (Some(round), _) => (round.position_read, round.policy_version),
            _ if !decisions::is_decided_by_policy(record) => return Ok(None),
            (None, Some(basis)) => (basis.position_read, basis.policy_version),
            (None, None) => (record.seen_position, POLICY_VERSION),
        };
        let impossible_read = || {
            let cause = format!("its writer cannot have decided it on position {read}");
            Ok(Some(Discrepancy { job: None, field: "positionRead", cause }.at(Check::Decision, position)))
        };
        if !could_have_read(position, read) || round.is_some_and(|round| read < round.epoch) {
            return impossible_read();
        }
        if self.span.holds(position) {
            self.count_if_skipped(record, position, read, policy_version);
        }
        self.findings.needs_earlier_state |= (self.plan.base..self.earliest_state).contains(&read);
        if !self.span.has_state(read) {
            return Ok(None);
        }
        // The state is missing only if the record was built to decode in two ways.
        let Some((state, followers)) = self.read_states.get_mut(&read).zip(self.followers.as_ref()) else {
            return impossible_read();
        };

        let counts = &mut self.findings.counts;
        if let Some(round) = round {
            if policy_version == POLICY_VERSION {
                let Some(decided) = &state.round else { return impossible_read() };
                if let Some(found) = round_diff::first_difference(round, decided) {
                    return Ok(Some(found.at(Check::Decision, position)));
                }
                counts.rounds += 1;
            }
            return Ok(state.broken_invariant(round, followers)?.map(|found| found.at(Check::Invariant, position)));
        }
        if policy_version == POLICY_VERSION {
            match state.others.check(record, changes)? {
                None => counts.others += 1,
                Some(_) if state.others.is_from_first_release(record) => counts.on_trust += 1,
                Some(found) => return Ok(Some(found.at(Check::Decision, position))),
            }
        }
        Ok(None)
    }

    /// Notes a decision that no span of this audit can make again.
    fn count_if_skipped(&mut self, record: &Record, position: Position, read: Position, policy_version: u32) {
        let is_round = matches!(record.body, Some(Body::Round(_)));
        let reason = match policy_version {
            _ if read < self.plan.base => SkipReason::Archived,
            POLICY_VERSION if is_round => return self.findings.skipped.end_group(),
            POLICY_VERSION => return,
            _ => SkipReason::OtherPolicy,
        };
        let skipped = SkippedRounds::one(position, is_round, reason, policy_version);
        if self.plan.is_completed(&skipped) {
            self.findings.counts.earlier += 1;
            self.findings.skipped.end_group();
        } else {
            self.findings.skipped.add(skipped, self.state.progress.epoch);
        }
    }
}

impl StateFollowers {
    /// Works out what the records that have read the current state are compared with.
    fn prepare_for(&mut self, readers: &StateReaders, state: &Arc<Snapshot>) -> Result<ReadState, Error> {
        let decisions = if readers.has_round_of_this_policy { Some(self.rounds.decide(state)?) } else { None };
        Ok(ReadState {
            round: decisions.map(|decisions| round_record(&decisions, state)),
            limits: if readers.has_round { self.invariants.limit_checker(state)? } else { None },
            neighbours: self.constraints.checker(state),
            others: DecisionChecker::new(state.clone(), self.nodes.clone()),
            needed_until: readers.last,
        })
    }
}

impl ReadState {
    /// Holds a round of any policy to the limits and the pods' rules of the state that it has read.
    fn broken_invariant(&self, round: &Round, followers: &StateFollowers) -> Result<Option<Discrepancy>, Error> {
        if let Some(limits) = &self.limits
            && let Some(exceeded) = limits.check_round(round, followers.invariants.allocations())?
        {
            return Ok(Some(exceeded));
        }
        self.neighbours.as_ref().map_or(Ok(None), |neighbours| neighbours.check_round(round))
    }
}

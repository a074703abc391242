//! The audit's main loop: it folds the journal, decides each round again, and checks the invariants on the way.
//!
//! A round was decided on an earlier state than the one that it lands on, since other records may come between. Its
//! record names the position that it read. The look-ahead tells which positions those are, and the fold stops at each
//! of them to decide, and at each round to compare.

use std::collections::BTreeMap;

use muster_control::{RoundDriver, round_record};
use muster_ingester::REPEAT_WINDOW;
use muster_log::{Log, LogEntry};
use muster_model::Position;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Record, Round};
use muster_replay::{Error, Period, Replayer, Until};
use muster_scheduler::POLICY_VERSION;
use prost::Message;

use crate::invariants::InvariantChecker;
use crate::limits::LimitChecker;
use crate::lookahead::Lookahead;
use crate::neighbours::{ConstraintWatch, NeighbourChecker};
use crate::report::{Anchor, AuditReport, Check, Difference, Discrepancy, SkipReason, SkippedRounds};
use crate::{round_diff, span};

/// Audits the records of `period`, and stops at the first difference. `show_progress` gets the position that has been
/// reached, and the position to reach.
///
/// What the audit finds is in the report. An error means that the audit could not be carried out.
pub fn audit(
    log: &dyn Log,
    period: Period,
    anchors: &[Anchor],
    mut show_progress: impl FnMut(Position, Position),
) -> Result<AuditReport, Error> {
    // A journal whose past was archived begins with a checkpoint. Otherwise its base is the empty state at position 0.
    let mut replayer = Replayer::at(log, None, Until::Position(log.base()), |_, _| ())?;
    let base = replayer.state().progress.clone();
    if anchors.iter().any(|&(position, _)| position < base.position) {
        return Err(Error::Archived { base: base.position, time: base.time });
    }
    let span = span::positions(log, &base, replayer.end, period)?;
    let before_span = *span.start() - 1;
    let last = *span.end();
    let mut lookahead = Lookahead::new(log, &base, replayer.end, span.clone(), anchors)?;
    let base_digest = if base.position > 0 { Some(replayer.state().digest()?) } else { None };

    // Nothing but the chain is checked before the span, or before the first state that one of its rounds has read.
    while let stop = lookahead.next_stop(replayer.position())?.min(before_span)
        && replayer.advance(Until::Position(stop))?.is_some()
    {
        show_progress(replayer.position(), last);
    }

    let base_anchor = (base.position, base.hash);
    let mut auditor = Auditor {
        rounds: RoundDriver::load(replayer.state())?,
        invariants: InvariantChecker::load(replayer.state())?,
        constraints: ConstraintWatch::load(replayer.state())?,
        replayer,
        lookahead,
        base_position: base.position,
        expected_rounds: BTreeMap::new(),
        last_decided_round: 0,
        report: AuditReport {
            span,
            beginning: base_digest.map(|digest| (base_anchor, digest)),
            head: base_anchor,
            time: base.time,
            sealed_through: base.position,
            rounds_decided: 0,
            skipped_rounds: Vec::new(),
            difference: None,
        },
    };
    while auditor.report.difference.is_none() && auditor.check_next_batch()? {
        show_progress(auditor.replayer.position(), last);
    }
    auditor.finish()
}

/// An audit in progress.
struct Auditor {
    replayer: Replayer,
    lookahead: Lookahead,
    rounds: RoundDriver,
    invariants: InvariantChecker,
    constraints: ConstraintWatch,
    /// The position at which the journal begins.
    base_position: Position,
    /// For each position that a round still to come has read, what that round is compared with.
    expected_rounds: BTreeMap<Position, ExpectedRound>,
    /// The position of the latest round that was decided again. Skipped rounds are not grouped across it.
    last_decided_round: Position,
    report: AuditReport,
}

/// What the rounds that read one position are compared with.
struct ExpectedRound {
    /// What this release decides there. It is `None` if all those rounds are of other policy versions.
    decided: Option<Round>,
    /// This is `None` if nothing was limited at that position.
    limits: Option<LimitChecker>,
    /// This is `None` if no job had had rules about other pods by then.
    neighbours: Option<NeighbourChecker>,
    /// The position of the last of those rounds.
    needed_until: Position,
}

impl Auditor {
    /// Folds and checks the records up to the next round, or the next position that a round has read. Returns false if
    /// no record was left.
    fn check_next_batch(&mut self) -> Result<bool, Error> {
        self.decide_if_read_by_a_round()?;
        let stop = self.lookahead.next_stop(self.replayer.position())?;
        let Some(batch) = self.replayer.advance_through(Until::Position(stop), is_round)? else { return Ok(false) };
        let changes = &batch.folded.changes;
        self.rounds.follow(changes);
        self.constraints.follow(changes);

        let last_entry = batch.entries.last().expect("a batch has records");
        let position = last_entry.position;
        let round = decode_round(last_entry).unwrap_or_default();
        // A refused round has no effect, whatever it holds.
        let took_effect = is_round(last_entry) && batch.accepted().any(|(entry, _)| entry.position == position);
        let is_audited = took_effect && self.report.span.contains(&position);
        let wrong_round = if is_audited { self.check_round(&round, position)? } else { None };

        self.expected_rounds.retain(|_, expected| expected.needed_until > position);
        for limits in self.expected_rounds.values_mut().filter_map(|expected| expected.limits.as_mut()) {
            limits.follow(changes);
        }
        let broken_invariant = self.invariants.check_batch(&batch.folded, &round)?;
        self.report.difference = wrong_round.or(broken_invariant.map(|found| found.at(Check::Invariant, position)));
        Ok(true)
    }

    /// If a later round was decided on the current state, this works out what that round must be.
    fn decide_if_read_by_a_round(&mut self) -> Result<(), Error> {
        let state = self.replayer.state();
        let position = self.replayer.position();
        let Some(readers) = self.lookahead.take_rounds_that_read(position)? else { return Ok(()) };
        let decided =
            if readers.any_of_this_policy { Some(round_record(&self.rounds.decide(state)?, state)) } else { None };
        let limits = self.invariants.limit_checker(state);
        let neighbours = self.constraints.checker(state);
        self.expected_rounds
            .insert(position, ExpectedRound { decided, limits, neighbours, needed_until: readers.last_round });
        Ok(())
    }

    /// Checks the round that was recorded at `position`.
    fn check_round(&mut self, round: &Round, position: Position) -> Result<Option<Difference>, Error> {
        let read = round.position_read;
        if read < round.epoch || read >= position || position - read > REPEAT_WINDOW {
            let cause = format!("a leader since position {} cannot have decided it on position {read}", round.epoch);
            return Ok(Some(Discrepancy { job: None, field: "positionRead", cause }.at(Check::Decision, position)));
        }
        if read < self.base_position {
            self.report_skipped(round, position, SkipReason::Archived);
            return Ok(None);
        }

        let expected = self.expected_rounds.get(&read).expect("the look-ahead has noted every read within the window");
        let decided = expected.decided.as_ref().filter(|_| round.policy_version == POLICY_VERSION);
        if let Some(found) = decided.and_then(|decided| round_diff::first_difference(round, decided)) {
            return Ok(Some(found.at(Check::Decision, position)));
        }
        let exceeded_limit = match &expected.limits {
            Some(limits) => limits.check_round(round, self.invariants.allocations())?,
            None => None,
        };
        let broken_rule = match &expected.neighbours {
            Some(neighbours) => neighbours.check_round(round)?,
            None => None,
        };
        if decided.is_some() {
            self.report.rounds_decided += 1;
            self.last_decided_round = position;
        } else {
            self.report_skipped(round, position, SkipReason::OtherPolicy);
        }
        Ok(exceeded_limit.or(broken_rule).map(|found| found.at(Check::Invariant, position)))
    }

    /// Adds a round that was not decided again to the report, in one group with those before it if they are alike.
    fn report_skipped(&mut self, round: &Round, position: Position, reason: SkipReason) {
        let policy_version = round.policy_version;
        let release = self.lookahead.release_of(round.epoch).map(str::to_owned);
        if let Some(group) = self.report.skipped_rounds.last_mut()
            && group.last > self.last_decided_round
            && group.reason == reason
            && group.policy_version == policy_version
            && group.release == release
        {
            group.last = position;
            group.rounds += 1;
            return;
        }
        let group = SkippedRounds { first: position, last: position, rounds: 1, reason, policy_version, release };
        self.report.skipped_rounds.push(group);
    }

    fn finish(self) -> Result<AuditReport, Error> {
        let Self { replayer, mut lookahead, mut report, .. } = self;
        if report.difference.is_none() {
            lookahead.read_to_last_anchor()?;
        }
        let reached = &replayer.state().progress;
        report.head = (reached.position, reached.hash);
        report.time = reached.time;
        report.sealed_through = lookahead.sealed_through().min(reached.position);
        report.difference = report.difference.or(lookahead.into_difference());
        Ok(report)
    }
}

fn is_round(entry: &LogEntry) -> bool {
    Record::kind_of(&entry.bytes) == "round"
}

fn decode_round(entry: &LogEntry) -> Option<Round> {
    if !is_round(entry) {
        return None;
    }
    match Record::decode(&entry.bytes[..]).ok()?.body? {
        Body::Round(round) => Some(round),
        _ => None,
    }
}

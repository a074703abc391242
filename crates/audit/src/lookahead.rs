//! Reads the journal ahead of a span's fold, and cuts the fold's way into *legs*.
//!
//! A decision was made on an earlier state than the one that it lands on, since other records may come between. A leg
//! ends at each state that a later record has read, and at each round. The fold refuses a record whose writer was more
//! than `REPEAT_WINDOW` records behind, so that is how far ahead this must read. The hash chain is checked here too, so
//! that the fold never goes into records that were tampered with.

use std::collections::{BTreeMap, VecDeque};

use muster_ingester::{Progress, REPEAT_WINDOW};
use muster_log::{LogEntry, LogReader};
use muster_model::Position;
use muster_proto::v1::claim::Duty;
use muster_replay::Error;
use muster_scheduler::POLICY_VERSION;
use prost::Message;

use crate::chain_check::ChainCheck;
use crate::kept_state::KeepPoint;
use crate::outline::RecordOutline;
use crate::plan::{AuditPlan, Span};

const MAX_LEG_RECORDS: Position = 4096;

/// Consecutive records that can be folded without a stop. A span's first leg is empty, and stands for its first state.
#[derive(Default)]
pub struct Leg {
    /// The position of the last record.
    pub through: Position,
    /// The positions of the audited records that hold a decision. Only the last record can be a round.
    pub decisions: Vec<Position>,
    /// No job that was submitted after this position has been put on hold.
    pub holds_through: Position,
    /// The later records that have read the state after the leg.
    pub readers: Option<StateReaders>,
    /// Whether the records after the leg are checked, and not only folded.
    pub starts_checks: bool,
    /// Whether the state after the leg is the one to keep for the next audit.
    pub keeps_state: bool,
}

/// The records that were decided on the state at one position.
#[derive(Default)]
pub struct StateReaders {
    /// The position of the last of them.
    pub last: Position,
    pub has_round: bool,
    /// Whether one is a round of this release's policy version, and so can be decided again.
    pub has_round_of_this_policy: bool,
}

/// A second reader of the journal, which stays ahead of the fold.
pub struct Lookahead<'a> {
    plan: &'a AuditPlan<'a>,
    span: Span,
    reader: Box<dyn LogReader>,
    pub chain: ChainCheck,
    /// The release of Muster that each scheduler ran, by its epoch, which is the position of its claim.
    pub release_by_epoch: BTreeMap<Position, String>,
    origin: Position,
    /// Where the latest leg has ended.
    planned_through: Option<Position>,
    /// The span's end, or the last record that has read one of its states if that is later.
    needed_through: Position,
    readers_by_position: BTreeMap<Position, StateReaders>,
    decisions: VecDeque<Position>,
    rounds: VecDeque<Position>,
    holds_through: Position,
    keep_point: KeepPoint,
}

impl<'a> Lookahead<'a> {
    /// `origin` describes the state from which the span is folded.
    pub fn new(plan: &'a AuditPlan<'a>, span: Span, origin: &Progress) -> Result<Self, Error> {
        Ok(Self {
            plan,
            span,
            reader: plan.log.read_after(origin.position)?,
            chain: ChainCheck::new(plan, origin),
            release_by_epoch: BTreeMap::new(),
            origin: origin.position,
            planned_through: None,
            needed_through: span.end,
            readers_by_position: BTreeMap::new(),
            decisions: VecDeque::new(),
            rounds: VecDeque::new(),
            holds_through: origin.position,
            keep_point: KeepPoint::between(span.start, plan.last),
        })
    }

    /// Returns `None` when the span is done, or when the next record is in doubt.
    pub fn next_leg(&mut self) -> Result<Option<Leg>, Error> {
        let furthest = self.planned_through.map_or(self.origin, |planned| planned + MAX_LEG_RECORDS);
        self.read_through(furthest.min(self.span.end) + REPEAT_WINDOW)?;
        let through = self.planned_through.map_or(furthest, |planned| self.next_stop(planned).min(furthest));
        if self.planned_through.is_some_and(|planned| through <= planned) {
            // An anchor beyond the audited records vouches for them too.
            let last_anchor = self.chain.last_anchor_ahead().filter(|_| self.span.is_last);
            return self.read_through(last_anchor.unwrap_or(0)).map(|()| None);
        }
        self.planned_through = Some(through);
        self.rounds.pop_front_if(|round| *round == through);
        let decision_count = self.decisions.partition_point(|&position| position <= through);
        let readers = self.readers_by_position.remove(&through);
        let is_before_audited = (self.span.start.max(self.plan.first - 1)..self.span.end).contains(&through);
        Ok(Some(Leg {
            through,
            decisions: self.decisions.drain(..decision_count).collect(),
            holds_through: self.holds_through,
            starts_checks: readers.is_some() || is_before_audited,
            readers,
            keeps_state: self.keep_position() == Some(through),
        }))
    }

    /// How far a fold at `position` may go without passing a state that is needed, or a record in doubt.
    fn next_stop(&self, position: Position) -> Position {
        let needed_states = [
            self.readers_by_position.keys().next().copied(),
            self.rounds.front().copied(),
            self.keep_position(),
            Some(self.span.start),
            Some(self.span.end),
            Some(self.plan.first - 1),
        ];
        let ahead = needed_states.into_iter().flatten().filter(|&stop| stop > position);
        ahead.chain(self.chain.sound_through()).fold(self.needed_through, Position::min)
    }

    fn keep_position(&self) -> Option<Position> {
        self.keep_point.position().filter(|&position| position < self.span.end || self.span.is_last)
    }

    fn read_through(&mut self, position: Position) -> Result<(), Error> {
        while self.chain.needs_more_records(self.plan.last) && self.chain.position() < position {
            for entry in self.reader.next_nonempty_batch()? {
                if self.chain.needs_more_records(self.plan.last) && self.chain.add(&entry) {
                    self.note(&entry);
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, entry: &LogEntry) {
        let position = entry.position;
        // The fold refuses what does not decode.
        let mut outline = RecordOutline::decode(&entry.bytes[..]).unwrap_or_default();
        self.keep_point.note(entry, &outline);
        if outline.may_hold() {
            self.holds_through = position;
        }
        if let Some(claim) = outline.claim.take().filter(|claim| claim.duty() == Duty::Scheduler)
            && !claim.release.is_empty()
        {
            self.release_by_epoch.insert(position, claim.release);
        }

        let read_by_other = outline.read_by_decision();
        let is_audited = position > self.span.start && (self.plan.first..=self.plan.last).contains(&position);
        if !is_audited || outline.round.is_none() && read_by_other.is_none() {
            return;
        }
        self.decisions.push_back(position);
        if let Some(read) = read_by_other {
            self.add_reader(read, position);
        }
        if let Some(round) = outline.round {
            self.rounds.push_back(position);
            if let Some(readers) = self.add_reader(round.position_read, position) {
                readers.has_round = true;
                readers.has_round_of_this_policy |= round.policy_version == POLICY_VERSION;
            }
        }
    }

    /// Notes that the record at `position` has read a state, if that state is one of the span's.
    fn add_reader(&mut self, read: Position, position: Position) -> Option<&mut StateReaders> {
        if !self.span.has_state(read) || !could_have_read(position, read) {
            return None;
        }
        self.needed_through = self.needed_through.max(position);
        let readers = self.readers_by_position.entry(read).or_default();
        readers.last = position;
        Some(readers)
    }
}

/// Whether the writer of the record at `position` can have read the state at `read`.
pub fn could_have_read(position: Position, read: Position) -> bool {
    read < position && position - read <= REPEAT_WINDOW
}

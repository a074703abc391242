//! Checks the hash chain and the anchors, from one state of the journal onwards.

use muster_ingester::Progress;
use muster_ingester::chain::{ChainMismatch, ChainVerifier, to_hex};
use muster_log::LogEntry;
use muster_model::Position;

use crate::plan::AuditPlan;
use crate::report::{Anchor, Check, Difference, OrderedDifference};

pub struct ChainCheck {
    chain: ChainVerifier,
    /// The position after which the checked records begin.
    origin: Position,
    journal_end: Position,
    /// The anchors that have not been reached yet. The nearest is last.
    anchors_ahead: Vec<Anchor>,
    /// The position of the latest anchor that has been passed, or else the journal's base.
    last_anchor: Position,
    mismatch: Option<OrderedDifference>,
}

impl ChainCheck {
    pub fn new(plan: &AuditPlan, origin: &Progress) -> Self {
        let (passed, ahead) = plan.anchors.split_at(plan.anchors.partition_point(|(at, _)| *at < origin.position));
        let mut check = Self {
            chain: ChainVerifier::after(origin),
            origin: origin.position,
            journal_end: plan.journal_end,
            anchors_ahead: ahead.iter().rev().copied().collect(),
            last_anchor: passed.last().map_or(plan.base, |&(position, _)| position),
            mismatch: None,
        };
        check.check_anchors();
        check
    }

    /// The position of the last record that was added.
    pub fn position(&self) -> Position {
        let (position, _) = self.chain.head();
        position
    }

    /// The last position that is worth auditing, if a hash has been wrong.
    pub fn sound_through(&self) -> Option<Position> {
        self.mismatch.as_ref().map(|mismatch| mismatch.sound_through)
    }

    /// The position of the furthest anchor that has not been reached.
    pub fn last_anchor_ahead(&self) -> Option<Position> {
        self.anchors_ahead.first().map(|&(position, _)| position)
    }

    /// Once `last` is confirmed and every anchor is met, later records have no bearing on the records up to it.
    pub fn needs_more_records(&self, last: Position) -> bool {
        let is_undecided = self.chain.intact() < last || !self.anchors_ahead.is_empty();
        is_undecided && self.mismatch.is_none() && self.position() < self.journal_end
    }

    /// The last position whose hash a later record or an anchor has confirmed. The origin confirms nothing.
    pub fn sealed_through(&self) -> Position {
        let intact = self.chain.intact();
        if intact > self.origin { intact.max(self.last_anchor) } else { self.last_anchor }
    }

    /// Checks the next record, and returns whether it agrees with the chain.
    pub fn add(&mut self, entry: &LogEntry) -> bool {
        let Err(ChainMismatch { intact, seen, reported_at: reporter }) = self.chain.add(entry) else {
            self.check_anchors();
            return true;
        };
        let cause = format!(
            "one was changed, dropped, added or moved, since the writer of record {reporter} had seen another journal \
             up to position {seen}"
        );
        // The record that shows the mismatch may itself be what was changed, so it is among those in doubt.
        let difference = hash_difference(Check::Chain, intact + 1, reporter, cause);
        self.mismatch = Some(OrderedDifference { sound_through: intact, difference });
        false
    }

    /// Returns what was wrong with the chain or the anchors. Call this when there is nothing more to read.
    pub fn into_difference(self) -> Option<OrderedDifference> {
        if self.mismatch.is_some() {
            return self.mismatch;
        }
        let end = self.journal_end;
        let &(missing, _) = self.anchors_ahead.iter().rfind(|(position, _)| *position > end)?;
        let cause = format!("the journal was cut short, since it ends at position {end}");
        Some(OrderedDifference {
            sound_through: end,
            difference: hash_difference(Check::Anchor, end + 1, missing, cause),
        })
    }

    /// Checks the anchors at the position that has just been read.
    fn check_anchors(&mut self) {
        let (position, hash) = self.chain.head();
        while let Some((_, expected)) = self.anchors_ahead.pop_if(|(anchored, _)| *anchored == position) {
            if expected != hash {
                let cause =
                    format!("at position {position} it is {}, and {} was expected", to_hex(&hash), to_hex(&expected));
                let difference = hash_difference(Check::Anchor, self.last_anchor + 1, position, cause);
                self.mismatch = Some(OrderedDifference { sound_through: position, difference });
                return;
            }
            self.last_anchor = position;
        }
    }
}

/// A wrong hash, whose cause lies in one of the records from `first` to `last`.
fn hash_difference(check: Check, first: Position, last: Position, cause: String) -> Difference {
    Difference { check, first: first.min(last), last, job: None, field: "hash", cause }
}

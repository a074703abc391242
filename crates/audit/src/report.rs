//! What an audit did and found.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use muster_ingester::chain;
use muster_model::{JobId, Position, Time};
use muster_proof::HeadReport;

use crate::kept_state::KeptState;
use crate::skipped::SkippedRounds;

/// A position of the journal, and the hash of all records up to it. Somebody who keeps an anchor can prove later that
/// those records were not changed.
pub type Anchor = (Position, chain::Hash);

/// Writes an anchor as `POSITION:HASH`.
pub fn format_anchor((position, hash): Anchor) -> String {
    format!("{position}:{}", chain::to_hex(&hash))
}

pub fn parse_anchor(text: &str) -> Option<Anchor> {
    let (position, hash) = text.trim().split_once(':')?;
    position.parse().ok().zip(chain::from_hex(hash))
}

/// The outcome of an audit that could be carried out, whether or not the journal passed.
#[derive(Debug)]
#[non_exhaustive]
pub struct AuditReport {
    /// The hash that tells this journal from others.
    pub journal: chain::Hash,
    /// The positions of the records that the result is about.
    pub span: RangeInclusive<Position>,
    /// The first record that this audit has checked. An earlier audit's statement covers the span up to there.
    pub checked_since: Position,
    /// The first record that this audit has read and folded.
    pub folded_since: Position,
    /// A shortened copy of a journal begins with a checkpoint, which the audit has to trust. This is that
    /// checkpoint's position and hash, and the digest of its state.
    pub beginning: Option<(Anchor, chain::Hash)>,
    /// How far the audit came. Without a difference, that is the end of the span.
    pub head: Anchor,
    /// The journal's time at `head`.
    pub time: Time,
    /// The last record whose hash a later record or an anchor confirms. A change to one after it would not be noticed.
    pub sealed_through: Position,
    /// How many rounds were decided again, with the recorded result.
    pub rounds_decided: u64,
    /// The same for the records of retries, expiries, pruning and workloads' steps.
    pub others_decided: u64,
    /// How many decisions of either kind were made again by earlier audits, as their statements say.
    pub decided_earlier: u64,
    /// How many of the other decisions of release 0.1.0 did not come out as recorded. Those records do not say what
    /// they were decided on, so no release can tell whether they are right.
    pub taken_on_trust: u64,
    /// The decisions that could not be made again, in order. They were checked for the invariants only.
    pub skipped_rounds: Vec<SkippedRounds>,
    /// How many checkpoints were found to hold the state that the records lead to.
    pub checkpoints_verified: u64,
    /// The positions of the checkpoints that no server would use, because they are damaged or of another history.
    pub checkpoints_passed_over: Vec<Position>,
    /// The state that was put into the request's folder, for the next audit.
    pub kept_state: Option<KeptState>,
    /// Further lines for the statement, by their first word.
    pub extensions: BTreeMap<String, String>,
    /// What the cell's signed heads say, if they were to be checked and the audit came that far.
    pub heads: Option<HeadReport>,
    /// The first thing that was found wrong.
    pub difference: Option<Difference>,
}

/// How many decisions of one span were made again. See the fields of [`AuditReport`].
#[derive(Clone, Copy, Default)]
pub(crate) struct DecisionCounts {
    pub rounds: u64,
    pub others: u64,
    pub earlier: u64,
    pub on_trust: u64,
}

impl AuditReport {
    pub fn result(&self) -> AuditResult {
        let has_doubts = self.heads.as_ref().is_some_and(|heads| !heads.doubts.is_empty());
        match self.result_for_records() {
            AuditResult::Passed if has_doubts => AuditResult::Incomplete,
            result => result,
        }
    }

    /// Leaves out what the heads could not settle. A statement then says nothing of heads, as if no key had been given.
    pub(crate) fn result_for_records(&self) -> AuditResult {
        if self.difference.is_some() {
            AuditResult::Failed
        } else if self.skipped_rounds.is_empty() {
            AuditResult::Passed
        } else {
            AuditResult::Incomplete
        }
    }
}

/// An audit's outcome in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditResult {
    /// Every check held, and no decision of the span was left for another release or journal.
    Passed,
    /// A difference was found.
    Failed,
    /// No difference was found, but some decisions could not be made again, or the signed heads leave a doubt.
    Incomplete,
}

impl AuditResult {
    pub const ALL: [Self; 3] = [Self::Passed, Self::Failed, Self::Incomplete];

    /// The word for it in reports and statements.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Incomplete => "incomplete",
        }
    }
}

/// The check that found a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// Each record must carry the hash of the journal as far as its writer had read it.
    Chain,
    /// The journal must have each anchor's hash at that anchor's position.
    Anchor,
    /// Deciding again must give what was recorded.
    Decision,
    /// Capacities, limits, whole gangs and one live run for a job must hold.
    Invariant,
    /// A checkpoint must hold the state that the records before it lead to.
    Checkpoint,
    /// The cell's signed heads must vouch for the journal, and none may contradict it.
    Head,
}

/// Something that is wrong with a journal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    pub check: Check,
    /// The fault lies in one of the records from `first` to `last`. A broken chain cannot always tell in which.
    pub first: Position,
    pub last: Position,
    /// The job that it concerns, if there is one.
    pub job: Option<JobId>,
    /// The field of a decision that differs, or the name of the invariant that is broken.
    pub field: &'static str,
    /// What is wrong, in words.
    pub cause: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.first == self.last {
            write!(formatter, "record {}", self.first)?;
        } else {
            write!(formatter, "records {} to {}", self.first, self.last)?;
        }
        if let Some(job) = self.job {
            write!(formatter, ", job {job}")?;
        }
        write!(formatter, ", {}: {}", self.field, self.cause)
    }
}

/// A [`Difference`] with its place among those that other spans may have found.
pub(crate) struct OrderedDifference {
    /// The last position that is still worth auditing.
    pub sound_through: Position,
    pub difference: Difference,
}

/// A [`Difference`] as a checker returns it. The auditor adds the check and the record's position.
pub(crate) struct Discrepancy {
    pub job: Option<JobId>,
    pub field: &'static str,
    pub cause: String,
}

impl Discrepancy {
    pub fn for_job(job: JobId, field: &'static str, cause: String) -> Self {
        Self { job: Some(job), field, cause }
    }

    pub fn at(self, check: Check, position: Position) -> Difference {
        Difference { check, first: position, last: position, job: self.job, field: self.field, cause: self.cause }
    }
}

//! What an audit is asked to do, and what follows from that: which records it checks, and in which spans.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64};

use muster_ingester::chain::{self, Hash};
use muster_ingester::{Checkpoint, Progress};
use muster_log::Log;
use muster_model::{Position, require};
use muster_proof::TreeOrigin;
use muster_replay::{CheckpointStore, Error, Period, Until};
use muster_scheduler::POLICY_VERSION;

use crate::heads::{HeadCheck, HeadRequest};
use crate::kept_state::KeptState;
use crate::period;
use crate::report::{Anchor, AuditResult};
use crate::skipped::{SkipReason, SkippedRounds};
use crate::statement::Statement;

/// What to audit, and with what help.
#[derive(Clone, Copy)]
pub struct AuditRequest<'a> {
    pub period: Period,
    pub anchors: &'a [Anchor],
    /// The journal's checkpoints, which are verified, and between which spans are audited side by side.
    pub checkpoints: Option<&'a CheckpointStore>,
    /// The statements of earlier audits. The caller has verified their signatures.
    pub statements: &'a [Statement],
    /// Whether to check again what the statements cover. They then only stand in for what this release cannot decide.
    pub is_whole: bool,
    /// The folder that has the state which an earlier audit kept, and in which this audit keeps its own.
    pub state_folder: Option<&'a Path>,
    /// Without this, the cell's signed heads are not checked.
    pub heads: Option<HeadRequest<'a>>,
}

impl Default for AuditRequest<'_> {
    fn default() -> Self {
        Self {
            period: Period::ALL,
            anchors: &[],
            checkpoints: None,
            statements: &[],
            is_whole: false,
            state_folder: None,
            heads: None,
        }
    }
}

/// A part of the journal that one pipeline audits: the records after the state at `start`, up to `end`.
///
/// A decision is made again by the span that has the state which it read, even if its record lies in a later span.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Position,
    pub end: Position,
    pub is_first: bool,
    pub is_last: bool,
}

impl Span {
    /// Whether the record at this position is one of the span's.
    pub fn holds(self, position: Position) -> bool {
        self.start < position && position <= self.end
    }

    /// Whether the state at this position is one of the span's. That at its end belongs to the next.
    pub fn has_state(self, position: Position) -> bool {
        (self.start..self.end).contains(&position)
    }
}

/// What all spans of an audit share.
pub struct AuditPlan<'a> {
    pub log: &'a dyn Log,
    pub request: AuditRequest<'a>,
    /// The hash that tells this journal from others.
    pub identity: Hash,
    /// The position after which the journal's records begin. It is 0 unless the journal is a shortened copy.
    pub base: Position,
    pub journal_end: Position,
    /// The records from `first` to `last` are checked. There are none if the predecessor covers the whole period.
    pub first: Position,
    pub last: Position,
    /// The anchors of the request and of the statements, in order.
    pub anchors: Vec<Anchor>,
    /// The statements that count.
    statements: Vec<&'a Statement>,
    /// The statement that covers the period up to `first`.
    pub predecessor: Option<&'a Statement>,
    pub(crate) heads: Option<HeadCheck<'a>>,
    /// How many records the spans have folded between them.
    pub folded: AtomicU64,
    /// This is set once the result is known, so that the remaining spans give up.
    pub is_settled: AtomicBool,
}

impl<'a> AuditPlan<'a> {
    pub fn new(log: &'a dyn Log, request: AuditRequest<'a>) -> Result<Self, Error> {
        let base =
            if log.base() > 0 { Checkpoint::open(log.base_checkpoint()?)?.progress } else { Progress::default() };
        if request.anchors.iter().any(|&(position, _)| position < base.position) {
            return Err(Error::Archived { base: base.position, time: base.time });
        }
        let journal_end = log.end()?;
        let (first, last) = period::positions(log, &base, journal_end, request.period)?.into_inner();
        let identity = chain::identity(log)?.unwrap_or(chain::START);
        let statements = usable_statements(request.statements, identity, base.position)?;

        let covers_start = |statement: &Statement| {
            let (since, until) = statement.span.clone().into_inner();
            let begins_in_time = since == first || since < first && request.period.since.is_none();
            begins_in_time && until <= last && !statement.skipped.iter().any(is_for_this_release)
        };
        let candidates = statements.iter().copied().filter(|statement| !request.is_whole && covers_start(statement));
        let predecessor = candidates.max_by_key(|statement| (*statement.span.end(), statement.kept_state.is_some()));

        let heads = statements.iter().map(|statement| statement.head);
        let mut anchors: Vec<_> = request.anchors.iter().copied().chain(heads).collect();
        anchors.sort();
        Ok(Self {
            log,
            request,
            identity,
            base: base.position,
            journal_end,
            first: predecessor.map_or(first, |statement| statement.span.end() + 1),
            last,
            anchors,
            statements,
            predecessor,
            heads: request
                .heads
                .map(|heads| HeadCheck::new(heads, TreeOrigin::new(&identity, base.position), predecessor)),
            folded: AtomicU64::new(0),
            is_settled: AtomicBool::new(false),
        })
    }

    /// The state that the predecessor has kept, if nothing that this audit needs lies before it or is missing from it.
    pub fn usable_kept_state(&self) -> Option<KeptState> {
        let predecessor = self.predecessor?;
        let kept = predecessor.kept_state.filter(|_| self.heads.as_ref().is_none_or(HeadCheck::can_resume))?;
        // A hash can be checked only by reading up to it, and a statement counts only once its head has been.
        let completes = |statement: &Statement| predecessor.skipped.iter().any(|group| statement.completes(group));
        let has_earlier_anchor = self.request.anchors.iter().any(|&(position, _)| position < kept.position)
            || self.statements.iter().any(|statement| statement.head.0 < kept.position && completes(statement));
        let has_all_rows = kept.has_reader_tables || self.request.checkpoints.is_none();
        (kept.position >= self.base && has_all_rows && !has_earlier_anchor).then_some(kept)
    }

    /// Whether an earlier audit has decided again all that `group` stands for.
    pub fn is_completed(&self, group: &SkippedRounds) -> bool {
        self.statements.iter().any(|statement| statement.completes(group))
    }

    /// Cuts the way from the state at `origin` to the last record at each checkpoint.
    pub fn spans_from(&self, origin: Position) -> Result<Vec<Span>, Error> {
        let mut starts = vec![origin];
        if let Some(checkpoints) = self.request.checkpoints {
            let files = checkpoints.candidates(self.log, Until::Position(self.last))?;
            starts.extend(files.iter().map(|file| file.position).filter(|&position| position > origin));
        }
        starts.sort_unstable();
        starts.dedup();
        let span_at = |(index, &start): (usize, &Position)| {
            let next = starts.get(index + 1).copied();
            Span { start, end: next.unwrap_or(self.last), is_first: index == 0, is_last: next.is_none() }
        };
        Ok(starts.iter().enumerate().map(span_at).collect())
    }
}

/// Refuses a statement that vouches for nothing here, and leaves out those whose head the journal no longer has.
fn usable_statements(statements: &[Statement], identity: Hash, base: Position) -> Result<Vec<&Statement>, Error> {
    let mut usable = Vec::new();
    for statement in statements.iter().filter(|statement| !statement.span.is_empty()) {
        let name = format!("the statement on records {} to {}", statement.span.start(), statement.span.end());
        require!(statement.result != AuditResult::Failed, "{name} is of an audit that failed, and vouches for nothing");
        require!(statement.journal == identity, "{name} is of another journal, or this journal was replaced");
        if statement.head.0 < base {
            tracing::warn!("passing over {name}, since the journal begins after position {base}");
        } else {
            usable.push(statement);
        }
    }
    Ok(usable)
}

/// Whether this release can decide what another had to leave.
fn is_for_this_release(group: &SkippedRounds) -> bool {
    group.reason == SkipReason::OtherPolicy && group.policy_version == POLICY_VERSION
}

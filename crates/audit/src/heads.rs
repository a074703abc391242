//! Has `muster_proof` check the cell's signed heads against the records that the spans fold.
//!
//! A statement keeps the Merkle tree's frontier in its line `heads`, so the next audit with the same keys works out
//! only the new part of the tree.

use std::sync::{Mutex, MutexGuard, PoisonError};

use muster_index::{TreeFrontier, TreeHash};
use muster_ingester::Progress;
use muster_log::Log;
use muster_model::Position;
use muster_proof::{HeadAudit, HeadFault, PublicKey, SpanLeaves, StoredHeads, TreeMark, TreeOrigin, TrustedKeys};
use muster_replay::Error;

use crate::report::{AuditReport, Check, Difference};
use crate::statement::Statement;

const STATEMENT_WORD: &str = "heads";

/// The heads to check, and whose they must be.
#[derive(Clone, Copy)]
pub struct HeadRequest<'a> {
    pub keys: &'a [PublicKey],
    /// These must have been read before the log was opened.
    pub stored: &'a StoredHeads,
}

/// The check of the heads, which the spans and their merger share.
pub(crate) struct HeadCheck<'a> {
    request: HeadRequest<'a>,
    origin: TreeOrigin,
    /// Where the audit ended that this one goes on from, if it checked heads with the same keys.
    resumed: Option<TreeMark>,
    audit: Mutex<Option<HeadAudit>>,
}

impl<'a> HeadCheck<'a> {
    pub fn new(request: HeadRequest<'a>, origin: TreeOrigin, predecessor: Option<&Statement>) -> Self {
        let mut check = Self { request, origin, resumed: None, audit: Mutex::default() };
        check.resumed = predecessor.and_then(|statement| check.mark_in(statement));
        check
    }

    /// Otherwise the journal must be folded from its base.
    pub fn can_resume(&self) -> bool {
        self.resumed.is_some()
    }

    /// Starts anew, for spans that begin with this state.
    pub fn begin(&self, state: &Progress) {
        let at_base = || TreeMark { origin: self.origin, hash: state.hash, tree: TreeFrontier::default() };
        let start = self.resumed.clone().filter(|_| state.position > self.origin.base).unwrap_or_else(at_base);
        let trusted = TrustedKeys::new(self.request.keys.iter().cloned());
        *self.lock() = Some(HeadAudit::new(trusted, self.request.stored, start));
    }

    /// Records must come in order.
    pub fn absorb(&self, leaves: SpanLeaves) {
        self.lock().as_mut().expect("the check has begun").absorb(leaves);
    }

    /// Adds what the heads say to the report of an audit that has found no difference.
    pub fn finish(&self, log: &dyn Log, end: Position, report: &mut AuditReport) -> Result<(), Error> {
        let (heads, mark) = self.lock().take().expect("the check has begun").finish(log, end)?;
        if let Some(HeadFault { first, last, cause }) = heads.fault.clone() {
            report.difference = Some(Difference { check: Check::Head, first, last, job: None, field: "head", cause });
        } else if heads.doubts.is_empty() {
            let peaks = mark.tree.peaks().iter().map(|peak| format!(" {peak}"));
            report.extensions.insert(STATEMENT_WORD.into(), self.subject() + &peaks.collect::<String>());
        }
        report.sealed_through = report.sealed_through.max(heads.signed_through.min(report.head.0));
        report.heads = Some(heads);
        Ok(())
    }

    /// The start of the statement's line, which names the tree and the keys. The frontier follows.
    fn subject(&self) -> String {
        let keys: Vec<_> = self.request.keys.iter().map(PublicKey::to_string).collect();
        format!("{} {}", self.origin, keys.join(","))
    }

    fn mark_in(&self, statement: &Statement) -> Option<TreeMark> {
        let peaks = statement.extensions.get(STATEMENT_WORD)?.strip_prefix(&(self.subject() + " "))?;
        let peaks = peaks.split(' ').map(|peak| TreeHash::parse_hash(peak).ok()).collect::<Option<_>>()?;
        let (position, hash) = statement.head;
        let tree = TreeFrontier::from_peaks(position.checked_sub(self.origin.base)?, peaks)?;
        Some(TreeMark { origin: self.origin, hash, tree })
    }

    /// A panic of another thread ends the audit anyway.
    fn lock(&self) -> MutexGuard<'_, Option<HeadAudit>> {
        self.audit.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! Puts the findings of the spans together, in order.
//!
//! Only the first span starts from a state that is trusted. What a later one has found counts once the span before it
//! has ended in the very state with which it began.

use std::collections::BTreeMap;

use muster_ingester::Progress;
use muster_ingester::chain::{Hash, to_hex};
use muster_model::Position;
use muster_replay::Error;

use crate::kept_state::SavedState;
use crate::plan::{AuditPlan, Span};
use crate::report::{AuditReport, Check, DecisionCounts, Discrepancy, OrderedDifference};
use crate::skipped::SkipList;
use crate::span_checker::SpanFindings;

pub struct SpanMerger {
    report: AuditReport,
    /// The digest of the state in which the latest span has ended.
    end_digest: Option<Hash>,
    difference: Option<OrderedDifference>,
    skipped: SkipList,
    release_by_epoch: BTreeMap<Position, String>,
    saved_state: Option<SavedState>,
    needs_earlier_state: bool,
}

impl SpanMerger {
    /// `origin` describes the state from which the first span starts.
    pub fn new(plan: &AuditPlan, origin: &Progress) -> Self {
        if let Some(heads) = &plan.heads {
            heads.begin(origin);
        }
        let predecessor = plan.predecessor;
        let earlier_skipped = predecessor.iter().flat_map(|statement| &statement.skipped);
        let report = AuditReport {
            journal: plan.identity,
            span: predecessor.map_or(plan.first, |statement| *statement.span.start())..=plan.last,
            checked_since: plan.first,
            folded_since: origin.position + 1,
            beginning: predecessor.and_then(|statement| statement.beginning),
            head: (origin.position, origin.hash),
            time: origin.time,
            sealed_through: plan.base,
            rounds_decided: 0,
            others_decided: 0,
            decided_earlier: predecessor.map_or(0, |statement| statement.decided),
            taken_on_trust: predecessor.map_or(0, |statement| statement.taken_on_trust),
            skipped_rounds: Vec::new(),
            checkpoints_verified: 0,
            checkpoints_passed_over: Vec::new(),
            kept_state: None,
            extensions: BTreeMap::new(),
            heads: None,
            difference: None,
        };
        let mut merger = Self {
            report,
            end_digest: None,
            difference: None,
            skipped: SkipList::default(),
            release_by_epoch: BTreeMap::new(),
            saved_state: None,
            needs_earlier_state: false,
        };
        for group in earlier_skipped {
            if plan.is_completed(group) {
                merger.report.decided_earlier += group.rounds + group.other_decisions;
            } else {
                merger.report.skipped_rounds.push(group.clone());
            }
        }
        merger
    }

    /// Takes in the next span. Returns whether later spans can still change the result.
    pub fn add(&mut self, plan: &AuditPlan, span: Span, mut findings: SpanFindings) -> Result<bool, Error> {
        if let Some((reached, found)) = self.end_digest.zip(findings.start_digest)
            && reached != found
        {
            let cause = format!(
                "the checkpoint at this position holds the state {}, and the records lead to {}",
                to_hex(&found),
                to_hex(&reached)
            );
            let difference = Discrepancy { job: None, field: "digest", cause }.at(Check::Checkpoint, span.start);
            self.note(OrderedDifference { sound_through: span.start, difference });
            return Ok(false);
        }
        if let Some(error) = findings.error {
            return if self.difference.is_some() { Ok(false) } else { Err(error) };
        }
        if findings.needs_earlier_state {
            self.needs_earlier_state = true;
            return Ok(false);
        }

        if let Some(heads) = &plan.heads {
            heads.absorb(findings.leaves);
        }
        let report = &mut self.report;
        let DecisionCounts { rounds, others, earlier, on_trust } = findings.counts;
        report.rounds_decided += rounds;
        report.others_decided += others;
        report.decided_earlier += earlier;
        report.taken_on_trust += on_trust;
        if findings.starts_at_checkpoint {
            report.checkpoints_verified += 1;
        } else if !span.is_first {
            report.checkpoints_passed_over.push(span.start);
        }
        report.head = (findings.reached.position, findings.reached.hash);
        report.time = findings.reached.time;
        report.sealed_through = report.sealed_through.max(findings.sealed_through);
        self.release_by_epoch.append(&mut findings.release_by_epoch);
        self.skipped.append(findings.skipped, &self.release_by_epoch);
        self.saved_state = self.saved_state.take().or(findings.saved_state);
        self.end_digest = findings.end_digest;
        if let Some(difference) = findings.difference {
            self.note(difference);
        }
        // A span looks beyond its end, and the next one may find something before that.
        Ok(self.end_digest.is_some() && self.difference.as_ref().is_none_or(|found| found.sound_through > span.end))
    }

    fn note(&mut self, found: OrderedDifference) {
        if self.difference.as_ref().is_none_or(|earlier| found.sound_through < earlier.sound_through) {
            self.difference = Some(found);
        }
    }

    /// Returns `None` if a decision has read a state from before the first span.
    pub fn finish(self, plan: &AuditPlan) -> Result<Option<AuditReport>, Error> {
        if self.needs_earlier_state {
            return Ok(None);
        }
        let mut report = self.report;
        report.sealed_through = report.sealed_through.min(report.head.0);
        report.skipped_rounds.extend(self.skipped.into_groups());
        report.difference = self.difference.map(|found| found.difference);
        if let Some(heads) = plan.heads.as_ref().filter(|_| report.difference.is_none()) {
            heads.finish(plan.log, plan.journal_end, &mut report)?;
        }
        report.kept_state =
            self.saved_state.filter(|_| report.difference.is_none()).map(SavedState::keep).transpose()?;
        Ok(Some(report))
    }
}

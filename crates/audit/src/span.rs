//! Audits one span, with a thread for each stage: looking ahead, reading, folding and checking.
//!
//! The fold is the one stage that nothing can share, so it does nothing else. A stage ends when a neighbour has.

use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use muster_model::Position;
use muster_replay::{Error, Replayer, Until};

use crate::kept_state::{FileHashes, SavedState};
use crate::lookahead::{Leg, Lookahead};
use crate::plan::{AuditPlan, Span};
use crate::span_checker::{FoldStep, SpanChecker, SpanFindings};

/// How far each stage may be ahead of the next. A step holds a batch of records, with their changes and their state.
const LEGS_AHEAD: usize = 1024;
const STEPS_AHEAD: usize = 32;

/// What the spans need to know of the state from which the audit has started.
pub struct SpanSetup {
    /// That state's position.
    pub origin: Position,
    /// Whether the states have all their rows, and so can be compared with a checkpoint's.
    pub has_reader_tables: bool,
    /// If an earlier audit has kept that state, the hashes of its files.
    pub files: FileHashes,
}

/// The first span is given its `replayer`. Any other starts from its checkpoint, or from an earlier state if that
/// cannot be read or is of another history, since no server would use it then.
pub fn audit_span(plan: &AuditPlan, setup: &SpanSetup, span: Span, replayer: Option<Replayer>) -> SpanFindings {
    let mut findings = SpanFindings::default();
    let replayer =
        replayer.map_or_else(|| Replayer::near(plan.log, plan.request.checkpoints, Until::Position(span.start)), Ok);
    let ended = replayer.and_then(|replayer| run_stages(plan, setup, span, replayer, &mut findings));
    SpanFindings { error: ended.err(), ..findings }
}

fn run_stages(
    plan: &AuditPlan,
    setup: &SpanSetup,
    span: Span,
    mut replayer: Replayer,
    findings: &mut SpanFindings,
) -> Result<(), Error> {
    findings.starts_at_checkpoint = !span.is_first && replayer.position() == span.start;
    if !setup.has_reader_tables {
        replayer.fold_mut().omit_reader_tables();
    }
    if plan.heads.is_some() {
        replayer.keep_effects();
    }
    replayer.read_ahead(plan.last);
    let mut lookahead = Lookahead::new(plan, span, &replayer.state().progress)?;
    let state = replayer.state().clone();
    let (planned, folded, checked) = thread::scope(|scope| {
        let (leg_sender, legs) = sync_channel(LEGS_AHEAD);
        let (step_sender, steps) = sync_channel(STEPS_AHEAD);
        let planning = scope.spawn(|| send_legs(&mut lookahead, leg_sender));
        let folding = scope.spawn(move || fold_legs(plan, setup, replayer, legs, step_sender));
        let checked = SpanChecker::new(plan, span, setup.origin, state, findings).run(steps);
        let planned = planning.join().unwrap_or_else(|panic| resume_unwind(panic));
        (planned, folding.join().unwrap_or_else(|panic| resume_unwind(panic)), checked)
    });
    checked?;
    findings.sealed_through = lookahead.chain.sealed_through();
    findings.release_by_epoch = lookahead.release_by_epoch;
    // The earlier stages were further on, so what they have met counts only if the checks found nothing.
    if findings.difference.is_none() {
        findings.saved_state = folded?;
        planned?;
        findings.difference = lookahead.chain.into_difference();
    }
    Ok(())
}

fn send_legs(lookahead: &mut Lookahead, legs: SyncSender<Leg>) -> Result<(), Error> {
    while let Some(leg) = lookahead.next_leg()?
        && legs.send(leg).is_ok()
    {}
    Ok(())
}

/// Returns the state for the next audit, if that is one of this span's.
fn fold_legs(
    plan: &AuditPlan,
    setup: &SpanSetup,
    mut replayer: Replayer,
    legs: Receiver<Leg>,
    steps: SyncSender<FoldStep>,
) -> Result<Option<SavedState>, Error> {
    let mut saved = None;
    for leg in legs {
        let until = Until::Position(leg.through);
        let state_folder = plan.request.state_folder.filter(|_| leg.keeps_state);
        let mut step = Some(FoldStep::Leg(leg));
        while let Some(next) = step {
            if steps.send(next).is_err() {
                return Ok(None);
            }
            step = replayer.advance(until)?.map(|batch| FoldStep::Batch(Box::new(batch)));
        }
        if let Some(folder) = state_folder {
            saved = Some(SavedState::save(replayer.fold_mut(), folder, setup.has_reader_tables, &setup.files)?);
        }
    }
    Ok(saved)
}

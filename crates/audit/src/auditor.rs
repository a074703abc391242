//! The audit as a whole: it picks the state to start from, and has the spans audited on all cores.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use muster_log::Log;
use muster_model::Position;
use muster_replay::{Error, Period, Replayer, Until};

use crate::kept_state::FileHashes;
use crate::merge::SpanMerger;
use crate::plan::{AuditPlan, AuditRequest};
use crate::report::{Anchor, AuditReport};
use crate::span::{SpanSetup, audit_span};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Works like [`audit_with`], with no help from checkpoints or earlier audits.
pub fn audit(
    log: &dyn Log,
    period: Period,
    anchors: &[Anchor],
    show_progress: impl FnMut(Position, Position),
) -> Result<AuditReport, Error> {
    audit_with(log, &AuditRequest { period, anchors, ..Default::default() }, show_progress)
}

/// Audits the records of the request's period, and stops at the first difference. `show_progress` gets the number of
/// records that have been folded, and the number to fold.
///
/// What the audit finds is in the report. An error means that the audit could not be carried out.
pub fn audit_with(
    log: &dyn Log,
    request: &AuditRequest,
    mut show_progress: impl FnMut(Position, Position),
) -> Result<AuditReport, Error> {
    let plan = AuditPlan::new(log, *request)?;
    if let Some((kept, folder)) = plan.usable_kept_state().zip(request.state_folder) {
        let position = kept.position;
        match kept.open(log, folder) {
            Ok((replayer, files)) => {
                let setup = SpanSetup { origin: position, has_reader_tables: kept.has_reader_tables, files };
                if let Some(report) = audit_from(&plan, replayer, &setup, &mut show_progress)? {
                    return Ok(report);
                }
                tracing::warn!("a new record has read a state before the one that was kept, so all are folded again");
            }
            Err(error) => tracing::warn!("cannot use the state kept at position {position}: {error}"),
        }
    }

    // A shortened copy of a journal begins with a checkpoint. Otherwise its base is the empty state at position 0.
    let replayer = Replayer::near(log, None, Until::Position(plan.base))?;
    let base = replayer.state();
    let beginning = if plan.base > 0 { Some(((plan.base, base.progress.hash), base.digest()?)) } else { None };
    // Only the comparison with a checkpoint needs every row.
    let has_reader_tables = request.checkpoints.is_some();
    let setup = SpanSetup { origin: plan.base, has_reader_tables, files: FileHashes::default() };
    let report = audit_from(&plan, replayer, &setup, &mut show_progress)?;
    Ok(AuditReport { beginning, ..report.expect("no state lies before the journal's base") })
}

/// Audits from the replayer's state, which is trusted. Returns `None` if a decision has read an earlier one.
fn audit_from(
    plan: &AuditPlan,
    replayer: Replayer,
    setup: &SpanSetup,
    show_progress: &mut impl FnMut(Position, Position),
) -> Result<Option<AuditReport>, Error> {
    plan.folded.store(0, Ordering::Relaxed);
    plan.is_settled.store(false, Ordering::Relaxed);
    let spans = plan.spans_from(setup.origin)?;
    let mut merger = SpanMerger::new(plan, &replayer.state().progress);
    let mut replayer = Some(replayer);
    let waiting = Mutex::new(spans.iter().map(move |&span| (span, replayer.take())));
    let next_span = || waiting.lock().ok()?.next().filter(|_| !plan.is_settled.load(Ordering::Relaxed));

    let merged = thread::scope(|scope| {
        let (sender, finished) = mpsc::channel();
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get).min(spans.len()) {
            let sender = sender.clone();
            scope.spawn(move || {
                while let Some((span, replayer)) = next_span() {
                    // Nobody listens once the result is known.
                    let _ = sender.send((span.start, audit_span(plan, setup, span, replayer)));
                }
            });
        }
        drop(sender);

        let mut early = BTreeMap::new();
        let mut merged = Ok(true);
        for &span in &spans {
            while !early.contains_key(&span.start) {
                match finished.recv_timeout(PROGRESS_INTERVAL) {
                    Ok((start, findings)) => drop(early.insert(start, findings)),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => panic!("the audit of a span has panicked"),
                }
                show_progress(plan.folded.load(Ordering::Relaxed), plan.last - setup.origin);
            }
            merged = merger.add(plan, span, early.remove(&span.start).expect("it has just come"));
            if !matches!(merged, Ok(true)) {
                break;
            }
        }
        plan.is_settled.store(true, Ordering::Relaxed);
        merged
    });
    merged?;
    merger.finish(plan)
}

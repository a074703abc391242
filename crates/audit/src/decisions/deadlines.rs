//! Checks the records that the leader writes when time has passed: each must have been due in the state that it read.

use muster_control::{deadlines, retention, take_back_leases};
use muster_ingester::Snapshot;
use muster_model::{JobId, RunId};
use muster_proto::v1::record::Body;
use muster_proto::v1::{Prune, Silence};
use muster_replay::Error;

use crate::report::Discrepancy;

/// What is due in one state. Hundreds of records may have read it, so it is worked out once.
#[derive(Default)]
pub struct DueRecords(Option<Vec<Body>>);

impl DueRecords {
    pub fn check(&mut self, state: &Snapshot, body: &Body) -> Result<Option<Discrepancy>, Error> {
        let is_due = match body {
            Body::Silence(silence) if !silence.unanswered.is_empty() => are_leases_overdue(state, silence)?,
            _ => match &self.0 {
                Some(due) => due.contains(body),
                None => self.0.insert(deadlines::due(state, state.progress.epoch)?).contains(body),
            },
        };
        if is_due {
            return Ok(None);
        }
        let (field, job, what) = match body {
            Body::Silence(Silence { executor, expiries, unanswered, .. }) => {
                let run = expiries.iter().chain(unanswered).find_map(|report| report.run);
                ("expiry", run.map(|run| RunId::from(run).job()), format!("this timeout of executor {executor:?}"))
            }
            Body::Cancel(cancel) => {
                ("expiry", cancel.jobs.first().map(|&id| JobId::from(id)), "this cancellation".into())
            }
            Body::Resume(resume) => {
                ("backoff", resume.jobs.first().map(|&id| JobId::from(id)), "this end of a wait".into())
            }
            Body::GangTimeouts(_) => ("gangTimeout", None, "the timeout of these gangs".into()),
            _ => ("body", None, "such a record".into()),
        };
        let cause = format!("{what} was not due at position {}, which it has read", state.progress.position);
        Ok(Some(Discrepancy { job, field, cause }))
    }
}

/// Which leases go back together depends on when the leader looked, so each only has to be overdue.
fn are_leases_overdue(state: &Snapshot, silence: &Silence) -> Result<bool, Error> {
    let mut runs: Vec<_> = silence.unanswered.iter().filter_map(|report| report.run).map(RunId::from).collect();
    runs.sort_unstable();
    Ok(take_back_leases(state, state.progress.epoch, &silence.executor, &runs)?.as_ref() == Some(silence))
}

/// A journal can be moved between Kafka and the embedded log, so it does not show whether pruning had to wait for a
/// publisher. Waiting only prunes less, and either result counts.
pub fn check_prune(state: &Snapshot, prune: &Prune) -> Result<Option<Discrepancy>, Error> {
    let due = |awaits_publisher| retention::due(state, state.progress.time, awaits_publisher);
    let furthest = due(false)?;
    if furthest.as_ref() == Some(prune) || due(true)?.as_ref() == Some(prune) {
        return Ok(None);
    }
    let expected = furthest.map_or("nothing to prune".into(), |due| format!("position {}", due.through));
    let cause = format!("it prunes through position {}, and deciding again gives {expected}", prune.through);
    Ok(Some(Discrepancy { job: None, field: "prune", cause }))
}

//! Checks two invariants on each run that a round starts:
//!
//! - **Hold.** The job is not on hold. Nor is its array, unless the run retries one that began before the hold.
//! - **Rerun.** The job has never succeeded, however often it was queued again.

use muster_ingester::{ListedJob, Snapshot};
use muster_model::Position;
use muster_model::change::{Change, LiveRun};
use muster_model::job::{Job, RunEnd};
use muster_proto::v1::lease;
use muster_replay::Error;

use crate::report::Discrepancy;

/// `state` is the one right after the round, which is the last record of the batch that has made the `changes`. No job
/// that was submitted after `holds_through` has been put on hold.
pub fn check_started_runs(
    state: &Snapshot,
    changes: &[Change],
    holds_through: Position,
) -> Result<Option<Discrepancy>, Error> {
    // Reading a job costs more than all other checks of its run, and most first runs cannot break either invariant.
    let is_in_doubt = |run: &LiveRun| run.id.attempt() > 1 || run.submitted <= holds_through;
    let started = changes.iter().filter_map(|change| match change {
        Change::RunStarted(run) if run.reason != lease::Reason::Adopted && is_in_doubt(run) => Some(run.id.job()),
        _ => None,
    });
    for together in state.jobs(started.collect())?.chunk_by(|job, next| job.id.record() == next.id.record()) {
        let is_array_held = state.array(together[0].id.record())?.is_some_and(|array| array.is_held);
        for ListedJob { id, job, .. } in together {
            if let Some((invariant, cause)) = broken_invariant(job, is_array_held) {
                return Ok(Some(Discrepancy::for_job(*id, invariant, cause.into())));
            }
        }
    }
    Ok(None)
}

fn broken_invariant(job: &Job, is_array_held: bool) -> Option<(&'static str, &'static str)> {
    let is_retry = job.runs.len() > usize::from(job.runs_before_rerun) + 1;
    if job.is_held || is_array_held && !is_retry {
        Some(("hold", "it was leased while it was on hold"))
    } else if job.runs.iter().any(|run| matches!(run.ended, Some((_, RunEnd::Succeeded)))) {
        Some(("rerun", "it was leased again after it had succeeded"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use muster_model::Time;
    use muster_model::job::{NodeId, NodeLocation, Run, ShapeId};

    use super::*;

    /// The fold refuses such leases, so no journal can bring them about.
    #[test]
    fn each_invariant_can_fail() {
        let place = Arc::new(NodeLocation { id: NodeId(1), executor: "e".into(), node: "n".into(), pool: "p".into() });
        let live = Run::leased(place, Time(0), ShapeId(1), 0, lease::Reason::FreeRoom);
        let first = Job { runs: vec![live.clone()], ..Job::queued(ShapeId(1), 0, Time(0)) };
        let after = |end| Job {
            runs: vec![Run { ended: Some((Time(1), end)), ..live.clone() }, live.clone()],
            ..first.clone()
        };
        let broken = |job: &Job, is_array_held| broken_invariant(job, is_array_held).map(|(name, _)| name);
        assert_eq!(broken(&first, false), None);
        assert_eq!(broken(&first, true), Some("hold"));
        assert_eq!(broken(&Job { is_held: true, ..first.clone() }, false), Some("hold"));
        assert_eq!(broken(&after(RunEnd::Failed), true), None);
        assert_eq!(broken(&Job { runs_before_rerun: 1, ..after(RunEnd::Failed) }, true), Some("hold"));
        assert_eq!(broken(&after(RunEnd::Succeeded), false), Some("rerun"));
    }
}

//! Explains a *run*, which is one attempt at a job: why it was placed on its node, and why it ended or what it waits
//! for.

use muster_ingester::{Error, ExecutorRow, Liveness, Snapshot};
use muster_model::job::{Run, RunEnd};
use muster_model::{JobId, Time};
use muster_proto::v1::reason::Code;
use muster_proto::v1::{Reason, Shape, lease};
use muster_scheduler::reason;

use super::reasons::{earliest_deadline, timed_reason};
use crate::history::why_leased;

/// Says where the run was placed and how it got the room.
///
/// A shape holds requests and constraints. The run's shape differs from the job's if the scheduler chose flavors of a
/// quota for it, or placed it away from its own nodes.
pub(super) fn why_placed(run: &Run, run_shape: &Shape, job_shape: &Shape) -> Vec<Reason> {
    let place = &run.place;
    // A run remembers how many runs were preempted for it, and the jobs of only the first few.
    let (victim_count, first_victims) = run.notes.as_ref().map(|notes| notes.displaced.clone()).unwrap_or_default();
    let first_victims: Vec<_> = first_victims.into_iter().map(JobId::text).collect();
    let (code, how) = match run.reason() {
        _ if victim_count > 0 => (Code::PlacedByPreemption, in_place_of(&first_victims, victim_count as usize)),
        reason @ (lease::Reason::ShortBackfill | lease::Reason::PreemptibleBackfill) => {
            (Code::Backfilled, why_leased(reason).into())
        }
        reason => (Code::Placed, why_leased(reason).into()),
    };
    let mut text =
        format!("It was placed on node {} of executor {} at {}, {how}.", place.node, place.executor, run.leased);
    let flavors: Vec<_> =
        run_shape.flavors.iter().map(|(resource, flavor)| format!("{resource} of flavor {flavor:?}")).collect();
    if !flavors.is_empty() {
        text += &format!(" It counts against its queue's quota: {}.", flavors.join(", "));
    }
    let mut reasons = vec![Reason {
        pool: place.pool.to_string(),
        count: victim_count.into(),
        jobs: first_victims,
        ..timed_reason(run.leased, code, &place.node, text)
    }];

    if !run_shape.borrowing_pool.is_empty() {
        let text = format!(
            "Pool {} has borrowed that node, so any job of pool {} may preempt it.",
            run_shape.borrowing_pool, place.pool
        );
        reasons.push(reason(Code::PlacedAway, &run_shape.borrowing_pool, 0, text));
    } else if run_shape.priority < job_shape.priority {
        let text = format!(
            "Its own nodes were full, so it runs away from home at priority {} instead of {}.",
            run_shape.priority, job_shape.priority
        );
        reasons.push(reason(Code::PlacedAway, "", 0, text));
    }
    reasons
}

fn in_place_of(named_jobs: &[String], total: usize) -> String {
    match total.saturating_sub(named_jobs.len()) {
        0 => format!("in place of {}", named_jobs.join(", ")),
        more => format!("in place of {} and {more} more", named_jobs.join(", ")),
    }
}

/// Returns `None` for a run that succeeded or was cancelled, since the end of its job then says it all.
pub(super) fn why_ended(run: &Run, time: Time, end: RunEnd) -> Option<Reason> {
    let (code, what) = match end {
        RunEnd::Succeeded | RunEnd::Cancelled => return None,
        RunEnd::Preempted => (Code::Preempted, "was preempted"),
        RunEnd::Failed => (Code::RunEnded, "failed"),
        RunEnd::Expired => (Code::RunEnded, "expired"),
        RunEnd::Returned { .. } => (Code::RunEnded, "was given back by its executor"),
    };
    let jobs = run.notes.iter().filter_map(|notes| notes.preempted_for).map(JobId::text).collect();
    let text = format!("That run {what} at {time}. {}", run.message().trim());
    Some(Reason { jobs, ..timed_reason(time, code, &run.place.node, text.trim_end().into()) })
}

/// For a run that has not ended, says when its executor was last heard from, why its pod has not started if it has not,
/// and which deadline comes next.
pub(super) fn live_run_status(snapshot: &Snapshot, run: &Run, shape: &Shape) -> Result<Vec<Reason>, Error> {
    let name = &*run.place.executor;
    let executor = snapshot.executor(name)?.unwrap_or_default();
    let remark = match executor.liveness {
        Liveness::Live => "Only some of its contacts are recorded",
        _ => "It counts as silent",
    };
    let text = format!("Executor {name} was last recorded at {}. {remark}.", executor.last_seen);
    let mut reasons = vec![timed_reason(executor.last_seen, Code::ExecutorContact, name, text)];

    if run.started.is_none() {
        let text = match (run.message().as_str(), run.pending) {
            ("", None) => "The executor has not reported on the lease yet.".into(),
            ("", Some(time)) => format!("The pod has been pending since {time}, and the executor has given no reason."),
            (message, _) => format!("The pod has not started: {message}"),
        };
        reasons.push(reason(Code::PodWaiting, name, 0, text));
    }

    // The next deadline of a silent executor is the one at which its leases expire.
    let lease_expiry = snapshot.silence_deadline(&ExecutorRow { liveness: Liveness::Silent, ..executor });
    let active_deadline = run.started.or(run.pending).map(|start| start.plus_deadline(shape.deadline_seconds));
    reasons.extend(earliest_deadline([
        (lease_expiry, "the lease expires if the executor stays silent"),
        (active_deadline, "it reaches its activeDeadlineSeconds"),
    ]));
    Ok(reasons)
}

//! Whether a job whose run ended badly runs again. Start reading at [`decide`].
//!
//! This is policy, so the fold does not decide it. Whoever writes a run's report decides, and puts the answer into the
//! report. A run that its executor returned is retried up to the setting `maxRetries`. A run that failed, or whose
//! lease expired, is retried if its queue's retry policy says so, or if its job has retries of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::failure::{INTERNAL, LEASE_EXPIRED, MAX_RUNS_EXCEEDED};
use muster_model::job::{Job, NodeLocation, RunEnd};
use muster_model::resources::{Amounts, MEMORY};
use muster_model::{RunId, admission, matching, resources, retry, spec};
use muster_proto::api::RetryPolicy;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Node, Obstacle, Pool, Retry, RunDetail, RunReport, Shape};

/// Says whether any node passes the test that it is given.
pub type AnyNode<'a> = &'a dyn Fn(&dyn Fn(&Node) -> bool) -> bool;

enum RetryDecision {
    Retry(Retry),
    /// The reason is recorded only for a returned lease. A run that failed has its own message.
    GiveUp(String),
}

/// Fills in the report's `retry` or `give_up_reason`, if it says that a run failed, was returned or expired.
///
/// A retry may change the job, so that it avoids its last node or gets more memory. `any_node` is asked whether the
/// changed job would still fit somewhere. Pass `None` if nothing speaks against the run's node: a retried job then
/// stays as it is.
pub fn decide(snapshot: &Snapshot, report: &mut RunReport, any_node: Option<AnyNode>) -> Result<(), Error> {
    let kind = report.kind();
    if !matches!(kind, Kind::Failed | Kind::Returned | Kind::Expired) {
        return Ok(());
    }
    let Some(run) = report.run else { return Ok(()) };
    let Some(listed) = snapshot.job(RunId::from(run).job())? else { return Ok(()) };
    let detail = report.detail.get_or_insert_default();
    let Some(last_run) = listed.job.runs.last() else { return Ok(()) };
    let job_shape = snapshot.shape(listed.job.shape)?;
    let run_shape = snapshot.shape(last_run.shape)?;

    let wanted = match kind {
        Kind::Returned => decide_after_return(snapshot, &listed, detail)?,
        _ => match decide_by_policy(snapshot, &listed, detail, &job_shape)? {
            RetryDecision::GiveUp(_) if has_own_retry_left(snapshot, &listed, kind, detail)? => {
                RetryDecision::Retry(Retry::default())
            }
            by_policy => by_policy,
        },
    };
    let decision = match (wanted, any_node) {
        (give_up @ RetryDecision::GiveUp(_), _) => give_up,
        _ if listed.job.attempts() == RunId::MAX_ATTEMPT => {
            RetryDecision::GiveUp(format!("The job has had {} runs", RunId::MAX_ATTEMPT))
        }
        (_, None) => RetryDecision::Retry(Retry::default()),
        (RetryDecision::Retry(retry), Some(any_node)) => {
            if fits_some_node(snapshot, &run_shape, &last_run.place, retry, any_node) {
                RetryDecision::Retry(retry)
            } else {
                RetryDecision::GiveUp("No node that is left to try could hold the job".into())
            }
        }
    };

    match decision {
        RetryDecision::Retry(retry) => {
            let backoff_seconds = backoff_seconds(snapshot, &listed.job, kind, detail);
            detail.retry = Some(Retry { backoff_seconds, ..retry });
        }
        RetryDecision::GiveUp(reason) => {
            detail.retry = None;
            if kind == Kind::Returned {
                record_give_up_reason(detail, reason);
            }
        }
    }
    Ok(())
}

fn record_give_up_reason(detail: &mut RunDetail, reason: String) {
    detail.failure_category = INTERNAL.into();
    detail.failure_subcategory = MAX_RUNS_EXCEEDED.into();
    detail.give_up_reason =
        if detail.message.is_empty() { reason } else { format!("{reason}. The last cause: {}", detail.message) };
}

/// The report that ends a run of a silent executor, with its retry decided.
pub(crate) fn expiry_report(snapshot: &Snapshot, run: RunId) -> Result<RunReport, Error> {
    let detail = RunDetail {
        message: "Lease expired".into(),
        failure_category: INTERNAL.into(),
        failure_subcategory: LEASE_EXPIRED.into(),
        ..Default::default()
    };
    let mut report = RunReport { detail: Some(detail.into()), ..run.report(Kind::Expired) };
    decide(snapshot, &mut report, None)?;
    Ok(report)
}

/// The report that queues a job again, at no cost, whose executor lacks its run after the journal was restored. There
/// is none once the recovery has ended.
pub fn report_after_restore(snapshot: &Snapshot, run: RunId) -> Option<RunReport> {
    snapshot.progress.recovery.as_ref()?;
    let detail = RunDetail {
        message: "The journal was restored, and the executor no longer has the run".into(),
        retry: Some(Retry::default()),
        ..Default::default()
    };
    Some(RunReport { detail: Some(detail.into()), ..run.report(Kind::Returned) })
}

/// Whether the queue's jobs may run again after their lease expires. Members of a gang never do.
pub fn is_retried_on_expiry(snapshot: &Snapshot, queue: &str) -> Result<bool, Error> {
    is_retried_on_expiry_under(snapshot, queue_policy_name(snapshot, queue)?.as_deref())
}

/// Like [`is_retried_on_expiry`], for any queue that names this retry policy first, or that names none.
pub fn is_retried_on_expiry_under(snapshot: &Snapshot, policy_name: Option<&str>) -> Result<bool, Error> {
    let Some(default_name) = default_policy_name(snapshot) else { return Ok(false) };
    let Some(policy) = snapshot.retry_policy(policy_name.unwrap_or(default_name))? else { return Ok(false) };
    Ok(policy.retry_limit > 0 && retry::decide(&policy, INTERNAL, LEASE_EXPIRED, 0).is_some())
}

/// The policy that decides on a queue's failed jobs, if any does.
pub fn policy_of(snapshot: &Snapshot, queue: &str) -> Result<Option<Arc<RetryPolicy>>, Error> {
    let Some(default_name) = default_policy_name(snapshot) else { return Ok(None) };
    snapshot.retry_policy(queue_policy_name(snapshot, queue)?.as_deref().unwrap_or(default_name))
}

/// A queue may list several policies, of which only the first counts.
fn queue_policy_name(snapshot: &Snapshot, queue: &str) -> Result<Option<String>, Error> {
    Ok(snapshot.queue(queue)?.and_then(|queue| queue.retry_policies.first().cloned()))
}

/// Returns `None` while retry policies are switched off.
fn default_policy_name(snapshot: &Snapshot) -> Option<&str> {
    let settings = snapshot.config.as_ref()?.retry_policy.as_ref()?;
    settings.enabled().then(|| settings.default_policy_name())
}

/// Whether the job is marked `failFast`, which forbids every retry.
fn fails_fast(snapshot: &Snapshot, listed: &ListedJob) -> Result<bool, Error> {
    Ok(spec::fails_fast(snapshot.submission(listed.id)?.spec(listed.id)))
}

/// Counts the job's runs that have ended in one of these ways. The run that is being reported has not ended yet. A
/// rerun starts the count anew, and a run that was disrupted is no fault of the job's.
fn count_ended_runs(job: &Job, ways: &[RunEnd]) -> u32 {
    let runs = job.runs_since_rerun().iter().filter(|run| !run.was_disrupted());
    runs.filter(|run| run.ended.is_some_and(|(_, end)| ways.contains(&end))).count() as u32
}

/// Whether the job may run again by the retries that it was submitted with. A run that was lost needs none to be left.
fn has_own_retry_left(snapshot: &Snapshot, listed: &ListedJob, kind: Kind, detail: &RunDetail) -> Result<bool, Error> {
    let allowed = retry::own_retries(snapshot.submission(listed.id)?.spec(listed.id));
    let was_lost = kind == Kind::Expired || detail.disrupted;
    Ok(allowed > 0 && (was_lost || count_ended_runs(&listed.job, &[RunEnd::Failed]) < allowed))
}

/// How long the job waits before its next run. The wait doubles with each run that has failed or was returned.
fn backoff_seconds(snapshot: &Snapshot, job: &Job, kind: Kind, detail: &RunDetail) -> u32 {
    let Some(config) = &snapshot.config else { return 0 };
    // A lease that expired has waited long enough, and format level 1 has no back-off.
    if kind == Kind::Expired || snapshot.progress.level <= 1 {
        return 0;
    }
    let doublings = if kind == Kind::Returned && !detail.attempted {
        match count_ended_runs(job, &[RunEnd::Returned { attempted: false }]) {
            // The first lease that an executor returns untried says nothing about the job.
            0 => return 0,
            untried => untried - 1,
        }
    } else {
        count_ended_runs(job, &[RunEnd::Failed, RunEnd::Returned { attempted: true }])
    };
    retry::backoff_seconds(config, doublings)
}

/// Only the returned leases that the executor had tried to start count towards `maxRetries`.
fn decide_after_return(snapshot: &Snapshot, listed: &ListedJob, detail: &RunDetail) -> Result<RetryDecision, Error> {
    let earlier_attempts = count_ended_runs(&listed.job, &[RunEnd::Returned { attempted: true }]);
    let attempts = earlier_attempts + u32::from(detail.attempted);
    let max_retries = snapshot.config.as_ref().map_or(0, |config| config.max_retries());
    Ok(if fails_fast(snapshot, listed)? {
        RetryDecision::GiveUp("The lease was returned, and the job is marked failFast".into())
    } else if attempts > max_retries {
        RetryDecision::GiveUp(format!("The job was attempted {attempts} times, and maxRetries is {max_retries}"))
    } else {
        // An obstacle may pass, so it only makes the job prefer other places, where a try rules its node out.
        let obstacle = if detail.attempted { Obstacle::NoObstacle } else { detail.obstacle() };
        RetryDecision::Retry(Retry { avoid_node: detail.attempted, obstacle: obstacle.into(), ..Default::default() })
    })
}

fn decide_by_policy(
    snapshot: &Snapshot,
    listed: &ListedJob,
    detail: &RunDetail,
    shape: &Shape,
) -> Result<RetryDecision, Error> {
    let give_up = RetryDecision::GiveUp(String::new());
    let Some(policy) = policy_of(snapshot, &listed.queue)? else { return Ok(give_up) };
    let settings = snapshot.config.as_ref().and_then(|config| config.retry_policy.as_ref());
    let limit = policy.retry_limit.min(settings.map_or(0, |settings| settings.global_max_retries()));
    let retries = count_ended_runs(&listed.job, &[RunEnd::Failed, RunEnd::Expired]);
    if listed.job.gang.is_some() || retries >= limit || fails_fast(snapshot, listed)? {
        return Ok(give_up);
    }
    let memory = resources::amount(&shape.requests, MEMORY);
    let retry = retry::decide(&policy, &detail.failure_category, &detail.failure_subcategory, memory);
    Ok(retry.map_or(give_up, RetryDecision::Retry))
}

/// Whether some node, if it were empty, could hold the job as `retry` changes it.
///
/// A shape is a job's requests and constraints. The run's shape is used and not the job's, since it has the tolerations
/// with which the job reached its node. Each pool adds its own to those.
fn fits_some_node(
    snapshot: &Snapshot,
    run_shape: &Shape,
    place: &NodeLocation,
    retry: Retry,
    any_node: AnyNode,
) -> bool {
    if !retry.avoid_node && retry.memory == 0 {
        return true;
    }
    let shape = retry::next_shape(run_shape, place, retry);
    let shape_in = |pool: &Pool| {
        let pool_tolerations = admission::tolerations(pool.job_defaults.clone().unwrap_or_default().tolerations);
        Shape { tolerations: [&shape.tolerations[..], &pool_tolerations].concat(), ..shape.clone() }
    };
    let pools = snapshot.config.iter().flat_map(|config| &config.pools);
    let shapes_by_pool: BTreeMap<_, _> = pools.map(|pool| (&pool.name, shape_in(pool))).collect();
    any_node(&|node| {
        matching::allows(shapes_by_pool.get(&node.pool).unwrap_or(&shape), node)
            && resources::fits(&shape.requests, &Amounts::new(), &node.capacity)
    })
}

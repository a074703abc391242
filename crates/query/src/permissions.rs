//! Decides whether a caller may act on a queue or on its jobs, going by the permissions that the state holds for that
//! queue. The API and the submit topics both ask here.

use muster_auth::{Caller, Verb};
use muster_ingester::{Error, Journal, Snapshot};
use muster_model::action::JobAction;
use muster_model::object::ObjectRef;
use muster_model::{Invalid, JobId, check_name, excerpt, require};
use muster_workloads::ObjectKind;

/// Returns whether `caller` may do `verb` on `queue`, by a global permission or by one of the queue's own.
///
/// A permission may just have been given through another replica. So before this says no, it waits until this replica
/// has read the journal to its end, and looks again.
pub async fn is_allowed(journal: &Journal, caller: &Caller, verb: Verb, queue: &str) -> Result<bool, Error> {
    Ok(caller.may(verb, None)
        || is_allowed_in(&journal.snapshot(), caller, verb, queue)?
        || is_allowed_in(&*journal.catch_up().await?, caller, verb, queue)?)
}

/// Like [`is_allowed`], in one state.
pub fn is_allowed_in(state: &Snapshot, caller: &Caller, verb: Verb, queue: &str) -> Result<bool, Error> {
    Ok(caller.may(verb, None) || caller.may(verb, state.queue(queue)?.as_deref()))
}

pub fn verb_for(action: &JobAction) -> Verb {
    match action {
        JobAction::Cancel { .. } => Verb::Cancel,
        JobAction::Reprioritize { .. } | JobAction::Hold { .. } => Verb::Reprioritize,
        JobAction::Preempt { .. } => Verb::Preempt,
    }
}

/// Returns why the caller may not do the action to these jobs, or `None` if they may. It takes the action's verb on the
/// queue. Except to preempt jobs, it is also enough to own them all. `owns` says whether the caller owns a job.
pub fn refusal_of_action(
    state: &Snapshot,
    caller: &Caller,
    action: &JobAction,
    queue: &str,
    jobs: &[JobId],
    owns: impl Fn(JobId) -> Result<bool, Error>,
) -> Result<Option<String>, Error> {
    let verb = verb_for(action);
    if is_allowed_in(state, caller, verb, queue)? {
        return Ok(None);
    }
    let refusal = caller.refusal_message(verb, queue);
    // An empty list, as for a job set whose jobs have all ended, shows no owner. Nothing happens either way, so whoever
    // may submit to the queue is told that the call succeeded.
    if verb == Verb::Preempt || jobs.is_empty() && !is_allowed_in(state, caller, Verb::Submit, queue)? {
        return Ok(Some(refusal));
    }
    for submitted_together in jobs.chunk_by(|job, next| job.record() == next.record()) {
        if !owns(submitted_together[0])? {
            return Ok(Some(format!("{refusal}, and does not own all of these jobs")));
        }
    }
    Ok(None)
}

/// Returns why the caller may not close the job set, or `None` if they may. Closing keeps others' jobs out, so it takes
/// the verb `cancel`, unless the caller may submit to the queue and owns all of the set's jobs.
pub fn refusal_of_closing(
    state: &Snapshot,
    caller: &Caller,
    queue: &str,
    job_set: &str,
) -> Result<Option<String>, Error> {
    let may_close = is_allowed_in(state, caller, Verb::Cancel, queue)?
        || is_allowed_in(state, caller, Verb::Submit, queue)?
            && !caller.is_anonymous()
            && state.is_job_set_owned(queue, job_set, |owner| caller.is_owner(owner))?;
    Ok((!may_close).then(|| format!("{}, and does not own the job set", caller.refusal_message(Verb::Cancel, queue))))
}

/// Refuses a job set that nobody can close, because its name is invalid or is that of a workload's set.
pub fn check_closable(queue: &str, job_set: &str) -> Result<(), Invalid> {
    check_name("queue name", queue)?;
    check_name("job set id", job_set)?;
    let kind = ObjectRef::from_job_set(job_set).and_then(|key| ObjectKind::from_resource(&key.resource));
    require!(
        kind.is_none_or(|kind| !kind.is_workload()),
        "job set {:?} is that of a workload, which may have to add jobs for as long as it exists",
        excerpt(job_set)
    );
    Ok(())
}

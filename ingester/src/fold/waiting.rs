//! Queued jobs that the scheduler may not see yet: those with unmet dependencies, and the tasks that an array holds
//! back.
//!
//! No record asks for these jobs to be released. The fold calls [`release_jobs`] after every record, and it acts on
//! whatever the record has ended or started.

use muster_model::dependency::Completion;
use muster_model::job::JobState;
use muster_model::{ArrayId, Cause, JobId, RecordId};
use muster_proto::state::{DependencyUnmet, cause::Kind};
use muster_proto::v1::dependency::{Condition, Target as NamedTarget};
use muster_proto::v1::{AwaitedTasks, Dependency};

use super::lifecycle::{JobEnd, JobTables, system_termination};
use super::tables::dependencies::ResolvedDependency;
use super::tables::fleet::FleetTables;
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::facts::FactKind;
use crate::store::rows::{ArrayRow, DependencyTarget, JobPage};

/// An array keeps as many tasks queued as one round may start, within these bounds.
const MIN_TASKS_AHEAD: u32 = 64;
const MAX_TASKS_AHEAD: u32 = 1 << 16;

/// Files a new submission's jobs under what they wait for. Each job must have a blocker for each of its dependencies,
/// even for one that is met already: [`release_jobs`] deals with that like any other.
pub fn add_waiters(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    dependencies: Vec<ResolvedDependency>,
) -> Result<(), Error> {
    for dependency in dependencies {
        match &dependency.target {
            DependencyTarget::Job(id) => {
                if jobs.get_unfinished(tx, *id)?.is_some() {
                    jobs.edit(*id).awaited = true;
                }
            }
            several => jobs.dependencies.start_counting(several, &tx.stored)?,
        }
        let completion = completion_of(tx, jobs, &dependency.target)?;
        let is_decided = completion.is_some_and(|completion| completion.has_ended || completion.has_failure);
        jobs.dependencies.add_waiter(dependency, is_decided, &mut tx.batch);
    }
    Ok(())
}

/// Releases the jobs that need wait no longer, and cancels those whose dependencies can no longer be met. Such a
/// cancellation may in turn decide other dependencies.
pub fn release_jobs(tx: &mut Transaction, jobs: &mut JobTables, fleet: &mut FleetTables) -> Result<(), Error> {
    while let Some(target) = jobs.dependencies.next_decided() {
        update_waiters(tx, jobs, fleet, &target)?;
    }
    while let Some(array) = jobs.arrays.next_to_review() {
        release_tasks(tx, jobs, array)?;
    }
    Ok(())
}

/// How far a target has come. Returns `None` for a job set or an array whose waiters have all been updated.
fn completion_of(
    tx: &Transaction,
    jobs: &mut JobTables,
    target: &DependencyTarget,
) -> Result<Option<Completion>, Error> {
    Ok(match target {
        DependencyTarget::Job(id) => jobs.get(tx, *id)?.map(|job| job.state.into()),
        several => jobs.dependencies.counted_completion(several),
    })
}

/// Acts on each waiter of the target whose condition is decided. A waiter learns only once that its condition is met,
/// but may learn a second time that it is not.
fn update_waiters(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    target: &DependencyTarget,
) -> Result<(), Error> {
    let Some(completion) = completion_of(tx, jobs, target)? else { return Ok(()) };
    let waiters = jobs.dependencies.waiters(target, &tx.stored)?;
    if completion.has_ended {
        jobs.dependencies.forget_target(target);
    }
    for waiter in waiters {
        let condition = Condition::try_from(waiter.condition).unwrap_or_default();
        let Some(is_met) = completion.meets(condition) else { continue };
        jobs.dependencies.remove_waiter(target, waiter, &mut tx.batch);
        if is_met {
            dependency_met(tx, jobs, waiter.job)?;
        } else {
            let cause = tx.level.stored_cause(unmet_cause(waiter.job, target, condition));
            dependency_failed(tx, jobs, fleet, waiter.job, cause)?;
        }
    }
    Ok(())
}

fn dependency_met(tx: &mut Transaction, jobs: &mut JobTables, id: JobId) -> Result<(), Error> {
    if let Some(array) = jobs.arrays.edit(id) {
        array.blockers -= 1;
    } else if jobs.get(tx, id)?.is_some_and(|job| job.state == JobState::Queued) {
        jobs.unblock(tx, id)?;
    }
    Ok(())
}

fn dependency_failed(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    id: JobId,
    cause: Cause,
) -> Result<(), Error> {
    if jobs.arrays.contains(id.record()) {
        jobs.arrays.fail_dependency(tx, id, cause);
    } else if jobs.get(tx, id)?.is_some_and(|job| job.state == JobState::Queued) {
        jobs.finish(tx, fleet, id, JobEnd::cancelled(system_termination(cause.clone())))?;
        jobs.add_fact(id, FactKind::Withdrawn { cause });
    }
    Ok(())
}

fn unmet_cause(waiter: JobId, target: &DependencyTarget, condition: Condition) -> Kind {
    let target = match target {
        DependencyTarget::Job(id) => NamedTarget::JobId((*id).into()),
        DependencyTarget::Array(ArrayId(record)) => {
            NamedTarget::Array(AwaitedTasks { submission: Some((*record).into()), index: None })
        }
        DependencyTarget::JobSet(set) => NamedTarget::JobSet(set.name.to_string()),
    };
    let dependency = Dependency { job: waiter.index(), condition: condition.into(), target: Some(target) };
    Kind::DependencyUnmet(DependencyUnmet { dependency: Some(dependency) })
}

/// Releases an array's next tasks in order, as far as its dependencies and its limit on running tasks allow.
fn release_tasks(tx: &mut Transaction, jobs: &mut JobTables, record: RecordId) -> Result<(), Error> {
    // No round can start more tasks than this, so no later job overtakes a task that is still held back.
    let round_size = tx.config.as_ref().map_or(0, |config| config.max_decisions_per_round());
    let ahead = round_size.clamp(MIN_TASKS_AHEAD, MAX_TASKS_AHEAD);
    let ArrayRow { tasks, max_running, blockers, mut next, queued, unfinished, is_held, .. } =
        *jobs.arrays.get(record).expect("an array under review exists");
    let mut released = 0;
    while next < tasks {
        // After a rerun, the few tasks to release may lie among a million that have ended.
        if next.is_multiple_of(JobPage::JOBS) {
            let array = jobs.arrays.get(record).expect("an array under review exists");
            if jobs.pages.has_ended(record.job(next), array, &tx.stored)? {
                next = tasks.min(next + JobPage::JOBS);
                continue;
            }
        }
        // A task may have been cancelled while it was held back, and is then passed over. So is one that a user holds,
        // but only once the array waits for nothing: if a dependency fails, that task must be cancelled too.
        let held_back = jobs.get_unfinished(tx, record.job(next))?.filter(|task| task.is_held_back());
        if held_back.is_some_and(|task| !task.is_held || blockers > 0) {
            let is_at_limit = max_running > 0 && unfinished + released >= max_running;
            if blockers > 0 || is_held || queued + released >= ahead || is_at_limit {
                break;
            }
            jobs.edit(record.job(next)).is_held_back_again = false;
            jobs.unblock(tx, record.job(next))?;
            released += 1;
        }
        next += 1;
    }
    jobs.arrays.advance(tx, record, next, released);
    Ok(())
}

//! Looks up the jobs, arrays and job sets that a submission's jobs say they depend on.
//!
//! This reads the store and changes nothing. The fold commits its batch before a submission that has dependencies, so
//! the store is up to date.

use foldhash::{HashMap, HashSet};
use muster_model::{ArrayId, Invalid, JobId, RecordId, array, check_name, require};
use muster_proto::state::{UnknownDependency, cause::Kind};
use muster_proto::v1::dependency::Target as NamedTarget;
use muster_proto::v1::{AwaitedTasks, Dependency, Submit};

use super::dependency_cycles::CycleCheck;
use super::level::FormatLevel;
use super::lifecycle::JobTables;
use super::tables::dependencies::ResolvedDependency;
use super::transaction::Transaction;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::Snapshot;
use crate::store::rows::{DependencyTarget, JobSetKey, Waiter};

/// Returns the submission's dependencies, without repeats and without those of jobs that are duplicates. Refuses the
/// submission if a target does not exist, or if its jobs would wait for themselves. `is_to_wait` picks the jobs by
/// their index, since only some wait again after a rerun.
pub fn resolve_dependencies(
    tx: &Transaction,
    jobs: &JobTables,
    record: RecordId,
    submit: &Submit,
    is_to_wait: impl Fn(u32) -> bool,
) -> Result<Vec<ResolvedDependency>, Error> {
    if !jobs.dependencies.must_check(submit) {
        return Ok(Vec::new());
    }
    require!(submit.dependencies.is_sorted_by_key(|dependency| dependency.job), "the dependencies are out of order");
    let stored = &*tx.stored;
    let lookup = TargetLookup::new(stored, tx.level, record, submit)?;
    let mut resolved = Vec::new();
    let mut seen = HashSet::default();
    for dependency in submit.dependencies.iter().filter(|dependency| is_to_wait(dependency.job)) {
        let job = submit.jobs.get(dependency.job as usize).ok_or_else(|| Invalid("a dependency has no job".into()))?;
        let waiter = Waiter { job: record.job(dependency.job), condition: dependency.condition().into() };
        let is_duplicate = lookup.client_ids.get(job.client_id.as_str()).is_some_and(|&holder| holder != waiter.job);
        if is_duplicate {
            continue;
        }
        let target = lookup.find(dependency)?;
        if seen.insert((target.clone(), waiter)) {
            resolved.push(ResolvedDependency { target, waiter });
        }
    }
    CycleCheck { stored, arrays: &jobs.arrays, gangs: &jobs.gangs, record, submit }.run(&resolved)?;
    Ok(resolved)
}

/// Finds targets among the stored jobs and the submission's own.
struct TargetLookup<'a> {
    stored: &'a Snapshot,
    level: FormatLevel,
    record: RecordId,
    submit: &'a Submit,
    /// For each client id in the submission, the job that will have it: an earlier job, or else the first to ask.
    client_ids: HashMap<&'a str, JobId>,
}

impl<'a> TargetLookup<'a> {
    fn new(stored: &'a Snapshot, level: FormatLevel, record: RecordId, submit: &'a Submit) -> Result<Self, Error> {
        let mut client_ids = HashMap::default();
        for (job, index) in submit.jobs.iter().zip(0..).filter(|(job, _)| !job.client_id.is_empty()) {
            let earlier = stored.job_with_client_id(&submit.queue, &job.client_id)?;
            client_ids.entry(job.client_id.as_str()).or_insert(earlier.unwrap_or(record.job(index)));
        }
        Ok(Self { stored, level, record, submit, client_ids })
    }

    /// A job may depend only on something in its own queue.
    fn find(&self, dependency: &Dependency) -> Result<DependencyTarget, Error> {
        let queue = self.submit.queue.as_str();
        let found = match dependency.target.as_ref().ok_or_else(|| Invalid("a dependency has no target".into()))? {
            NamedTarget::JobId(job) => {
                let job = JobId::from(*job);
                self.stored.job(job)?.filter(|listed| *listed.queue == *queue).map(|_| DependencyTarget::Job(job))
            }
            NamedTarget::Array(tasks) => self.find_tasks(tasks)?,
            NamedTarget::ClientId(name) => {
                let job =
                    self.client_ids.get(name.as_str()).copied().or(self.stored.job_with_client_id(queue, name)?);
                if let Some(job) = job.filter(|job| job.record() != self.record)
                    && self.stored.submission(job)?.submit.array.is_some()
                {
                    if self.level.is_at_least(2) {
                        return Ok(DependencyTarget::Array(ArrayId::of(job)));
                    }
                    return Err(Refusal::Unsatisfiable(Kind::DependencyOnArray(name.clone()).into()).into());
                }
                job.map(DependencyTarget::Job)
            }
            NamedTarget::JobSet(name) => {
                check_name("job set id", name)?;
                let exists = *name == self.submit.job_set || self.stored.job_set(queue, name)?.is_some();
                exists.then(|| DependencyTarget::JobSet(JobSetKey::new(queue, name)))
            }
        };
        found.ok_or_else(|| {
            let unknown = UnknownDependency { queue: queue.into(), dependency: Some(dependency.clone()) };
            Refusal::Unsatisfiable(Kind::UnknownDependency(unknown).into()).into()
        })
    }

    fn find_tasks(&self, tasks: &AwaitedTasks) -> Result<Option<DependencyTarget>, Error> {
        let record = RecordId::containing(tasks.submission.unwrap_or_default().into());
        if self.stored.job(record.job(0))?.is_none_or(|first| *first.queue != *self.submit.queue) {
            return Ok(None);
        }
        let submission = self.stored.submission(record.job(0))?;
        Ok(submission.submit.array.as_ref().and_then(|array| match tasks.index {
            Some(index) => array::task_with_index(array, index).map(|task| DependencyTarget::Job(record.job(task))),
            None => Some(DependencyTarget::Array(ArrayId(record))),
        }))
    }
}

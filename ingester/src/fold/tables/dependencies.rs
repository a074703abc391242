//! Which jobs wait for which jobs, arrays and job sets.
//!
//! A job that waits (a waiter) is filed under what it waits for (the target). So the end of a job costs only as much
//! as there are waiters for that job, its array or its set.
//!
//! The fold commits a *batch* of records at a time. `stored` is the state as of the last commit, and `batch` holds the
//! rows that have been written since.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use muster_model::dependency::Completion;
use muster_model::job::{Job, JobState};
use muster_model::{ArrayId, JobId, Name, RecordId};
use muster_proto::v1::Submit;

use crate::error::Error;
use crate::store::keys::Table;
use crate::store::rows::{AwaitedSet, DependencyTarget, JobCounts, JobSetKey, Waiter};
use crate::store::{RowBatch, Snapshot};

/// A dependency of a submission, after the name of its target has been looked up.
pub struct ResolvedDependency {
    pub target: DependencyTarget,
    pub waiter: Waiter,
}

/// The waiters, and the counts of the job sets and arrays that have waiters.
#[derive(Default)]
pub struct Dependencies {
    counts: HashMap<DependencyTarget, AwaitedSet>,
    changed_counts: HashSet<DependencyTarget>,
    /// The waiters that the current batch has added, which a scan of the store would miss.
    uncommitted_waiters: HashMap<DependencyTarget, Vec<Waiter>>,
    /// The targets that have ended or had their first failure, and whose waiters have yet to be updated.
    decided_targets: VecDeque<DependencyTarget>,
}

impl Dependencies {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let sets = stored.scan(&Table::AwaitedSets.key()).collect(|mut key, row| {
            let set = JobSetKey { queue: key.name().into(), name: key.name().into() };
            (DependencyTarget::JobSet(set), row)
        })?;
        let arrays = stored.scan(&Table::AwaitedArrays.key());
        let arrays = arrays.collect(|key, row| (DependencyTarget::Array(ArrayId(RecordId(key.last_id()))), row))?;
        Ok(Self { counts: sets.into_iter().chain(arrays).collect(), ..Self::default() })
    }

    /// Whether the submission must be checked for unknown targets and for cycles. Even one without dependencies can
    /// close a cycle if others wait for its job set, because its jobs may join a gang with one of those waiters.
    pub fn must_check(&self, submit: &Submit) -> bool {
        let own_set = || DependencyTarget::JobSet(JobSetKey::new(&submit.queue, &submit.job_set));
        !submit.dependencies.is_empty() || !submit.gangs.is_empty() && self.counts.contains_key(&own_set())
    }

    /// Starts to keep the counts of a job set or an array, if it has no waiters yet. The counts are read from `stored`,
    /// so every earlier record must have been committed.
    pub fn start_counting(&mut self, target: &DependencyTarget, stored: &Snapshot) -> Result<(), Error> {
        if !self.counts.contains_key(target) {
            let jobs = stored_counts(target, stored)?;
            let row = AwaitedSet { unfinished: jobs.unfinished(), has_failure: jobs.unsuccessful() > 0 };
            self.counts.insert(target.clone(), row);
            self.changed_counts.insert(target.clone());
        }
        Ok(())
    }

    /// Counts jobs of a job set or an array as unfinished again, which the current record reruns. Every earlier record
    /// must have been committed.
    pub fn count_rerun(&mut self, target: DependencyTarget, jobs: u64, stored: &Snapshot) -> Result<(), Error> {
        if let Some(row) = self.counts.get_mut(&target) {
            row.unfinished += jobs;
            row.has_failure = stored_counts(&target, stored)?.unsuccessful() > jobs;
            self.changed_counts.insert(target);
        }
        Ok(())
    }

    /// How far a job set or an array has come. Returns `None` if it has no waiters, or all of them have been updated.
    pub fn counted_completion(&self, target: &DependencyTarget) -> Option<Completion> {
        let row = self.counts.get(target)?;
        Some(Completion { has_ended: row.unfinished == 0, has_failure: row.has_failure })
    }

    /// Files a waiter. If its target has ended or failed already, the waiter is updated along with any others.
    pub fn add_waiter(&mut self, dependency: ResolvedDependency, is_decided: bool, batch: &mut RowBatch) {
        let ResolvedDependency { target, waiter } = dependency;
        batch.put(&target.key(waiter), &waiter);
        let waiters = self.uncommitted_waiters.entry(target.clone()).or_default();
        if is_decided && waiters.is_empty() {
            self.decided_targets.push_back(target);
        }
        waiters.push(waiter);
    }

    pub fn job_ended(&mut self, id: JobId, job: &Job, queue: &Name, job_set: &Name) {
        // This flag is set on the jobs that have waiters, so that all others need no look-up.
        if job.awaited {
            self.decided_targets.push_back(DependencyTarget::Job(id));
        }
        let has_failure = job.state != JobState::Succeeded;
        if !self.counts.is_empty() {
            self.count(DependencyTarget::Array(ArrayId::of(id)), -1, has_failure);
        }
        self.count_in_set(queue, job_set, -1, has_failure);
    }

    /// Adds `unfinished` to a job set's number of unfinished jobs, if the set has waiters.
    pub fn count_in_set(&mut self, queue: &Name, job_set: &Name, unfinished: i64, has_failure: bool) {
        if !self.counts.is_empty() {
            let set = JobSetKey { queue: queue.clone(), name: job_set.clone() };
            self.count(DependencyTarget::JobSet(set), unfinished, has_failure);
        }
    }

    fn count(&mut self, target: DependencyTarget, unfinished: i64, has_failure: bool) {
        let Some(row) = self.counts.get_mut(&target) else { return };
        let is_first_failure = has_failure && !row.has_failure;
        row.has_failure |= has_failure;
        row.unfinished = row.unfinished.strict_add_signed(unfinished);
        if is_first_failure || row.unfinished == 0 {
            self.decided_targets.push_back(target.clone());
        }
        self.changed_counts.insert(target);
    }

    /// Takes the next target whose waiters have to be updated.
    pub fn next_decided(&mut self) -> Option<DependencyTarget> {
        self.decided_targets.pop_front()
    }

    /// The target's waiters in order of job, whether they have been committed or not.
    pub fn waiters(&self, target: &DependencyTarget, stored: &Snapshot) -> Result<Vec<Waiter>, Error> {
        let mut waiters: Vec<Waiter> = stored.scan(&target.prefix()).collect(|_, waiter| waiter)?;
        waiters.extend(self.uncommitted_waiters.get(target).into_iter().flatten());
        waiters.sort_by_key(|waiter| (waiter.job, waiter.condition));
        // A job that is rerun is filed again, and may have left its row behind when it ended.
        waiters.dedup();
        Ok(waiters)
    }

    /// Deletes the row of a waiter whose condition has been decided.
    pub fn remove_waiter(&mut self, target: &DependencyTarget, waiter: Waiter, batch: &mut RowBatch) {
        batch.delete(&target.key(waiter));
    }

    /// Drops what is kept about a target that has ended.
    pub fn forget_target(&mut self, target: &DependencyTarget) {
        self.uncommitted_waiters.remove(target);
        if self.counts.remove(target).is_some() {
            self.changed_counts.insert(target.clone());
        }
    }

    pub fn flush(&mut self, batch: &mut RowBatch) {
        self.uncommitted_waiters.clear();
        for target in self.changed_counts.drain() {
            if let Some(key) = target.counts_key() {
                batch.put_or_delete(&key, self.counts.get(&target));
            }
        }
    }
}

fn stored_counts(target: &DependencyTarget, stored: &Snapshot) -> Result<JobCounts, Error> {
    match target {
        DependencyTarget::Job(_) => Ok(JobCounts::default()),
        DependencyTarget::Array(ArrayId(record)) => stored.array_counts(*record),
        DependencyTarget::JobSet(set) => Ok(stored.job_set(&set.queue, &set.name)?.unwrap_or_default().jobs),
    }
}

//! The rows that count a job set's jobs. A job set is a named group of jobs in one queue, which users watch together.

use muster_model::job::JobState;
use muster_model::{Name, Position, Time};
use serde::{Deserialize, Serialize};

use crate::store::keys::{RowKey, Table};

/// Names a job set.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobSetKey {
    pub queue: Name,
    pub name: Name,
}

impl JobSetKey {
    pub fn new(queue: &str, name: &str) -> Self {
        Self { queue: queue.into(), name: name.into() }
    }
}

/// A number of jobs for each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCounts([u64; JobState::ALL.len()]);

impl JobCounts {
    pub fn from_fn(count: impl FnMut(JobState) -> u64) -> Self {
        Self(JobState::ALL.map(count))
    }

    /// So many queued jobs, and no others.
    pub fn queued(count: u32) -> Self {
        let mut counts = Self::default();
        counts.0[JobState::Queued as usize] = count.into();
        counts
    }

    pub fn in_state(&self, state: JobState) -> u64 {
        self.0[state as usize]
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn unfinished(&self) -> u64 {
        JobState::ALL.into_iter().filter(|state| !state.is_finished()).map(|state| self.in_state(state)).sum()
    }

    /// The jobs that have ended in another way than by succeeding.
    pub fn unsuccessful(&self) -> u64 {
        self.total() - self.unfinished() - self.in_state(JobState::Succeeded)
    }

    /// The same counts without the queued jobs.
    pub(crate) fn without_queued(mut self) -> Self {
        self.0[JobState::Queued as usize] = 0;
        self
    }

    /// Counts one more job in this state.
    pub fn enter(&mut self, state: JobState) {
        self.0[state as usize] += 1;
    }

    /// Counts one job fewer in this state.
    pub fn leave(&mut self, state: JobState) {
        self.0[state as usize] -= 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, fewer)| *count -= fewer);
    }
}

/// The summary of a job set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSetRow {
    pub jobs: JobCounts,
    /// The jobs that have been pruned, by the state in which they ended. Level 1 does not count them.
    pub pruned: JobCounts,
    /// When one of the jobs last changed state, or the set was closed.
    pub changed: Time,
    /// This is set once the set takes no more jobs.
    pub closure: Option<Closure>,
}

/// Says that a job set is closed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closure {
    /// The position of the record that closed the set.
    pub position: Position,
    /// Whether pruning has passed that record. Until then the set is kept even without a job.
    pub is_pruned: bool,
}

impl JobSetRow {
    /// Whether the set is closed and all of its jobs have ended, so that nothing more can happen in it.
    pub fn is_over(&self) -> bool {
        self.closure.is_some() && self.jobs.unfinished() == 0
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.jobs.total() > 0 || self.closure.is_some_and(|closure| !closure.is_pruned)
    }
}

/// The summary of a job set's runs on one executor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSetExecutorRow {
    /// A job counts on the executor of its last run, unless it has been queued again.
    pub jobs: JobCounts,
    pub runs: u64,
    pub first_lease: Time,
    /// When a run last ended, or 0 if none has.
    pub last_end: Time,
}

impl Default for JobSetExecutorRow {
    fn default() -> Self {
        Self { jobs: JobCounts::default(), runs: 0, first_lease: Time::NEVER, last_end: Time(0) }
    }
}

impl JobSetExecutorRow {
    pub(crate) fn key(queue: &str, job_set: &str, executor: &str) -> RowKey {
        Table::JobSetExecutors.within(queue, job_set).name(executor)
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.jobs.add(&more.jobs);
        self.runs += more.runs;
        self.first_lease = self.first_lease.min(more.first_lease);
        self.last_end = self.last_end.max(more.last_end);
    }
}

//! Handles a `Rerun` record, with which a user queues jobs again that have ended without success.
//!
//! The jobs keep their ids and their earlier runs. So whatever counts an array's or a job set's jobs by state counts a
//! repaired one as succeeded, and needs to know nothing of reruns. A job that ended while it was waiting for others
//! waits for them again, and a task waits for its turn in its array.
//!
//! The fold commits its batch before this record, so the store is up to date.

use muster_model::job::{Job, JobState};
use muster_model::{ArrayId, JobId, RunId, array, require};
use muster_proto::state::cause::Kind;
use muster_proto::v1::{Rerun, Shape};

use super::dependency_lookup::resolve_dependencies;
use super::lifecycle::{JobTables, set_state};
use super::record::RecordOutcome;
use super::tables::dependencies::ResolvedDependency;
use super::tables::queues::QueueTable;
use super::transaction::Transaction;
use super::validation::amounts_are_in_range;
use super::waiting;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::facts::FactKind;
use crate::store::rows::{DependencyTarget, JobPage, JobSetKey};
use crate::store::{ListedJob, Snapshot, Submission};

/// The tables that a rerun touches.
pub struct RerunHandler<'a> {
    pub tx: &'a mut Transaction,
    pub jobs: &'a mut JobTables,
    pub queues: &'a QueueTable,
}

impl RerunHandler<'_> {
    pub fn apply(&mut self, request: Rerun) -> Result<RecordOutcome, Error> {
        let ids: Vec<_> = request.jobs.iter().map(|&id| JobId::from(id)).collect();
        self.check(&request, &ids)?;
        let ended = self.find_ended(&request.queue, &ids)?;
        let is_left = |id: &JobId| ended.binary_search_by_key(id, |listed| listed.id).is_err();
        let unchanged = ids.iter().zip(0..).filter(|(id, _)| is_left(id)).map(|(_, index)| index).collect();
        let outcome = RecordOutcome { unchanged, ..Default::default() };
        let Some(first) = ended.first() else { return Ok(outcome) };
        if self.jobs.job_sets.is_closed(&first.queue, &first.job_set, &self.tx.stored)? {
            return Err(Refusal::Unsatisfiable(Kind::JobSetClosed(first.job_set.to_string()).into()).into());
        }
        let submission = self.tx.stored.submission(first.id)?;
        let dependencies = self.open_dependencies(&ended, &submission)?;

        // From here on, the record cannot be refused.
        self.jobs.arrays.reopen(self.tx, first, &submission.submit)?;
        if let Some(array) = self.jobs.arrays.edit(first.id) {
            array.blockers += dependencies.len() as u32;
        }
        for ListedJob { id, queue, job_set, .. } in &ended {
            // The dependencies are in order of job.
            let before = |id| dependencies.partition_point(|dependency| dependency.waiter.job < id);
            let dependency_count = (before(JobId(id.0 + 1)) - before(*id)) as u32;
            self.queue_again(*id, &request, &submission, dependency_count)?;
            self.jobs.facts.add_without_run(queue, job_set, *id, FactKind::Rerun);
        }
        let set = JobSetKey { queue: first.queue.clone(), name: first.job_set.clone() };
        for target in [DependencyTarget::Array(ArrayId::of(first.id)), DependencyTarget::JobSet(set)] {
            self.jobs.dependencies.count_rerun(target, ended.len() as u64, &self.tx.stored)?;
        }
        waiting::add_waiters(self.tx, self.jobs, dependencies)?;
        Ok(outcome)
    }

    fn check(&self, request: &Rerun, ids: &[JobId]) -> Result<(), Error> {
        require!(self.tx.level.is_at_least(2), "the record has no body");
        if !self.queues.contains(&request.queue) {
            return Err(Refusal::UnknownQueue(request.queue.clone()).into());
        }
        let are_in_order = ids.is_sorted_by(|id, next| id < next && id.record() == next.record());
        require!(are_in_order, "the jobs are out of order, or of several submissions");
        let are_positive = request.requests.values().all(|&amount| amount > 0);
        require!(are_positive && amounts_are_in_range(&request.requests), "a request is out of range");
        Ok(())
    }

    /// Returns those of the jobs that can be rerun. No task can while the leader cancels its array for a dependency.
    fn find_ended(&self, queue: &str, ids: &[JobId]) -> Result<Vec<ListedJob>, Error> {
        let stored = &self.tx.stored;
        let mut ended = Vec::new();
        for listed in stored.jobs(ids.to_vec())? {
            let job = &listed.job;
            if *listed.queue == *queue
                && job.state.is_finished()
                && job.state != JobState::Succeeded
                && job.gang.is_none()
                && job.attempts() < RunId::MAX_ATTEMPT
                && self.jobs.arrays.get(listed.id.record()).is_none_or(|array| array.failed_dependency.is_none())
                && stored.submission(listed.id)?.spec(listed.id).membership.is_none()
            {
                ended.push(listed);
            }
        }
        Ok(ended)
    }

    /// Looks up the dependencies of the jobs that ended before all of theirs were met.
    fn open_dependencies(
        &self,
        ended: &[ListedJob],
        submission: &Submission,
    ) -> Result<Vec<ResolvedDependency>, Error> {
        let submit = &submission.submit;
        let record = ended[0].id.record();
        if submit.dependencies.is_empty() {
            return Ok(Vec::new());
        }
        if submit.array.is_some() {
            // An array that has a row is still filed under whatever it waits for.
            let is_to_wait =
                !self.jobs.arrays.contains(record) && was_never_released(&self.tx.stored, record.job(0), submission)?;
            return resolve_dependencies(self.tx, self.jobs, record, submit, |_| is_to_wait);
        }
        // A job keeps the blockers with which it ended.
        let was_waiting = |job: &Job| job.runs.is_empty() && job.blockers > job.not_before.is_some().into();
        resolve_dependencies(self.tx, self.jobs, record, submit, |index| {
            let found = ended.binary_search_by_key(&index, |listed| listed.id.index());
            found.is_ok_and(|at| was_waiting(&ended[at].job))
        })
    }

    fn queue_again(
        &mut self,
        id: JobId,
        request: &Rerun,
        submission: &Submission,
        dependency_count: u32,
    ) -> Result<(), Error> {
        let Self { tx, jobs, .. } = self;
        let Some(old_shape) = jobs.get(tx, id)?.map(|job| job.shape) else { return Ok(()) };
        let shape = changed_shape(&*jobs.shape(tx, old_shape)?, request);
        let shape = jobs.shapes.intern(tx, &shape)?;
        let now = tx.now();
        let job = jobs.edit(id);
        set_state(job, JobState::Queued, &mut tx.progress);
        job.shape = shape;
        job.ending = None;
        job.runs_before_rerun = job.attempts();
        if submission.submit.array.is_some() {
            job.blockers = 1;
            job.is_held_back_again = !job.runs.is_empty();
            jobs.hold_back(tx, id);
            return Ok(());
        }
        let ttl_seconds = submission.spec(id).queue_ttl_seconds;
        job.not_before = job.not_before.filter(|&time| time > now);
        job.expires = (ttl_seconds > 0).then(|| job.not_before.unwrap_or(now).plus_seconds(ttl_seconds));
        job.blockers = dependency_count + u32::from(job.not_before.is_some());
        if job.is_ready() { jobs.announce_ready(tx, id) } else { Ok(()) }
    }
}

/// Whether all tasks of an array have ended, and none had been released. It stops at the first that shows otherwise.
fn was_never_released(stored: &Snapshot, first: JobId, submission: &Submission) -> Result<bool, Error> {
    let was_kept = |task: &Job| task.state.is_finished() && task.blockers > 0 && task.runs.is_empty();
    for index in (0..array::job_count(&submission.submit)).step_by(JobPage::JOBS as usize) {
        if !stored.indexed_page(first.record().job(index))?.jobs.iter().flatten().all(was_kept) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives the shape the request's resources and deadline. The job may again use the nodes on which it had no luck.
fn changed_shape(old: &Shape, request: &Rerun) -> Shape {
    let mut shape = Shape { is_rerun: true, avoided_nodes: Vec::new(), obstructed: Vec::new(), ..old.clone() };
    shape.requests.extend(request.requests.clone());
    if request.deadline_seconds > 0 {
        shape.deadline_seconds = request.deadline_seconds.into();
    }
    shape
}

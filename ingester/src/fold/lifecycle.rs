//! The steps of a job's life: it is queued, gets a run, is perhaps queued again, and finishes.
//!
//! One step touches several tables: the job's own row, its gang, its array, the jobs that wait for it, its node and the
//! change feed. The methods of [`JobTables`] keep those in step, so handlers change a job's state only through them.
//! The handler checks that a step is allowed, and afterwards records the fact that users will see as an event.

use std::sync::Arc;

use muster_model::change::{Change, LiveRun, QueueEntry, Subqueue};
use muster_model::gang::GangId;
use muster_model::job::{Job, JobState, Run, RunEnd, RunNotes, ShapeId, Termination};
use muster_model::retry::{changes_shape, next_shape};
use muster_model::{Cause, JobId, Name, Time};
use muster_proto::v1::{Retry, Shape};

use super::tables::accounting::RunAccounting;
use super::tables::arrays::Arrays;
use super::tables::dependencies::Dependencies;
use super::tables::facts::PendingFacts;
use super::tables::fleet::FleetTables;
use super::tables::gangs::GangTables;
use super::tables::job_pages::{JobEdit, JobPages};
use super::tables::job_sets::JobSetTables;
use super::tables::shapes::ShapeTables;
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::Snapshot;
use crate::store::facts::{Fact, FactBlock, FactContext, FactKind};
use crate::store::rows::{JobPage, Progress};

/// The tables that together hold the state of jobs.
pub struct JobTables {
    pub pages: JobPages,
    pub shapes: ShapeTables,
    pub arrays: Arrays,
    pub gangs: GangTables,
    pub dependencies: Dependencies,
    pub job_sets: JobSetTables,
    pub facts: PendingFacts,
    accounting: RunAccounting,
}

/// How a job finishes.
pub struct JobEnd {
    pub state: JobState,
    /// How the job's live run ends, if it has one.
    pub run_end: RunEnd,
    /// Why, and at whose request. A job that succeeded has none.
    pub termination: Option<Arc<Termination>>,
}

impl JobEnd {
    pub fn succeeded() -> Self {
        Self { state: JobState::Succeeded, run_end: RunEnd::Succeeded, termination: None }
    }

    pub fn failed(run_end: RunEnd, termination: Arc<Termination>) -> Self {
        Self { state: JobState::Failed, run_end, termination: Some(termination) }
    }

    pub fn cancelled(termination: Arc<Termination>) -> Self {
        Self { state: JobState::Cancelled, run_end: RunEnd::Cancelled, termination: Some(termination) }
    }

    pub fn preempted(termination: Arc<Termination>) -> Self {
        Self { state: JobState::Preempted, run_end: RunEnd::Preempted, termination: Some(termination) }
    }

    pub fn rejected(termination: Arc<Termination>) -> Self {
        Self { state: JobState::Rejected, run_end: RunEnd::Failed, termination: Some(termination) }
    }
}

impl JobTables {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        Ok(Self {
            pages: JobPages::load(stored)?,
            shapes: ShapeTables::default(),
            arrays: Arrays::load(stored)?,
            gangs: GangTables::load(stored)?,
            dependencies: Dependencies::load(stored)?,
            job_sets: JobSetTables::default(),
            facts: PendingFacts::default(),
            accounting: RunAccounting::load(stored)?,
        })
    }

    /// Finds a job. Every method below that takes a job's id needs the job to have been found during the current batch.
    pub fn get(&mut self, tx: &Transaction, id: JobId) -> Result<Option<&Job>, Error> {
        Ok(self.get_with_page(tx, id)?.map(|(_, job)| job))
    }

    /// Finds a job, with the page that knows its queue and job set.
    pub fn get_with_page(&mut self, tx: &Transaction, id: JobId) -> Result<Option<(&JobPage, &Job)>, Error> {
        self.pages.get(id, &self.arrays, &tx.stored)
    }

    /// Finds a job that has not finished.
    pub fn get_unfinished(&mut self, tx: &Transaction, id: JobId) -> Result<Option<&Job>, Error> {
        Ok(self.get(tx, id)?.filter(|job| !job.state.is_finished()))
    }

    /// Returns a job for a change that no other table depends on.
    pub fn edit(&mut self, id: JobId) -> &mut Job {
        self.pages.edit(id).job
    }

    pub fn shape(&mut self, tx: &Transaction, id: ShapeId) -> Result<Arc<Shape>, Error> {
        self.shapes.get(id, &tx.stored)
    }

    /// Records that something has happened to the job's latest run, or to the job if it has none. Returns the block of
    /// facts that the current record has for the job's set.
    pub fn add_fact(&mut self, id: JobId, kind: FactKind) -> &mut FactBlock {
        let JobEdit { queue, job_set, job, .. } = self.pages.edit(id);
        let block = self.facts.block(queue, job_set);
        if let Some(run) = job.runs.last()
            && block.places.last() != Some(&run.place)
        {
            block.places.push(run.place.clone());
        }
        let place = block.places.len().saturating_sub(1) as u32;
        let context = FactContext::after(&kind, job);
        block.facts.push(Fact { run: id.run(job.attempts()), place, kind, context });
        block
    }

    /// Gives a queued job a new run, and books the run on its node.
    pub fn start_run(
        &mut self,
        tx: &mut Transaction,
        fleet: &mut FleetTables,
        id: JobId,
        run: Run,
    ) -> Result<(), Error> {
        let shape = self.shape(tx, run.shape)?;
        fleet.allocate(run.place.id, &shape, run.device);
        let JobEdit { queue, entry, job, .. } = self.pages.edit(id);
        tx.changes.push(dequeued(queue, entry, job));
        set_state(job, JobState::Leased, &mut tx.progress);
        job.runs.reserve_exact(1);
        job.runs.push(run);
        let run = LiveRun::from_job(id, job, queue, entry.position, shape).expect("the job was just leased");
        if let Some(gang) = run.gang {
            self.gangs.member_started(tx, gang);
        }
        if let Some(config) = &tx.config {
            self.accounting.run_started(&run, config);
        }
        self.accounting.note_turn(&run, tx.position());
        tx.changes.push(Change::RunStarted(run));
        if let Some(array) = self.arrays.edit(id) {
            array.queued -= 1;
        }
        Ok(())
    }

    /// Records that the pod of the job's live run has been created.
    pub fn mark_pending(&mut self, tx: &mut Transaction, id: JobId) {
        let job = self.edit(id);
        set_state(job, JobState::Pending, &mut tx.progress);
        latest_run(job).pending = Some(tx.now());
    }

    /// Records that the job's live run has started, and clears the note on why it had not.
    pub fn mark_running(&mut self, tx: &mut Transaction, id: JobId) -> Result<(), Error> {
        let job = self.edit(id);
        set_state(job, JobState::Running, &mut tx.progress);
        let run_id = id.run(job.attempts());
        let run = latest_run(job);
        run.started = Some(tx.now());
        if let Some(notes) = &mut run.notes {
            notes.cause = Cause::default();
        }
        // Only runs under a quota have flavors, and only for those does the scheduler watch that they start in time.
        let node = run.place.id;
        let shape = run.shape;
        if !self.shape(tx, shape)?.flavors.is_empty() {
            tx.changes.push(Change::RunReady(node, run_id));
        }
        Ok(())
    }

    /// Ends an unfinished job for good, with its live run if it has one.
    pub fn finish(
        &mut self,
        tx: &mut Transaction,
        fleet: &mut FleetTables,
        id: JobId,
        end: JobEnd,
    ) -> Result<(), Error> {
        self.leave_queue_or_node(tx, fleet, id, end.run_end)?;
        let JobEdit { queue, job_set, job, .. } = self.pages.edit(id);
        let was_ready = job.is_ready();
        let had_run = job.state.has_live_run();
        // An array counts only the tasks that it has released.
        let was_released = !job.is_held_back();
        set_state(job, end.state, &mut tx.progress);
        job.is_held = false;
        job.ending = end.termination;
        tx.note_ending(id, job, had_run);
        self.dependencies.job_ended(id, job, queue, job_set);
        if let Some(gang) = job.gang {
            self.gangs.member_finished(tx, gang);
        }
        if let Some(array) = self.arrays.edit(id) {
            array.queued -= u32::from(was_ready);
            array.unfinished -= u32::from(was_released);
        }
        Ok(())
    }

    /// Ends the job's live run and queues the job again. It keeps its place in the queue, also through a back-off.
    /// `retry` may change the job's shape for the next run, and may ask for a back-off.
    pub fn requeue(
        &mut self,
        tx: &mut Transaction,
        fleet: &mut FleetTables,
        id: JobId,
        run_end: RunEnd,
        retry: Option<Retry>,
    ) -> Result<(), Error> {
        self.leave_queue_or_node(tx, fleet, id, run_end)?;
        let job = self.pages.edit(id).job;
        set_state(job, JobState::Queued, &mut tx.progress);
        tx.note_ending(id, job, true);
        if let Some(retry) = retry {
            if changes_shape(retry) {
                let failed_shape = self.shapes.get(job.shape, &tx.stored)?;
                let shape = next_shape(&failed_shape, &latest_run(job).place, retry);
                job.shape = self.shapes.intern(tx, &shape)?;
            }
            if retry.backoff_seconds > 0 && tx.level.is_at_least(2) {
                hold_until(job, tx.now().plus_seconds(retry.backoff_seconds));
                return Ok(());
            }
        }
        if let Some(array) = self.arrays.edit(id) {
            array.queued += 1;
        }
        self.announce_ready(tx, id)
    }

    /// Preempts the job's live run and queues the job again, hidden from the scheduler until [`Self::end_backoff`].
    pub fn requeue_with_backoff(
        &mut self,
        tx: &mut Transaction,
        fleet: &mut FleetTables,
        id: JobId,
        until: Time,
    ) -> Result<(), Error> {
        self.leave_queue_or_node(tx, fleet, id, RunEnd::Preempted)?;
        let job = self.edit(id);
        set_state(job, JobState::Queued, &mut tx.progress);
        tx.note_ending(id, job, true);
        hold_until(job, until);
        Ok(())
    }

    /// Ends a job's back-off, or its wait for its earliest start.
    pub fn end_backoff(&mut self, tx: &mut Transaction, id: JobId) -> Result<(), Error> {
        self.edit(id).not_before = None;
        if let Some(array) = self.arrays.edit(id) {
            array.queued += 1;
        }
        self.unblock(tx, id)
    }

    /// Removes one of the things that hold a queued job back: a dependency, its array or a time. The scheduler sees the
    /// job once none is left.
    pub fn unblock(&mut self, tx: &mut Transaction, id: JobId) -> Result<(), Error> {
        let job = self.edit(id);
        job.blockers -= 1;
        if job.is_ready() { self.announce_ready(tx, id) } else { Ok(()) }
    }

    /// Puts a queued job on hold, or releases it. A task must be held back, so that its array does not count it.
    pub fn set_hold(&mut self, tx: &mut Transaction, id: JobId, is_held: bool) -> Result<(), Error> {
        let JobEdit { queue, entry, job, .. } = self.pages.edit(id);
        if job.is_ready() {
            tx.changes.push(dequeued(queue, entry, job));
        }
        job.is_held = is_held;
        if job.is_ready() { self.announce_ready(tx, id) } else { Ok(()) }
    }

    /// Has the array hold one of its queued tasks back, and release it again in its turn. That ends any back-off. The
    /// array must have a row.
    pub fn hold_back(&mut self, tx: &mut Transaction, id: JobId) {
        let JobEdit { queue, entry, job, .. } = self.pages.edit(id);
        let array = self.arrays.edit(id).expect("the array has a row");
        if job.is_ready() {
            tx.changes.push(dequeued(queue, entry, job));
            array.queued -= 1;
        }
        array.unfinished -= u32::from(!job.is_held_back());
        array.next = array.next.min(id.index());
        job.blockers = 1;
        job.is_held_back_again = !job.runs.is_empty();
    }

    /// Changes a job's priority, which moves a queued job within its queue.
    pub fn set_priority(&mut self, tx: &mut Transaction, id: JobId, priority: i64) -> Result<(), Error> {
        let JobEdit { queue, entry, job, .. } = self.pages.edit(id);
        job.priority = priority;
        if job.is_ready() {
            tx.changes.push(dequeued(queue, entry, job));
            self.announce_ready(tx, id)?;
        }
        Ok(())
    }

    /// Ends the job's live run and frees its room, or else takes the job out of the scheduler's sight.
    fn leave_queue_or_node(
        &mut self,
        tx: &mut Transaction,
        fleet: &mut FleetTables,
        id: JobId,
        run_end: RunEnd,
    ) -> Result<(), Error> {
        let JobEdit { queue, entry, job, .. } = self.pages.edit(id);
        let Some(shape) = job.live_run().map(|run| run.shape) else {
            if job.is_ready() {
                tx.changes.push(dequeued(queue, entry, job));
            }
            return Ok(());
        };
        let shape = self.shapes.get(shape, &tx.stored)?;
        let run = LiveRun::from_job(id, job, queue, entry.position, shape).expect("the job has a live run");
        latest_run(job).ended = Some((tx.now(), run_end));
        // In every other end the executor has spoken, or cannot. Level 1 takes no run up.
        if matches!(run_end, RunEnd::Cancelled | RunEnd::Preempted) && latest_run(job).is_taken_up {
            fleet.await_stop(tx, &run);
        }
        fleet.release(&run, &mut tx.batch);
        if let Some(config) = &tx.config {
            self.accounting.run_ended(&run, tx.now(), config);
        }
        tx.changes.push(Change::RunEnded(run));
        Ok(())
    }

    /// Tells the scheduler that nothing holds a queued job back any more.
    pub fn announce_ready(&mut self, tx: &mut Transaction, id: JobId) -> Result<(), Error> {
        let JobEdit { queue, entry, job, .. } = self.pages.edit(id);
        let shape = self.shapes.get(job.shape, &tx.stored)?;
        let subqueue = Subqueue { queue: queue.clone(), shape_id: job.shape, shape };
        announce_queued(&mut tx.changes, &subqueue, entry, job.gang);
        Ok(())
    }

    /// Puts everything that the current batch has changed into the transaction, which must be committed next.
    pub fn flush(&mut self, tx: &mut Transaction) -> Result<(), Error> {
        self.pages.flush(&mut self.job_sets, &tx.stored, &mut tx.batch, &mut tx.changes)?;
        self.job_sets.flush(&mut tx.batch);
        self.arrays.flush(&mut tx.batch);
        self.dependencies.flush(&mut tx.batch);
        self.gangs.flush(tx);
        self.accounting.flush(tx);
        self.shapes.trim();
        Ok(())
    }
}

/// Puts a job that the scheduler may start on the change feed. Consecutive jobs of one shape that are in no gang become
/// one change.
pub fn announce_queued(changes: &mut Vec<Change>, subqueue: &Subqueue, entry: QueueEntry, gang: Option<GangId>) {
    if let Some(gang) = gang {
        changes.push(Change::MemberQueued { gang, entry, shape_id: subqueue.shape_id, shape: subqueue.shape.clone() });
    } else if let Some(Change::Queued { subqueue: last, first, count }) = changes.last_mut()
        && last.shape_id == subqueue.shape_id
        && first.plus(*count) == entry
    {
        *count += 1;
    } else {
        changes.push(Change::Queued { subqueue: subqueue.clone(), first: entry, count: 1 });
    }
}

/// The change that undoes [`announce_queued`].
fn dequeued(queue: &Name, entry: QueueEntry, job: &Job) -> Change {
    match job.gang {
        Some(gang) => Change::MemberDequeued { gang, entry },
        None => Change::Dequeued { queue: queue.clone(), shape: job.shape, entry },
    }
}

/// Changes a job's state, and the cell's counts of jobs by state with it.
pub fn set_state(job: &mut Job, state: JobState, progress: &mut Progress) {
    progress.jobs.leave(job.state);
    progress.jobs.enter(state);
    job.state = state;
    job.changed = progress.time;
}

/// Starts a back-off for a job that has just been queued again.
fn hold_until(job: &mut Job, until: Time) {
    job.blockers = 1;
    latest_notes(job).backoff_until = Some(until);
}

/// Panics if the job has had no run.
pub fn latest_run(job: &mut Job) -> &mut Run {
    job.runs.last_mut().expect("the job has a run")
}

/// The notes of the job's latest run, which are created if it has none.
pub fn latest_notes(job: &mut Job) -> &mut RunNotes {
    latest_run(job).notes.get_or_insert_default()
}

/// A termination that no user asked for.
pub fn system_termination(cause: Cause) -> Arc<Termination> {
    Arc::new(Termination { cause, requestor: String::new() })
}

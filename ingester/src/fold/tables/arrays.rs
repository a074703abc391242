//! The arrays that still hold tasks back.
//!
//! An array is a submission whose one job stands for many tasks. The fold releases the tasks to the scheduler a few at
//! a time, and forgets the array once it has released the last. A hold or a rerun makes it remember the array again.

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_model::change::Change;
use muster_model::job::Job;
use muster_model::{Cause, JobId, RecordId, Time};
use muster_proto::v1::Submit;

use crate::error::Error;
use crate::fold::transaction::Transaction;
use crate::store::rows::{ArrayRow, Deadline};
use crate::store::{ListedJob, RowBatch, Snapshot};

/// Every array that still holds back a task, by the id of the record that submitted it.
pub struct Arrays {
    rows: HashMap<RecordId, ArrayRow>,
    /// The arrays that the current record has changed, and that may therefore have tasks to release.
    to_review: BTreeSet<RecordId>,
    /// The arrays whose rows the current batch has to write.
    changed: BTreeSet<RecordId>,
}

impl Arrays {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        Ok(Self { rows: stored.arrays()?.into_iter().collect(), to_review: BTreeSet::new(), changed: BTreeSet::new() })
    }

    pub fn get(&self, record: RecordId) -> Option<&ArrayRow> {
        self.rows.get(&record)
    }

    pub fn contains(&self, record: RecordId) -> bool {
        self.rows.contains_key(&record)
    }

    pub fn insert(&mut self, record: RecordId, array: ArrayRow) {
        self.rows.insert(record, array);
        self.to_review.insert(record);
    }

    /// Gives an array its row back, unless it has one. `first` is its first task, and `submit` its submission.
    ///
    /// The released tasks are counted in the store, so call this before the record changes any task, and only after
    /// every earlier record has been committed.
    pub fn reopen(&mut self, tx: &mut Transaction, first: &ListedJob, submit: &Submit) -> Result<(), Error> {
        let record = first.id.record();
        let Some(array) = submit.array.as_ref().filter(|_| !self.contains(record)) else { return Ok(()) };
        let not_before = submit.jobs[0].not_before.map(Time).filter(|&time| time > tx.now());
        if let Some(time) = not_before {
            Deadline::ArrayStart(record).put(time, &mut tx.batch);
            tx.changes.push(Change::Deadline(time));
        }
        let mut row = ArrayRow {
            queue: first.queue.clone(),
            job_set: first.job_set.clone(),
            position: first.position,
            tasks: array.tasks,
            max_running: array.max_running,
            // Every task has a row by now, so only the shape of this one is ever read.
            task_template: Job { blockers: 1, ..Job::queued(first.job.shape, first.job.priority, first.job.changed) },
            next: array.tasks,
            queued: 0,
            unfinished: 0,
            not_before,
            blockers: not_before.is_some().into(),
            failed_dependency: None,
            is_held: false,
        };
        tx.stored.for_each_live_job_beside(first, |_, task| {
            row.queued += u32::from(task.is_ready());
            row.unfinished += u32::from(!task.is_held_back());
            Ok(())
        })?;
        self.insert(record, row);
        Ok(())
    }

    /// Returns the job's array for changing, if the job is a task of an array that still holds any back.
    pub fn edit(&mut self, job: JobId) -> Option<&mut ArrayRow> {
        let array = self.rows.get_mut(&job.record())?;
        self.to_review.insert(job.record());
        Some(array)
    }

    /// Records that one of the array's dependencies can no longer be met. This sets a deadline that is due at once, so
    /// the leader cancels the tasks, a part at a time.
    pub fn fail_dependency(&mut self, tx: &mut Transaction, task: JobId, cause: Cause) {
        let now = tx.now();
        if let Some(array) = self.edit(task)
            && array.failed_dependency.is_none()
        {
            array.failed_dependency = Some((now, cause));
            Deadline::Array(task.record()).put(now, &mut tx.batch);
            tx.changes.push(Change::Deadline(now));
        }
    }

    /// Ends the wait of the task's array for its earliest start, if that time has come.
    pub fn start_if_due(&mut self, tx: &mut Transaction, task: JobId) {
        let due = self.get(task.record()).and_then(|array| array.not_before).filter(|&time| time <= tx.now());
        if let Some(time) = due
            && let Some(array) = self.edit(task)
        {
            array.not_before = None;
            array.blockers -= 1;
            tx.batch.delete(&Deadline::ArrayStart(task.record()).key(time));
        }
    }

    /// Takes the next array that may have tasks to release.
    pub fn next_to_review(&mut self) -> Option<RecordId> {
        self.to_review.pop_first()
    }

    /// Stores the outcome of a review: the tasks before `next` need no releasing, and `released` of them were released
    /// just now.
    pub fn advance(&mut self, tx: &mut Transaction, record: RecordId, next: u32, released: u32) {
        let array = self.rows.get_mut(&record).expect("an array under review exists");
        array.next = next;
        array.queued += released;
        array.unfinished += released;
        if next == array.tasks {
            if let Some((time, _)) = array.failed_dependency {
                tx.batch.delete(&Deadline::Array(record).key(time));
            }
            if let Some(time) = array.not_before {
                tx.batch.delete(&Deadline::ArrayStart(record).key(time));
            }
            self.rows.remove(&record);
        }
        self.changed.insert(record);
    }

    pub fn flush(&mut self, batch: &mut RowBatch) {
        for record in std::mem::take(&mut self.changed) {
            batch.put_or_delete(&ArrayRow::key(record), self.rows.get(&record));
        }
    }
}

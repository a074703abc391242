//! The rows that hold submissions and their jobs.
//!
//! What never changes about a job, such as its pod spec, is in its submission's row. What changes, such as its state
//! and its runs, is in a page that it shares with its neighbours.

use muster_model::change::QueueEntry;
use muster_model::job::{Job, JobState, ShapeId};
use muster_model::{Cause, JobId, Name, Position, RecordId, Time};
use serde::{Deserialize, Serialize, Serializer};

use crate::store::keys::{RowKey, Table};

/// A `Submit` record, kept for as long as any of its jobs.
#[derive(Serialize, Deserialize)]
pub struct SubmissionRow<'a> {
    pub time: Time,
    /// The journal's record, unchanged.
    #[serde(serialize_with = "serialize_as_bytes")]
    pub record: &'a [u8],
}

impl SubmissionRow<'_> {
    pub fn key(record: RecordId) -> RowKey {
        Table::Submissions.key().id(record.0)
    }
}

/// Serde would otherwise write a slice one byte at a time.
fn serialize_as_bytes<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// A submission all of whose jobs have ended, and which can therefore be pruned.
#[derive(Serialize, Deserialize)]
pub struct FinishedSubmission {
    pub queue: Name,
    pub job_set: Name,
    /// The position of the submission itself.
    pub position: Position,
    /// How many pages of jobs it has. That is 0 if all its jobs were duplicates.
    pub pages: u32,
}

impl FinishedSubmission {
    /// `ended` is the position at which the last job ended.
    pub(crate) fn key(ended: Position, record: RecordId) -> RowKey {
        Table::Finished.key().number(ended).id(record.0)
    }

    /// The key of the row that has that position, if the submission may be rerun.
    pub(crate) fn position_key(record: RecordId) -> RowKey {
        Table::FinishedAt.key().id(record.0)
    }
}

/// Consecutive jobs of one submission. They tend to change together, so one row for them saves most of the puts. A
/// job's index in its page is its slot.
#[derive(Serialize, Deserialize)]
pub struct JobPage {
    pub queue: Name,
    pub job_set: Name,
    /// The position of the submission.
    pub position: Position,
    /// How many pages the submission has.
    pub pages: u32,
    /// A slot is `None` if its job was a duplicate, which is to say that its client id was taken.
    pub jobs: Vec<Option<Job>>,
}

impl JobPage {
    /// The most jobs that a page holds, which is as many as a row of [`Table::Queued`] has bits. This crate's unit
    /// tests run with smaller pages, to show that a checkpoint does not depend on the layout.
    pub const JOBS: u32 = if cfg!(test) { 16 } else { u64::BITS };

    pub(crate) fn key(first: JobId) -> RowKey {
        Table::JobPages.key().id(first.0)
    }

    /// The key of the row of [`Table::Queued`] that has a bit for this queue entry.
    pub(crate) fn queued_key(queue: &str, shape: ShapeId, entry: QueueEntry) -> RowKey {
        let (first, _) = Self::locate(entry.job);
        Table::Queued.subqueue(queue, shape).signed(entry.priority).number(entry.position).id(first.0)
    }

    /// The key under which [`Table::LivePages`] lists a page, less the page's first job.
    pub(crate) fn live_pages_prefix(queue: &str, job_set: &str, position: Position) -> RowKey {
        Table::LivePages.within(queue, job_set).number(position)
    }

    /// The key of the row with the counts of a submission of several pages.
    pub(crate) fn counts_key(record: RecordId) -> RowKey {
        Table::SubmissionCounts.key().id(record.0)
    }

    /// Returns the first job of the job's page, and the job's slot there.
    pub fn locate(job: JobId) -> (JobId, usize) {
        let slot = job.index() % Self::JOBS;
        (JobId(job.0 - u128::from(slot)), slot as usize)
    }

    /// The slots whose bits are set, in order.
    pub fn slots(bits: u64) -> impl Iterator<Item = usize> {
        let without_lowest = |&bits: &u64| Some(bits & bits.wrapping_sub(1));
        let remainders = std::iter::successors(Some(bits), without_lowest).take_while(|&bits| bits != 0);
        remainders.map(|bits| bits.trailing_zeros() as usize)
    }

    /// Whether the page's submission may have a job that did not succeed, as far as this page shows.
    pub(crate) fn may_be_rerun(&self) -> bool {
        self.pages > 1 || self.jobs.iter().flatten().any(|job| job.state != JobState::Succeeded)
    }

    pub fn job(&self, slot: usize) -> Option<&Job> {
        self.jobs.get(slot)?.as_ref()
    }

    pub(crate) fn jobs_by_slot(&self) -> impl Iterator<Item = (usize, &Job)> {
        self.jobs.iter().enumerate().filter_map(|(slot, job)| Some((slot, job.as_ref()?)))
    }

    /// The jobs with their ids, given the id of the page's first job.
    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = (JobId, &Job)> {
        (first.0..).zip(&self.jobs).filter_map(|(id, job)| Some((JobId(id), job.as_ref()?)))
    }
}

/// An array that still holds tasks back.
///
/// An array is a submission whose one job stands for many tasks. The fold releases them to the scheduler in order, a
/// few at a time. A page of tasks gets a row only when one of them changes, and until then readers make it from this
/// row. The row goes with the last task that is released, and a hold or a rerun brings it back.
#[derive(Clone, Serialize, Deserialize)]
pub struct ArrayRow {
    pub queue: Name,
    pub job_set: Name,
    /// The position of the submission.
    pub position: Position,
    pub tasks: u32,
    /// The most tasks that may be released and unfinished at once, or 0 for no limit.
    pub max_running: u32,
    /// What every task is until it changes.
    pub task_template: Job,
    /// The tasks before this one have been released, have ended, or are held one by one. Later ones may be too.
    pub next: u32,
    /// How many of the released tasks wait for the scheduler.
    pub queued: u32,
    /// How many of the released tasks have not finished.
    pub unfinished: u32,
    /// The array's earliest start, until that time has come.
    pub not_before: Option<Time>,
    /// How many of the array's dependencies are unmet, and one more while it has `not_before`.
    pub blockers: u32,
    /// Since when, and why, one of the dependencies can no longer be met.
    pub failed_dependency: Option<(Time, Cause)>,
    /// Whether a user holds the array as a whole, so that it releases no task.
    pub is_held: bool,
}

impl ArrayRow {
    pub fn key(record: RecordId) -> RowKey {
        Table::Arrays.key().id(record.0)
    }

    /// Makes a page none of whose tasks has changed yet. Returns `None` if it would start after the last task.
    pub(crate) fn unstored_page(&self, first: JobId) -> Option<JobPage> {
        let count = self.tasks.checked_sub(first.index()).filter(|&left| left > 0)?.min(JobPage::JOBS);
        Some(JobPage {
            queue: self.queue.clone(),
            job_set: self.job_set.clone(),
            position: self.position,
            pages: self.tasks.div_ceil(JobPage::JOBS),
            jobs: vec![Some(self.task_template.clone()); count as usize],
        })
    }

    /// The first task of each page that may have a task which is held back.
    pub(crate) fn held_pages(&self, record: RecordId) -> impl Iterator<Item = JobId> + use<> {
        let start = self.next - self.next % JobPage::JOBS;
        (start..self.tasks).step_by(JobPage::JOBS as usize).map(move |task| record.job(task))
    }
}

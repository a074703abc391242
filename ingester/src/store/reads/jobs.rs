//! Reads of jobs, of the submissions that they came in, and of arrays.
//!
//! Jobs are stored in pages: up to 64 consecutive jobs of one submission share a row, which goes by the id of the
//! first.

use std::sync::Arc;

use muster_model::change::QueueEntry;
use muster_model::command::attachments::BundleId;
use muster_model::job::{Job, JobState};
use muster_model::{JobId, Name, Position, RecordId, array};
use muster_proto::v1::{Record, Submit, record::Body};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::store::keys::Table;
use crate::store::rows::{ArrayRow, JobCounts, JobPage, SubmissionRow, decode};
use crate::store::snapshot::Snapshot;
use crate::store::submission::Submission;

/// A job's changing state, together with what its page knows about it.
pub struct ListedJob {
    pub id: JobId,
    pub queue: Name,
    pub job_set: Name,
    /// The position of the job's submission.
    pub position: Position,
    pub job: Job,
}

/// A place in the list of all jobs, from which a listing can go on. It stays valid when its job is pruned.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct ListPosition {
    queue: Name,
    job_set: Name,
    position: Position,
    job: JobId,
}

impl ListedJob {
    pub fn list_position(&self) -> ListPosition {
        ListPosition { queue: self.queue.clone(), job_set: self.job_set.clone(), position: self.position, job: self.id }
    }

    /// The job's place in the order of its queue.
    pub fn queue_entry(&self) -> QueueEntry {
        QueueEntry { priority: self.job.priority, position: self.position, job: self.id }
    }
}

impl JobPage {
    /// Takes the page apart into its jobs, given the id of the first.
    pub fn into_listed(self, first: JobId) -> impl Iterator<Item = ListedJob> {
        let Self { queue, job_set, position, jobs, .. } = self;
        (first.0..).zip(jobs).filter_map(move |(id, job)| {
            Some(ListedJob { id: JobId(id), queue: queue.clone(), job_set: job_set.clone(), position, job: job? })
        })
    }
}

impl Snapshot {
    pub fn job(&self, id: JobId) -> Result<Option<ListedJob>, Error> {
        let (first, _) = JobPage::locate(id);
        Ok(self.jobs_page(first)?.and_then(|page| page.into_listed(first).find(|job| job.id == id)))
    }

    /// Those of the jobs that exist, in order of id. Each page is read once.
    pub fn jobs(&self, mut ids: Vec<JobId>) -> Result<Vec<ListedJob>, Error> {
        let page_of = |id: &JobId| JobPage::locate(*id).0;
        ids.sort_unstable();
        let mut found = Vec::with_capacity(ids.len());
        for wanted in ids.chunk_by(|id, next| page_of(id) == page_of(next)) {
            let first = page_of(&wanted[0]);
            if let Some(page) = self.jobs_page(first)? {
                found.extend(page.into_listed(first).filter(|job| wanted.binary_search(&job.id).is_ok()));
            }
        }
        Ok(found)
    }

    /// The page that starts with this job. An array's page that has no row yet is made from the array's row.
    pub fn jobs_page(&self, first: JobId) -> Result<Option<JobPage>, Error> {
        match self.get(&JobPage::key(first))? {
            None => Ok(self.array(first.record())?.and_then(|array| array.unstored_page(first))),
            stored => Ok(stored),
        }
    }

    /// Reads a page that an index names. If it is absent, the state is damaged.
    pub fn indexed_page(&self, first: JobId) -> Result<JobPage, Error> {
        self.jobs_page(first)?.ok_or_else(|| Error::Damaged(format!("job {first} is indexed but absent")))
    }

    /// The array that this record submitted, for as long as it holds a task back.
    pub fn array(&self, record: RecordId) -> Result<Option<ArrayRow>, Error> {
        self.get(&ArrayRow::key(record))
    }

    /// All arrays that still hold a task back.
    pub fn arrays(&self) -> Result<Vec<(RecordId, ArrayRow)>, Error> {
        self.scan(&Table::Arrays.key()).collect(|key, row| (RecordId(key.last_id()), row))
    }

    /// Counts the tasks of an array that exists. This reads at most one page, however many tasks there are.
    pub fn array_counts(&self, record: RecordId) -> Result<JobCounts, Error> {
        let tasks = array::job_count(&self.submission(record.job(0))?.submit);
        let mut counts = JobCounts::default();
        if tasks <= JobPage::JOBS {
            self.indexed_page(record.job(0))?.jobs.iter().flatten().for_each(|task| counts.enter(task.state));
            return Ok(counts);
        }
        counts = self.get(&JobPage::counts_key(record))?.unwrap_or_default();
        counts.add(&JobCounts::queued(tasks - counts.total() as u32));
        Ok(counts)
    }

    /// The first job of each stored page that has an unfinished job, in the submission that `listed` came in.
    pub fn live_pages_of(&self, listed: &ListedJob) -> Result<Vec<JobId>, Error> {
        let prefix = JobPage::live_pages_prefix(&listed.queue, &listed.job_set, listed.position);
        self.scan(&prefix).collect(|key, ()| JobId(key.last_id()))
    }

    /// Whether the job is on hold, by itself or with its array.
    pub fn is_on_hold(&self, listed: &ListedJob) -> Result<bool, Error> {
        let job = &listed.job;
        let may_be_held_task = job.state == JobState::Queued && job.is_held_back();
        Ok(job.is_held || may_be_held_task && self.array(listed.id.record())?.is_some_and(|array| array.is_held))
    }

    /// Reads the submission of a job that exists. If it is absent, the state is damaged.
    pub fn submission(&self, job: JobId) -> Result<Arc<Submission>, Error> {
        let id = job.record();
        let cache = self.database().submissions();
        if let Some(submission) = cache.get(id) {
            return Ok(submission);
        }
        let absent = || Error::Damaged(format!("job {job} has no submission"));
        let stored = self.get_with(&SubmissionRow::key(id), |row| {
            let SubmissionRow { time, record: bytes } = decode(row)?;
            let Ok(Record { principal, body: Some(Body::Submit(submit)), .. }) = Record::decode(bytes) else {
                return Err(absent());
            };
            // The change of a workload's object that came with the jobs is of no use to a reader of them.
            let submission = Arc::new(Submission { time, owner: principal, submit: Submit { object: None, ..submit } });
            cache.insert(id, submission.clone(), bytes.len());
            Ok(submission)
        })?;
        stored.ok_or_else(absent)
    }

    /// Visits the unfinished jobs of a job set, or of the whole queue if `job_set` is empty.
    pub fn for_each_live_job(
        &self,
        queue: &str,
        job_set: &str,
        mut visit: impl FnMut(JobId, &Job) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut pages = self.scan(&Table::LivePages.within(queue, job_set));
        while let Some((key, ())) = pages.next()? {
            self.for_each_live_job_in(JobId(key.last_id()), &mut visit)?;
        }

        // The index does not list those of an array's pages that have no row yet.
        for (record, array) in self.arrays()? {
            if *array.queue == *queue && (job_set.is_empty() || *array.job_set == *job_set) {
                self.for_each_unstored_task(record, &array, &mut visit)?;
            }
        }
        Ok(())
    }

    /// Visits the unfinished jobs of the submission that `listed` came in.
    pub fn for_each_live_job_beside(
        &self,
        listed: &ListedJob,
        mut visit: impl FnMut(JobId, &Job) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for first in self.live_pages_of(listed)? {
            self.for_each_live_job_in(first, &mut visit)?;
        }
        let record = listed.id.record();
        self.array(record)?.map_or(Ok(()), |array| self.for_each_unstored_task(record, &array, &mut visit))
    }

    fn for_each_live_job_in(
        &self,
        first: JobId,
        visit: &mut impl FnMut(JobId, &Job) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let page = self.indexed_page(first)?;
        let mut unfinished = page.jobs_from(first).filter(|(_, job)| !job.state.is_finished());
        unfinished.try_for_each(|(id, job)| visit(id, job))
    }

    fn for_each_unstored_task(
        &self,
        record: RecordId,
        array: &ArrayRow,
        visit: &mut impl FnMut(JobId, &Job) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for first in array.held_pages(record) {
            if self.get::<()>(&JobPage::key(first))?.is_none() {
                for task in first.index()..array.tasks.min(first.index() + JobPage::JOBS) {
                    visit(record.job(task), &array.task_template)?;
                }
            }
        }
        Ok(())
    }

    /// Up to `limit` jobs that follow `after`, by queue, job set and order of submission. An empty name matches all.
    pub fn list_jobs(
        &self,
        queue: &str,
        job_set: &str,
        after: Option<&ListPosition>,
        limit: usize,
    ) -> Result<Vec<ListedJob>, Error> {
        let table = Table::SetSubmissions;
        let prefix = if queue.is_empty() { table.key() } else { table.within(queue, job_set) };
        let start = after.map(|after| table.key().name(&after.queue).name(&after.job_set).number(after.position));
        let mut submissions = self.scan_from(&prefix, start.as_ref().unwrap_or(&prefix));
        let mut listed = Vec::new();
        while let Some((_, (record, count))) = submissions.next::<(RecordId, u32)>()? {
            let from = after.filter(|after| after.job.record() == record).map_or(0, |after| after.job.index() + 1);
            for index in (from - from % JobPage::JOBS..count).step_by(JobPage::JOBS as usize) {
                let first = record.job(index);
                if let Some(page) = self.jobs_page(first)? {
                    listed.extend(page.into_listed(first).filter(|job| job.id.index() >= from));
                }
                if listed.len() >= limit {
                    listed.truncate(limit);
                    return Ok(listed);
                }
            }
        }
        Ok(listed)
    }

    /// The job that has taken a client id, the name by which a user keeps a job from being submitted twice.
    pub fn job_with_client_id(&self, queue: &str, client_id: &str) -> Result<Option<JobId>, Error> {
        self.get(&Table::client_id(queue, client_id))
    }

    /// Whether a job that has not been pruned names this bundle of attachments.
    pub fn uses_bundle(&self, bundle: BundleId) -> Result<bool, Error> {
        Ok(self.scan(&Table::BundleUses.key().id(bundle.0)).next::<()>()?.is_some())
    }

    pub fn jobs_with_external_uri(&self, queue: &str, job_set: &str, uri: &str) -> Result<Vec<JobId>, Error> {
        self.scan(&Table::external_uri(queue, job_set, uri)).collect(|key, ()| JobId(key.last_id()))
    }
}

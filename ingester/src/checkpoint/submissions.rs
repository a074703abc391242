//! Submissions and their jobs, to and from a checkpoint. Each submission is one entry, followed by entries with its
//! jobs.
//!
//! In the state, consecutive jobs share a row, which is called a page. The import passes the jobs through the fold's
//! own cache of pages, and that works out every index and count of them, just as it does for the journal's records.

use muster_model::job::Job;
use muster_model::{JobId, Name, Position, RecordId, Time, array};
use muster_proto::state::{self, entry::Kind};
use muster_proto::v1::{Record, Submit, record::Body};
use prost::Message;

use super::convert::common::import_id;
use super::convert::jobs::{export_array, export_job, import_array, import_job};
use super::entries::{EntrySink, JobEntryBuffer};
use super::errors::unreadable;
use crate::error::Error;
use crate::fold::tables::arrays::Arrays;
use crate::fold::tables::job_pages::JobPages;
use crate::fold::tables::job_sets::JobSetTables;
use crate::store::keys::{KeyReader, Table};
use crate::store::rows::{ArrayRow, Deadline, FinishedSubmission, JobCounts, JobPage, SubmissionRow, decode};
use crate::store::{IndexTerm, RowBatch, Snapshot};

/// The import writes its batch once it has this many jobs.
const BATCH_JOBS: usize = 1 << 15;

/// Exports every submission once. A submission has finished, or is an array that holds tasks back, or else has a page
/// with an unfinished job. Each is found through the index for its case, so none needs to be remembered.
pub fn export_submissions(state: &Snapshot, sink: EntrySink) -> Result<(), Error> {
    let mut finished = state.scan(&Table::Finished.key());
    while let Some((mut key, FinishedSubmission { position, .. })) = finished.next()? {
        let entry = state::Submission { position, ended: key.number(), ..Default::default() };
        export_submission(state, RecordId(key.last_id()), entry, sink)?;
    }
    for (id, array) in state.arrays()? {
        let entry =
            state::Submission { position: array.position, array: Some(export_array(array)), ..Default::default() };
        export_submission(state, id, entry, sink)?;
    }
    let mut live_pages = state.scan(&Table::LivePages.key());
    let mut previous = None;
    while let Some((mut key, ())) = live_pages.next()? {
        let id = JobId(key.last_id()).record();
        if previous != Some(id) && state.array(id)?.is_none() {
            let _queue = key.name();
            let _job_set = key.name();
            export_submission(state, id, state::Submission { position: key.number(), ..Default::default() }, sink)?;
        }
        previous = Some(id);
    }
    Ok(())
}

/// Completes `entry` with the submission's record, and exports it and then its jobs.
fn export_submission(state: &Snapshot, id: RecordId, entry: state::Submission, sink: EntrySink) -> Result<(), Error> {
    let entry = state.get_with(&SubmissionRow::key(id), |row| {
        let SubmissionRow { time, record } = decode(row)?;
        Ok(state::Submission { time: time.0, record: record.into(), ..entry })
    })?;
    sink(Kind::Submission(entry.ok_or_else(|| Error::Damaged(format!("submission {id} is indexed but absent")))?))?;

    let mut buffer = JobEntryBuffer::default();
    let mut pages = state.scan(&Table::JobPages.jobs_of(id));
    while let Some((KeyReader(rest), page)) = pages.next::<JobPage>()? {
        // What follows the record's part of a job's id is the job's index.
        let first = rest.try_into().map_or(0, u32::from_be_bytes);
        for (index, job) in (first..).zip(page.jobs) {
            if let Some(job) = job {
                buffer.add(export_job(index, job), sink)?;
            }
        }
    }
    buffer.flush(sink)
}

/// Builds the rows of submissions and jobs. Each submission takes one call of [`Self::begin_submission`], any number of
/// [`Self::add_jobs`], and one of [`Self::end_submission`].
pub struct SubmissionImporter {
    pages: JobPages,
    arrays: Arrays,
    job_sets: JobSetTables,
    /// All jobs so far, by state.
    counts: JobCounts,
    /// How many jobs and arrays have been added since the last flush.
    unflushed: usize,
    /// The submission whose jobs come next.
    current: Option<OpenSubmission>,
}

struct OpenSubmission {
    id: RecordId,
    position: Position,
    /// The position at which its last job ended, or 0.
    ended: Position,
    owner: String,
    submit: Submit,
    /// The jobs that are in no page yet, in order.
    unpaged: Vec<NumberedJob>,
    /// The least index that the next job may have.
    next_index: u32,
}

struct NumberedJob {
    /// The job's index in its submission.
    index: u32,
    job: Job,
}

impl NumberedJob {
    /// The index of the first job of this job's page.
    fn page_start(&self) -> u32 {
        self.index - self.index % JobPage::JOBS
    }
}

impl SubmissionImporter {
    pub fn new(empty: &Snapshot) -> Result<Self, Error> {
        Ok(Self {
            pages: JobPages::load(empty)?,
            arrays: Arrays::load(empty)?,
            job_sets: JobSetTables::default(),
            counts: JobCounts::default(),
            unflushed: 0,
            current: None,
        })
    }

    pub fn counts(&self) -> JobCounts {
        self.counts
    }

    pub fn should_flush(&self) -> bool {
        self.unflushed >= BATCH_JOBS
    }

    pub fn has_unflushed_jobs(&self) -> bool {
        self.unflushed > 0
    }

    /// Puts the pages so far into the batch, with their indexes and their job sets' counts.
    pub fn flush(&mut self, stored: &Snapshot, batch: &mut RowBatch) -> Result<(), Error> {
        self.unflushed = 0;
        // Nobody follows the change feed of an import.
        self.pages.flush(&mut self.job_sets, stored, batch, &mut Vec::new())?;
        self.job_sets.flush(batch);
        Ok(())
    }

    pub fn begin_submission(
        &mut self,
        entry: state::Submission,
        stored: &Snapshot,
        batch: &mut RowBatch,
    ) -> Result<(), Error> {
        let state::Submission { position, time, record, ended, array } = entry;
        let Ok(Record { id, principal: owner, body: Some(Body::Submit(submit)), .. }) = Record::decode(&record[..])
        else {
            return Err(unreadable(format_args!("record {position} is no submission")));
        };
        let id: RecordId = import_id(id);
        batch.put(&SubmissionRow::key(id), &SubmissionRow { time: Time(time), record: &record });
        if let Some(array) = array {
            let row = import_array(array, &submit, position)?;
            batch.put(&ArrayRow::key(id), &row);
            if let Some((time, _)) = row.failed_dependency {
                Deadline::Array(id).put(time, batch);
            }
            if let Some(time) = row.not_before {
                Deadline::ArrayStart(id).put(time, batch);
            }
            self.counts.add(&JobCounts::queued(row.tasks));
            self.job_sets.add_array(&row, stored)?;
            self.arrays.insert(id, row);
            self.unflushed += 1;
        }
        // The cache files a submission as finished at the position that last changed it.
        self.pages.set_position(ended);
        self.current = Some(OpenSubmission { id, position, ended, owner, submit, unpaged: Vec::new(), next_index: 0 });
        Ok(())
    }

    pub fn add_jobs(&mut self, jobs: Vec<state::Job>, stored: &Snapshot, batch: &mut RowBatch) -> Result<(), Error> {
        let mut current = self.current.take().ok_or_else(|| unreadable("it has jobs without a submission"))?;
        for job in jobs {
            let index = job.index;
            if !(current.next_index..array::job_count(&current.submit)).contains(&index) {
                return Err(unreadable(format_args!("the jobs of record {} are out of order", current.position)));
            }
            if current.submit.array.is_none() {
                current.index_names(index, batch);
            } else if index.is_multiple_of(JobPage::JOBS) {
                // A page records how many pages its submission has. For an array that is known beforehand, so its
                // millions of tasks need not wait in memory for the last.
                self.fill_pages(&mut current, stored)?;
            }
            current.unpaged.push(NumberedJob { index, job: import_job(job)? });
            current.next_index = index + 1;
        }
        self.current = Some(current);
        Ok(())
    }

    /// Completes the latest submission, if there is one that is still open.
    pub fn end_submission(&mut self, stored: &Snapshot, batch: &mut RowBatch) -> Result<(), Error> {
        let Some(mut current) = self.current.take() else { return Ok(()) };
        self.fill_pages(&mut current, stored)?;
        let OpenSubmission { id, position, ended, ref owner, ref submit, next_index, .. } = current;
        let has_only_duplicates = next_index == 0 && !self.arrays.contains(id);
        if has_only_duplicates {
            let queue = Name::from(&*submit.queue);
            let job_set = Name::from(&*submit.job_set);
            batch.put(&FinishedSubmission::key(ended, id), &FinishedSubmission { queue, job_set, position, pages: 0 });
            return Ok(());
        }
        // An array's client id and external URI belong to its first task alone.
        if submit.array.is_some() {
            current.index_names(0, batch);
        }
        for key in IndexTerm::submission_keys(&submit.queue, &submit.job_set, owner, position) {
            batch.put(&key, &(id, array::job_count(submit)));
        }
        for key in Table::bundle_uses(id, owner, submit) {
            batch.put(&key, &());
        }
        Ok(())
    }

    /// Moves the submission's unpaged jobs into the cache of pages.
    fn fill_pages(&mut self, current: &mut OpenSubmission, stored: &Snapshot) -> Result<(), Error> {
        let OpenSubmission { id, position, submit, unpaged, .. } = current;
        self.unflushed += unpaged.len();
        for NumberedJob { job, .. } in unpaged.iter() {
            self.counts.enter(job.state);
        }

        // The tasks of an array that holds some back exist already, as queued copies of its template.
        if self.arrays.contains(*id) {
            self.counts.subtract(&JobCounts::queued(unpaged.len() as u32));
            for NumberedJob { index, job } in unpaged.drain(..) {
                self.pages.get(id.job(index), &self.arrays, stored)?;
                *self.pages.edit(id.job(index)).job = job;
            }
            return Ok(());
        }

        let queue = Name::from(&*submit.queue);
        let job_set = Name::from(&*submit.job_set);
        let pages = match &submit.array {
            Some(array) => array.tasks.div_ceil(JobPage::JOBS),
            None => unpaged.chunk_by(|job, next| job.page_start() == next.page_start()).count() as u32,
        };
        let mut unpaged = unpaged.drain(..).peekable();
        while let Some(first) = unpaged.peek().map(NumberedJob::page_start) {
            // An index that has no job was a duplicate, and leaves a hole in the page.
            let indexes = first..array::job_count(submit).min(first + JobPage::JOBS);
            let jobs = indexes.map(|index| unpaged.next_if(|next| next.index == index).map(|next| next.job)).collect();
            let page = JobPage { queue: queue.clone(), job_set: job_set.clone(), position: *position, pages, jobs };
            self.pages.insert(id.job(first), page);
        }
        Ok(())
    }
}

impl OpenSubmission {
    /// Puts the rows by which a job is found from its client id and its external URI.
    fn index_names(&self, index: u32, batch: &mut RowBatch) {
        let Submit { queue, job_set, jobs, .. } = &self.submit;
        let id = self.id.job(index);
        let Some(submitted) = jobs.get(index as usize) else { return };
        if !submitted.client_id.is_empty() {
            batch.put(&Table::client_id(queue, &submitted.client_id), &id);
        }
        if !submitted.external_job_uri.is_empty() {
            batch.put(&Table::external_uri(queue, job_set, &submitted.external_job_uri).id(id.0), &());
        }
    }
}

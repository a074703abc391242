//! Submissions.

use super::transitions::{announce_queued, set_state};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::change::{Lane, Ticket};
use muster_model::job::{Ending, Job, JobState};
use muster_model::{JobId, Name, RecordId, check_name, require};
use muster_proto::v1::{Shape, Submit, SubmittedJob};

use super::{Fold, Refusal, amounts_are_sane};
use crate::Error;
use crate::events::{Fact, Happening};
use crate::store::Submission;
use crate::store::keys::Table;
use crate::store::rows::{FinishedSubmission, Page, SubmissionRow};

/// What the current batch has added, and the store does not have yet.
#[derive(Default)]
pub struct Unwritten {
    records: HashSet<RecordId>,
    client_ids: HashMap<Vec<u8>, JobId>,
}

impl Fold {
    /// Gives the duplicates.
    pub(super) fn submit(
        &mut self,
        id: RecordId,
        submit: Submit,
        owner: &str,
        record: &[u8],
    ) -> Result<Vec<(u32, JobId)>, Error> {
        self.check_submission(id, &submit)?;
        let (queue, job_set) = (Name::from(&*submit.queue), Name::from(&*submit.job_set));
        let (position, time) = (self.progress.position, self.progress.time);
        let mut lanes = Vec::with_capacity(submit.shapes.len());
        for shape in &submit.shapes {
            let shape_id = self.number_shape(shape)?;
            lanes.push(Lane { queue: queue.clone(), shape_id, shape: self.shape(shape_id)? });
        }

        let (mut duplicates, mut pages, mut counts) = (Vec::new(), Vec::new(), vec![0; lanes.len()]);
        for (first, submitted) in (0..).step_by(Page::JOBS as usize).zip(submit.jobs.chunks(Page::JOBS as usize)) {
            let mut jobs = Vec::with_capacity(submitted.len());
            for (index, submitted) in (first..).zip(submitted) {
                if let Some(original) = self.claim_client_id(&queue, &submitted.client_id, id.job(index))? {
                    duplicates.push((index, original));
                    jobs.push(None);
                } else {
                    let (lane, ticket) = (
                        &lanes[submitted.shape as usize],
                        Ticket { priority: submitted.priority, position, job: id.job(index) },
                    );
                    let mut job = self.new_job(
                        lane,
                        &job_set,
                        ticket,
                        submitted,
                        submit.specs[submitted.spec as usize].queue_ttl_seconds,
                    );
                    match submitted
                        .gang
                        .checked_sub(1)
                        .map(|gang| self.join_gang(&queue, &submit.gangs[gang as usize], ticket.job))
                    {
                        Some(Err(reason)) => self.reject_newcomer(&mut job, ticket.job, (&queue, &job_set), reason),
                        joined => {
                            job.gang = joined.and_then(Result::ok);
                            announce_queued(&mut self.changes, lane, ticket, job.gang);
                            counts[submitted.shape as usize] += 1;
                        }
                    }
                    jobs.push(Some(job));
                }
            }
            pages.extend(jobs.iter().any(Option::is_some).then_some((id.job(first), jobs)));
        }
        let count = pages.len() as u32;
        for (first, jobs) in pages {
            self.jobs
                .insert(first, Page { queue: queue.clone(), job_set: job_set.clone(), position, pages: count, jobs });
        }
        self.count_in_mix(lanes.iter().zip(counts))?;
        for &(index, original) in &duplicates {
            let fact = Fact { run: id.job(index).run(0), place: 0, happening: Happening::Duplicate { original } };
            self.facts.block(&queue, &job_set).facts.push(fact);
        }
        if count > 0 {
            let row = (id, submit.jobs.len() as u32);
            self.batch.put(&Table::SetSubmissions.within(&queue, &job_set).number(position), &row);
        } else if duplicates.is_empty() {
            return Ok(duplicates);
        } else {
            let finished = FinishedSubmission { queue, job_set, position, pages: 0 };
            self.batch.put(&Table::Finished.key().number(position).id(id.0), &finished);
        }
        self.batch.put(&Table::Submissions.key().id(id.0), &SubmissionRow { time, record });
        self.unwritten.records.insert(id);
        let submission = Arc::new(Submission { time, owner: owner.to_owned(), submit });
        self.stored.store().remember_submission(id, submission, record.len());
        Ok(duplicates)
    }

    fn check_submission(&self, id: RecordId, submit: &Submit) -> Result<(), Error> {
        if !self.queues.contains_key(&submit.queue) {
            return Err(Refusal::UnknownQueue(submit.queue.clone()).into());
        }
        check_name("job set id", &submit.job_set)?;
        require!(submit.jobs.len() <= RecordId::MAX_JOBS as usize, "the record has more jobs than ids");
        let is_sane = |shape: &Shape| {
            amounts_are_sane(&shape.requests) && amounts_are_sane(&shape.floating) && shape.borrowing_pool.is_empty()
        };
        require!(submit.shapes.iter().all(is_sane), "a request is out of range");
        for gang in &submit.gangs {
            check_name("gang id", &gang.id)?;
            require!((1..=gang.cardinality).contains(&gang.minimum), "a gang's minimum is out of range");
        }
        let (specs, shapes, gangs) = (submit.specs.len(), submit.shapes.len(), submit.gangs.len());
        require!(
            submit
                .jobs
                .iter()
                .all(|job| (job.spec as usize) < specs && (job.shape as usize) < shapes && job.gang as usize <= gangs),
            "a job names a spec, shape or gang that the record lacks"
        );
        if self.unwritten.records.contains(&id) || self.stored.get::<()>(&Table::Submissions.key().id(id.0))?.is_some()
        {
            return Err(Refusal::Repeat.into());
        }
        Ok(())
    }

    /// Gives the job that has the client id, unless that is now `job`.
    fn claim_client_id(&mut self, queue: &str, client_id: &str, job: JobId) -> Result<Option<JobId>, Error> {
        if client_id.is_empty() {
            return Ok(None);
        }
        let key = Table::client_id(queue, client_id);
        let original = match self.unwritten.client_ids.get(key.as_ref()) {
            Some(&original) => Some(original),
            None => self.stored.get(&key)?,
        };
        if original.is_none() {
            self.batch.put(&key, &job);
            self.unwritten.client_ids.insert(key.as_ref().to_vec(), job);
        }
        Ok(original)
    }

    fn reject_newcomer(&mut self, job: &mut Job, id: JobId, (queue, job_set): (&Name, &Name), reason: String) {
        set_state(job, JobState::Rejected, &mut self.progress);
        job.ending = Some(Arc::new(Ending { reason: reason.clone(), requestor: String::new() }));
        self.facts.block(queue, job_set).facts.push(Fact {
            run: id.run(0),
            place: 0,
            happening: Happening::Rejected { reason },
        });
    }

    /// Neighbours become one fact.
    fn new_job(
        &mut self,
        lane: &Lane,
        job_set: &Name,
        ticket: Ticket,
        submitted: &SubmittedJob,
        queue_ttl_seconds: i64,
    ) -> Job {
        let facts = &mut self.facts.block(&lane.queue, job_set).facts;
        match facts.last_mut() {
            Some(Fact { run, happening: Happening::Submitted { count }, .. })
                if run.job().index() + *count == ticket.job.index() =>
            {
                *count += 1;
            }
            _ => facts.push(Fact { run: ticket.job.run(0), place: 0, happening: Happening::Submitted { count: 1 } }),
        }
        if !submitted.external_job_uri.is_empty() {
            self.batch
                .put(&Table::external_uri(&lane.queue, job_set, &submitted.external_job_uri).id(ticket.job.0), &());
        }
        self.progress.jobs.enter(JobState::Queued);
        Job {
            state: JobState::Queued,
            shape: lane.shape_id,
            priority: ticket.priority,
            changed: self.progress.time,
            gang: None,
            expires: (queue_ttl_seconds > 0).then(|| self.progress.time.plus_seconds(queue_ttl_seconds)),
            runs: Vec::new(),
            ending: None,
        }
    }
}

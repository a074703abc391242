//! Handles a `Submit` record, with which a job's life in the state begins.
//!
//! One record holds all the jobs of one request, for one queue and job set. Job `i` gets the record's id plus `i` as
//! its id. [`SubmitHandler::apply`] first checks everything for which the whole record could be refused. Then each job
//! meets one of three fates:
//!
//! - It is a **duplicate**, if an earlier job of the queue has its client id. It never becomes a job.
//! - It is **rejected** at once, if it may not join the gang that it names.
//! - It is **queued**. The change feed shows it to the scheduler, unless it has to wait for a dependency or for its
//!   earliest start, is on hold, or is a task that its array holds back.
//!
//! The job's next stop is a lease, in `rounds.rs`.

use foldhash::HashMap;
use muster_model::change::{Change, QueueEntry, Subqueue};
use muster_model::job::{Job, JobState};
use muster_model::resources::GPU;
use muster_model::{JobId, Name, RecordId, Time, array, check_name, require};
use muster_proto::state::cause::Kind;
use muster_proto::v1::{Array, ObjectChange, Shape, Submit};

use super::dependency_lookup::resolve_dependencies;
use super::lifecycle::{JobTables, announce_queued, set_state, system_termination};
use super::objects::ObjectHandler;
use super::record::{RecordHeader, RecordOutcome};
use super::tables::dependencies::ResolvedDependency;
use super::tables::fleet::FleetTables;
use super::tables::gpu_mix::GpuMixCounter;
use super::tables::objects::ObjectTables;
use super::tables::queues::QueueTable;
use super::tables::quotas::QuotaTable;
use super::tables::submissions::SubmissionTables;
use super::transaction::Transaction;
use super::validation::amounts_are_in_range;
use super::waiting;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::IndexTerm;
use crate::store::facts::FactKind;
use crate::store::keys::Table;
use crate::store::rows::{ArrayRow, Deadline, FinishedSubmission, JobCounts, JobPage};

/// The tables that a submission touches.
pub struct SubmitHandler<'a> {
    pub tx: &'a mut Transaction,
    pub jobs: &'a mut JobTables,
    pub submissions: &'a mut SubmissionTables,
    pub gpu_mix: &'a mut GpuMixCounter,
    // The jobs of a workload come with a change of the workload's object. Only that change writes to the rest.
    pub queues: &'a mut QueueTable,
    pub quotas: &'a mut QuotaTable,
    pub objects: &'a mut ObjectTables,
    pub fleet: &'a mut FleetTables,
}

/// The submission whose jobs are being added, and what has become of them so far.
struct NewJobs<'a> {
    record: RecordId,
    submit: &'a Submit,
    queue: Name,
    job_set: Name,
    /// One for each of the submission's shapes, in the same order.
    subqueues: Vec<SubqueueArrivals>,
    /// For each job that has dependencies, by its index: how many.
    dependency_counts: HashMap<u32, u32>,
    /// The index of each job whose client id was taken, with the job that has that id.
    duplicates: Vec<(u32, JobId)>,
}

/// A subqueue (the queue's waiting jobs of one shape), and how many of the new jobs have joined it.
struct SubqueueArrivals {
    subqueue: Subqueue,
    jobs: u32,
}

impl SubmitHandler<'_> {
    pub fn apply(&mut self, record: &RecordHeader, mut submit: Submit) -> Result<RecordOutcome, Error> {
        self.check(record.id, &submit)?;
        let queue = Name::from(&*submit.queue);
        let job_set = Name::from(&*submit.job_set);
        self.check_open(&queue, &job_set, &submit)?;
        let dependencies = resolve_dependencies(self.tx, self.jobs, record.id, &submit, |_| true)?;
        if let Some(change) = submit.object.take() {
            require!(
                !change.delete && dependencies.is_empty(),
                "a workload's jobs come with no deletion and no dependency"
            );
            self.change_workload(record, change)?;
        }

        // From here on, the record cannot be refused.
        let mut new = self.prepare(record.id, queue, job_set, &submit, &dependencies)?;
        match &submit.array {
            Some(array) => self.add_array(&mut new, array)?,
            None => self.add_jobs(&mut new)?,
        }
        self.count_gpu_shapes(&new)?;
        self.count_in_awaited_set(&new);
        waiting::add_waiters(self.tx, self.jobs, dependencies)?;
        for &(index, original) in &new.duplicates {
            let kind = FactKind::Duplicate { original };
            self.jobs.facts.add_without_run(&new.queue, &new.job_set, record.id.job(index), kind);
        }

        if submit.jobs.is_empty() {
            return Ok(RecordOutcome::default());
        }
        self.index(&new, record.principal);
        let outcome = RecordOutcome { duplicates: new.duplicates, ..Default::default() };
        self.submissions.insert(self.tx, record, submit);
        Ok(outcome)
    }

    /// The API has validated the request. These checks keep the state sound whatever a record holds.
    fn check(&self, id: RecordId, submit: &Submit) -> Result<(), Error> {
        if !self.queues.contains(&submit.queue) {
            return Err(Refusal::UnknownQueue(submit.queue.clone()).into());
        }
        check_name("job set id", &submit.job_set)?;
        require!(submit.jobs.len() <= RecordId::MAX_JOBS as usize, "the record has more jobs than ids");
        array::check(submit)?;
        self.quotas.check_namespaces(submit).map_err(Refusal::Unsatisfiable)?;
        require!(submit.shapes.iter().all(may_be_submitted), "a request is out of range");
        for gang in &submit.gangs {
            check_name("gang id", &gang.id)?;
            require!((1..=gang.cardinality).contains(&gang.minimum), "a gang's minimum is out of range");
        }
        for job in &submit.jobs {
            require!(
                (job.spec as usize) < submit.specs.len()
                    && (job.shape as usize) < submit.shapes.len()
                    && job.gang as usize <= submit.gangs.len(),
                "a job names a spec, shape or gang that the record lacks"
            );
        }
        if self.submissions.contains(id, &self.tx.stored)? {
            return Err(Refusal::Repeat.into());
        }
        Ok(())
    }

    /// Refuses new jobs for a closed job set. A client that sends its jobs a second time still learns their ids.
    fn check_open(&mut self, queue: &Name, job_set: &Name, submit: &Submit) -> Result<(), Error> {
        if self.jobs.job_sets.is_closed(queue, job_set, &self.tx.stored)? {
            for job in &submit.jobs {
                if self.submissions.holder_of_client_id(&self.tx.stored, queue, &job.client_id)?.is_none() {
                    return Err(Refusal::Unsatisfiable(Kind::JobSetClosed(submit.job_set.clone()).into()).into());
                }
            }
        }
        Ok(())
    }

    fn change_workload(&mut self, record: &RecordHeader, change: ObjectChange) -> Result<(), Error> {
        let Self { tx, objects, queues, quotas, jobs, fleet, .. } = self;
        ObjectHandler { tx, objects, queues, quotas, jobs, fleet }.apply(record, change)
    }

    /// Numbers the submission's shapes, and counts each job's dependencies.
    fn prepare<'a>(
        &mut self,
        record: RecordId,
        queue: Name,
        job_set: Name,
        submit: &'a Submit,
        dependencies: &[ResolvedDependency],
    ) -> Result<NewJobs<'a>, Error> {
        let mut subqueues = Vec::new();
        for shape in &submit.shapes {
            let shape_id = self.jobs.shapes.intern(self.tx, shape)?;
            let subqueue = Subqueue { queue: queue.clone(), shape_id, shape: self.jobs.shape(self.tx, shape_id)? };
            subqueues.push(SubqueueArrivals { subqueue, jobs: 0 });
        }
        let mut dependency_counts = HashMap::default();
        for dependency in dependencies {
            *dependency_counts.entry(dependency.waiter.job.index()).or_default() += 1;
        }
        Ok(NewJobs { record, submit, queue, job_set, subqueues, dependency_counts, duplicates: Vec::new() })
    }

    /// Adds the jobs in pages, the rows that consecutive jobs share. A duplicate leaves a hole in its page, and a page
    /// with nothing but holes is not stored.
    fn add_jobs(&mut self, new: &mut NewJobs) -> Result<(), Error> {
        let count = new.submit.jobs.len() as u32;
        let mut pages = Vec::new();
        for first in (0..count).step_by(JobPage::JOBS as usize) {
            let indexes = first..count.min(first + JobPage::JOBS);
            let mut jobs = Vec::with_capacity(indexes.len());
            for index in indexes {
                let is_new = self.claim_client_id(new, index)?;
                jobs.push(if is_new { Some(self.add_job(new, index)) } else { None });
            }
            if jobs.iter().any(Option::is_some) {
                pages.push((new.record.job(first), jobs));
            }
        }
        let page_count = pages.len() as u32;
        for (first, jobs) in pages {
            let queue = new.queue.clone();
            let job_set = new.job_set.clone();
            let page = JobPage { queue, job_set, position: self.tx.position(), pages: page_count, jobs };
            self.jobs.pages.insert(first, page);
        }
        Ok(())
    }

    /// Queues one job, or rejects it if it may not join its gang.
    fn add_job(&mut self, new: &mut NewJobs, index: u32) -> Job {
        let id = new.record.job(index);
        let submitted = &new.submit.jobs[index as usize];
        let mut job = self.create_jobs(new, index, 1);
        job.blockers += new.dependency_counts.get(&index).copied().unwrap_or(0);

        // A submitted job names its gang by 1 plus an index, and 0 means that it is in none.
        if let Some(gang_index) = submitted.gang.checked_sub(1) {
            let terms = &new.submit.gangs[gang_index as usize];
            match self.jobs.gangs.join(self.tx, &new.queue, terms, id, job.not_before) {
                Ok(gang) => job.gang = Some(gang),
                Err(cause) => {
                    set_state(&mut job, JobState::Rejected, &mut self.tx.progress);
                    job.is_held = false;
                    job.ending = Some(system_termination(cause.clone()));
                    self.tx.note_ending(id, &job, false);
                    self.jobs.facts.add_without_run(&new.queue, &new.job_set, id, FactKind::Rejected { cause });
                    return job;
                }
            }
        }

        let arrivals = &mut new.subqueues[submitted.shape as usize];
        arrivals.jobs += 1;
        if job.is_ready() {
            let entry = QueueEntry { priority: job.priority, position: self.tx.position(), job: id };
            announce_queued(&mut self.tx.changes, &arrivals.subqueue, entry, job.gang);
        }
        job
    }

    /// Adds an array as one row, so its submission costs the same whatever its size. All tasks start out held back, and
    /// `waiting.rs` releases the first of them at the end of this record.
    fn add_array(&mut self, new: &mut NewJobs, array: &Array) -> Result<(), Error> {
        if !self.claim_client_id(new, 0)? {
            return Ok(());
        }
        let task = self.create_jobs(new, 0, array.tasks);
        if let Some(time) = task.not_before {
            Deadline::ArrayStart(new.record).put(time, &mut self.tx.batch);
            self.tx.changes.push(Change::Deadline(time));
        }
        let row = ArrayRow {
            queue: new.queue.clone(),
            job_set: new.job_set.clone(),
            position: self.tx.position(),
            tasks: array.tasks,
            max_running: array.max_running,
            next: 0,
            queued: 0,
            unfinished: 0,
            not_before: task.not_before,
            blockers: task.blockers + new.dependency_counts.get(&0).copied().unwrap_or(0),
            is_held: task.is_held,
            task_template: Job { not_before: None, blockers: 1, is_held: false, ..task },
            failed_dependency: None,
        };
        new.subqueues[new.submit.jobs[0].shape as usize].jobs = array.tasks;
        self.jobs.job_sets.add_array(&row, &self.tx.stored)?;
        self.jobs.arrays.insert(new.record, row);
        Ok(())
    }

    /// Returns false, and lists the job as a duplicate, if an earlier job has its client id.
    fn claim_client_id(&mut self, new: &mut NewJobs, index: u32) -> Result<bool, Error> {
        let client_id = &new.submit.jobs[index as usize].client_id;
        let original = self.submissions.claim_client_id(self.tx, &new.queue, client_id, new.record.job(index))?;
        if let Some(original) = original {
            new.duplicates.push((index, original));
        }
        Ok(original.is_none())
    }

    /// Records the arrival of `count` like jobs from `index` on, and returns the row that each of them starts with.
    fn create_jobs(&mut self, new: &NewJobs, index: u32, count: u32) -> Job {
        let id = new.record.job(index);
        let submitted = &new.submit.jobs[index as usize];
        self.jobs.facts.add_submitted(&new.queue, &new.job_set, id, count);
        if !submitted.external_job_uri.is_empty() {
            let key = Table::external_uri(&new.queue, &new.job_set, &submitted.external_job_uri).id(id.0);
            self.tx.batch.put(&key, &());
        }
        self.tx.progress.jobs.add(&JobCounts::queued(count));

        let now = self.tx.now();
        let ttl_seconds = new.submit.specs[submitted.spec as usize].queue_ttl_seconds;
        let not_before = submitted.not_before.map(Time).filter(|&time| time > now);
        Job {
            expires: (ttl_seconds > 0).then(|| not_before.unwrap_or(now).plus_seconds(ttl_seconds)),
            not_before,
            blockers: not_before.is_some().into(),
            is_held: submitted.held,
            ..Job::queued(new.subqueues[submitted.shape as usize].subqueue.shape_id, submitted.priority, now)
        }
    }

    /// Adds the new GPU jobs to the counts from which the scheduler learns which shapes are common.
    fn count_gpu_shapes(&mut self, new: &NewJobs) -> Result<(), Error> {
        for SubqueueArrivals { subqueue, jobs } in &new.subqueues {
            if *jobs > 0 && subqueue.shape.requests.contains_key(GPU) {
                self.gpu_mix.add(subqueue.shape_id, *jobs);
            }
        }
        if let Some(counts) = self.gpu_mix.announce_if_due(&mut self.tx.batch) {
            let mix = counts.iter().map(|count| Ok((self.jobs.shape(self.tx, count.shape)?, count.jobs)));
            let mix = mix.collect::<Result<_, Error>>()?;
            self.tx.changes.push(Change::Mix(mix));
        }
        Ok(())
    }

    /// Jobs that wait for this job set wait for the new jobs too, and a rejected job counts as a failure of the set.
    fn count_in_awaited_set(&mut self, new: &NewJobs) {
        let accepted = new.submit.jobs.len() - new.duplicates.len();
        let queued: u32 = new.subqueues.iter().map(|arrivals| arrivals.jobs).sum();
        let has_rejection = accepted > queued as usize;
        self.jobs.dependencies.count_in_set(&new.queue, &new.job_set, queued.into(), has_rejection);
    }

    /// Lists the submission under its queue, job set and owner. If it has nothing but duplicates, it is filed as
    /// finished instead, so that pruning finds it.
    fn index(&mut self, new: &NewJobs, owner: &str) {
        let position = self.tx.position();
        if new.duplicates.len() < new.submit.jobs.len() {
            let row = (new.record, array::job_count(new.submit));
            for key in &IndexTerm::submission_keys(&new.queue, &new.job_set, owner, position) {
                self.tx.batch.put(key, &row);
            }
            for key in Table::bundle_uses(new.record, owner, new.submit) {
                self.tx.batch.put(&key, &());
            }
        } else {
            let row = FinishedSubmission { queue: new.queue.clone(), job_set: new.job_set.clone(), position, pages: 0 };
            self.tx.batch.put(&FinishedSubmission::key(position, new.record), &row);
        }
    }
}

/// Only a scheduler may give a shape a borrowing pool or flavors.
fn may_be_submitted(shape: &Shape) -> bool {
    amounts_are_in_range(&shape.requests)
        && amounts_are_in_range(&shape.floating)
        && shape.borrowing_pool.is_empty()
        && shape.flavors.is_empty()
}

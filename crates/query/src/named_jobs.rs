//! One job, one range of jobs, one array or one job set, as a call names it: which jobs it has, and how far they have come.

use std::ops::ControlFlow;

use muster_ingester::{Error, IndexTerm, JobCounts, ListedJob, Snapshot};
use muster_model::job::JobState;
use muster_model::job_reference::JobOrArray;
use muster_model::{ArrayId, JobId, Name, Position, array, require};
use muster_proto::v1::{JobsProgress, TargetProgress};

use crate::listing::{JobReader, summarize, to_proto_counts};
use crate::search::{SearchDirection, search};

pub const UNFINISHED: [JobState; 4] = [JobState::Queued, JobState::Leased, JobState::Pending, JobState::Running];
pub const UNSUCCESSFUL: [JobState; 4] =
    [JobState::Failed, JobState::Cancelled, JobState::Preempted, JobState::Rejected];

/// A range is read so many jobs at a time.
const JOBS_PER_READ: u32 = 1024;

/// A job, a range of jobs, the tasks of an array, or the jobs of a job set.
#[derive(Clone)]
pub struct NamedJobs {
    /// `None` stands for the whole job set.
    pub id: Option<JobOrArray>,
    pub queue: Name,
    pub job_set: Name,
    /// None of the jobs was submitted before this position.
    position: Position,
    /// How many consecutive jobs an `id` of a job stands for. Only a range has more than one.
    length: u32,
}

impl NamedJobs {
    pub fn job_set(queue: &str, job_set: &str) -> Self {
        Self { id: None, queue: queue.into(), job_set: job_set.into(), position: 0, length: 1 }
    }

    /// `first` is the job itself, or the array's first task.
    pub fn new(id: JobOrArray, first: ListedJob) -> Self {
        Self { id: Some(id), queue: first.queue, job_set: first.job_set, position: first.position, length: 1 }
    }

    /// Returns `None` if there is no such job or array.
    pub fn find(state: &Snapshot, id: JobOrArray) -> Result<Option<Self>, Error> {
        let Some(first) = state.job(id.first_job())? else { return Ok(None) };
        let exists = matches!(id, JobOrArray::Job(_)) || state.submission(first.id)?.submit.array.is_some();
        Ok(exists.then(|| Self::new(id, first)))
    }

    /// Returns `None` if there is no job `first`. A range that is all of an array becomes that array, which is cheaper
    /// to hold and to count.
    pub fn find_range(state: &Snapshot, first: JobId, length: u32) -> Result<Option<Self>, Error> {
        let Some(listed) = state.job(first)? else { return Ok(None) };
        let submission = state.submission(first)?;
        let submitted = array::job_count(&submission.submit);
        let room = submitted.saturating_sub(first.index());
        require!((1..=room).contains(&length), "a range from job {first} has 1 to {room} jobs, and not {length}");
        if length == submitted && submission.submit.array.is_some() {
            return Ok(Some(Self::new(JobOrArray::Array(ArrayId::of(first)), listed)));
        }
        Ok(Some(Self { length, ..Self::new(JobOrArray::Job(first), listed) }))
    }

    pub fn is_one_job(&self) -> bool {
        self.names_each_job() && self.length == 1
    }

    /// Whether this is a job or a range, and so not an array or a job set as a whole.
    pub fn names_each_job(&self) -> bool {
        matches!(self.id, Some(JobOrArray::Job(_)))
    }

    /// Counts the jobs, and reads them all only for a range. Returns `None` if they do not exist, or have been pruned.
    pub fn counts(&self, state: &Snapshot) -> Result<Option<JobCounts>, Error> {
        let Some(id) = self.id else { return Ok(state.job_set(&self.queue, &self.job_set)?.map(|set| set.jobs)) };
        let Some(first) = state.job(id.first_job())? else { return Ok(None) };
        if !self.names_each_job() {
            return state.array_counts(first.id.record()).map(Some);
        }
        let mut counts = JobCounts::default();
        if self.is_one_job() {
            counts.enter(first.job.state);
        } else {
            self.for_each(state, &JobState::ALL, |listed| {
                counts.enter(listed.job.state);
                Ok(())
            })?;
        }
        Ok(Some(counts))
    }

    /// Visits those of the jobs that are in one of these states, in order of submission.
    pub fn for_each(
        &self,
        state: &Snapshot,
        states: &[JobState],
        mut visit: impl FnMut(ListedJob) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.visit_from(state, states, 0, |listed| visit(listed).map(ControlFlow::Continue))
    }

    /// Returns the first of the jobs that is in one of these states.
    pub fn first_in(&self, state: &Snapshot, states: &[JobState]) -> Result<Option<ListedJob>, Error> {
        let mut first = None;
        self.visit_from(state, states, 0, |listed| {
            first = Some(listed);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// Like [`Self::for_each`], until `visit` breaks. An array's tasks before `first_task` are left out.
    pub(crate) fn visit_from(
        &self,
        state: &Snapshot,
        states: &[JobState],
        first_task: u32,
        mut visit: impl FnMut(ListedJob) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let is_wanted = |listed: &ListedJob| states.contains(&listed.job.state) && listed.id.index() >= first_task;
        if let Some(JobOrArray::Job(first)) = self.id {
            let end = first.index() + self.length;
            for start in (first.index()..end).step_by(JOBS_PER_READ as usize) {
                let ids = (start..end.min(start + JOBS_PER_READ)).map(|index| first.record().job(index));
                for listed in state.jobs(ids.collect())? {
                    if is_wanted(&listed) && visit(listed)?.is_break() {
                        return Ok(());
                    }
                }
            }
            return Ok(());
        }
        let in_set = vec![IndexTerm::QueueAndJobSet(&self.queue, &self.job_set)];
        let query = [in_set, states.iter().copied().map(IndexTerm::State).collect()];
        let mut pages = search(state, &query, SearchDirection::Ascending)?.starting_at(self.position, first_task);
        while let Some(jobs) = pages.next_jobs()? {
            for listed in jobs {
                let is_past_the_array = self.id.is_some() && listed.position != self.position;
                if is_past_the_array || is_wanted(&listed) && visit(listed)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Says how far each target has come, given its counts.
pub fn describe_progress(state: &Snapshot, targets: &[(NamedJobs, JobCounts)]) -> Result<JobsProgress, Error> {
    let mut reader = JobReader::new(state);
    let mut all = JobCounts::default();
    let mut described = Vec::new();
    for (named, counts) in targets {
        all.add(counts);
        let shown = match counts.unsuccessful() {
            _ if named.is_one_job() => named.first_in(state, &JobState::ALL)?,
            0 => None,
            _ => named.first_in(state, &UNSUCCESSFUL)?,
        };
        let job = shown.map(|listed| summarize(&mut reader, &listed, "")).transpose()?;
        let held = match named.id {
            Some(JobOrArray::Array(array)) => state.array(array.0)?.is_some_and(|array| array.is_held),
            _ => job.as_ref().is_some_and(|job| job.held),
        };
        described.push(TargetProgress {
            id: named.id.map(|id| id.to_string()).unwrap_or_default(),
            queue: named.queue.to_string(),
            job_set: named.job_set.to_string(),
            outcome: outcome(counts).into(),
            jobs: Some(to_proto_counts(counts)),
            job,
            held,
        });
    }
    Ok(JobsProgress { outcome: outcome(&all).into(), targets: described })
}

/// These are the words that workflow tools such as Snakemake expect of a status command.
fn outcome(counts: &JobCounts) -> &'static str {
    match (counts.unfinished(), counts.unsuccessful()) {
        (0, 0) => "success",
        (0, _) => "failed",
        _ => "running",
    }
}

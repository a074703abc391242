//! One job, one array or one job set, as a call names it: which jobs it has, and how far they have come.

use std::ops::ControlFlow;

use muster_ingester::{Error, IndexTerm, JobCounts, ListedJob, Snapshot};
use muster_model::job::JobState;
use muster_model::job_reference::JobOrArray;
use muster_model::{Name, Position};
use muster_proto::v1::{JobsProgress, TargetProgress};

use crate::listing::{JobReader, summarize, to_proto_counts};
use crate::search::{SearchDirection, search};

pub const UNFINISHED: [JobState; 4] = [JobState::Queued, JobState::Leased, JobState::Pending, JobState::Running];
pub const UNSUCCESSFUL: [JobState; 4] =
    [JobState::Failed, JobState::Cancelled, JobState::Preempted, JobState::Rejected];

/// A job, the tasks of an array, or the jobs of a job set.
#[derive(Clone)]
pub struct NamedJobs {
    /// `None` stands for the whole job set.
    pub id: Option<JobOrArray>,
    pub queue: Name,
    pub job_set: Name,
    /// None of the jobs was submitted before this position.
    position: Position,
}

impl NamedJobs {
    pub fn job_set(queue: &str, job_set: &str) -> Self {
        Self { id: None, queue: queue.into(), job_set: job_set.into(), position: 0 }
    }

    /// `first` is the job itself, or the array's first task.
    pub fn new(id: JobOrArray, first: ListedJob) -> Self {
        Self { id: Some(id), queue: first.queue, job_set: first.job_set, position: first.position }
    }

    /// Returns `None` if there is no such job or array.
    pub fn find(state: &Snapshot, id: JobOrArray) -> Result<Option<Self>, Error> {
        let Some(first) = state.job(id.first_job())? else { return Ok(None) };
        let exists = matches!(id, JobOrArray::Job(_)) || state.submission(first.id)?.submit.array.is_some();
        Ok(exists.then(|| Self::new(id, first)))
    }

    pub fn is_one_job(&self) -> bool {
        matches!(self.id, Some(JobOrArray::Job(_)))
    }

    /// Counts the jobs without reading them all. Returns `None` if they do not exist, or have been pruned.
    pub fn counts(&self, state: &Snapshot) -> Result<Option<JobCounts>, Error> {
        let Some(id) = self.id else { return Ok(state.job_set(&self.queue, &self.job_set)?.map(|set| set.jobs)) };
        let Some(first) = state.job(id.first_job())? else { return Ok(None) };
        if !self.is_one_job() {
            return state.array_counts(first.id.record()).map(Some);
        }
        let mut counts = JobCounts::default();
        counts.enter(first.job.state);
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
        if let Some(JobOrArray::Job(id)) = self.id {
            return state.job(id)?.filter(is_wanted).map_or(Ok(()), |listed| visit(listed).map(drop));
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

//! Works out which jobs an action would change, so that a user can confirm just those.
//!
//! The plan lists the jobs as ranges of ids, which is short because the jobs of a submission have consecutive ids.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::job::JobState;
use muster_model::{JobId, Name, require};
use muster_proto::api;
use muster_proto::v1::plan_change_request::Action;
use muster_proto::v1::{ChangePlan, JobRange, PlanChangeRequest, change_plan};

use crate::listing::{JobReader, JobSelection, QueueVisibility};
use crate::named_jobs::{NamedJobs, UNFINISHED, UNSUCCESSFUL};
use crate::reruns;

/// With more, the answer would pass the size that gRPC's clients take.
const MAX_RANGES: usize = 100_000;
const JOB_SETS_NAMED: usize = 5;

/// Plans the action for jobs and arrays that the caller may read.
pub fn for_named_jobs(state: &Snapshot, action: Action, targets: &[NamedJobs]) -> Result<ChangePlan, Error> {
    let mut planner = ChangePlanner::new(state, action)?;
    let mut seen = HashSet::default();
    let mut seen_targets = BTreeSet::new();
    for named in targets.iter().filter(|named| seen_targets.insert(named.id)) {
        named.for_each(state, &JobState::ALL, |listed| {
            if seen.insert(listed.id) { planner.consider(listed, named.names_each_job()) } else { Ok(()) }
        })?;
    }
    planner.finish()
}

/// Plans the action for the jobs that the request selects.
pub fn for_selection(
    state: &Snapshot,
    visibility: &QueueVisibility,
    request: &PlanChangeRequest,
) -> Result<ChangePlan, Error> {
    let PlanChangeRequest { queue, job_set, states, filter, .. } = request;
    let mut planner = ChangePlanner::new(state, request.action())?;
    let mut selection = JobSelection::new(visibility, queue, job_set, states, filter)?;
    selection.keep_states(planner.states().0);
    let takes_cancelled = states.contains(&api::JobState::Cancelled.into()) || !selection.filter.cause.is_empty();
    JobReader::new(state).for_each(&selection, |_, listed| planner.consider(listed, takes_cancelled))?;
    planner.finish()
}

/// Sorts jobs into those that an action changes and those that it leaves.
struct ChangePlanner<'a> {
    state: &'a Snapshot,
    reader: JobReader<'a>,
    action: Action,
    jobs: Vec<JobId>,
    by_job_set: HashMap<(Name, Name), u64>,
    left: BTreeMap<&'static str, u64>,
}

impl<'a> ChangePlanner<'a> {
    fn new(state: &'a Snapshot, action: Action) -> Result<Self, Error> {
        require!(action != Action::Unspecified, "name the action to plan");
        let reader = JobReader::new(state);
        Ok(Self { state, reader, action, jobs: Vec::new(), by_job_set: HashMap::default(), left: BTreeMap::new() })
    }

    /// Returns the states in which the action applies, and why it leaves the jobs that are in any other.
    fn states(&self) -> (&'static [JobState], &'static str) {
        match self.action {
            Action::Preempt => (&UNFINISHED[1..], "only a job that has a node can be preempted"),
            Action::Hold => (&UNFINISHED[..1], "only a queued job can be held"),
            Action::Release => (&UNFINISHED[..1], "only a queued job can be on hold"),
            Action::Rerun => (&UNSUCCESSFUL[..], "only a job that has ended without success can run again"),
            _ => (&UNFINISHED[..], "a job that has ended stays as it is"),
        }
    }

    fn consider(&mut self, listed: ListedJob, takes_cancelled: bool) -> Result<(), Error> {
        let (states, wrong_state) = self.states();
        let reason_to_leave = match self.action {
            _ if !states.contains(&listed.job.state) => Some(wrong_state),
            Action::Hold => self.state.is_on_hold(&listed)?.then_some("the hold is already there"),
            Action::Release => (!self.state.is_on_hold(&listed)?).then_some("there is no hold to release"),
            Action::Preempt => {
                (!self.reader.shape(&listed)?.preemptible).then_some("the priority class is not preemptible")
            }
            Action::Rerun => reruns::reason_to_leave(self.state, &listed, takes_cancelled)?,
            _ => None,
        };
        if let Some(reason) = reason_to_leave {
            *self.left.entry(reason).or_default() += 1;
        } else {
            self.jobs.push(listed.id);
            *self.by_job_set.entry((listed.queue, listed.job_set)).or_default() += 1;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ChangePlan, Error> {
        self.jobs.sort_unstable();
        let consecutive = || self.jobs.chunk_by(|job, next| job.0 + 1 == next.0);
        require!(
            consecutive().count() <= MAX_RANGES,
            "those {} jobs are too scattered to change at once; narrow the filter",
            self.jobs.len()
        );
        let ranges = consecutive().map(|jobs| JobRange { first: jobs[0].text(), count: jobs.len() as u32 }).collect();
        let mut job_sets: Vec<_> = self.by_job_set.iter().map(|(names, &jobs)| (Reverse(jobs), names)).collect();
        job_sets.sort_unstable();
        let largest = job_sets.iter().take(JOB_SETS_NAMED).map(|(Reverse(jobs), (queue, name))| change_plan::JobSet {
            queue: queue.to_string(),
            name: name.to_string(),
            jobs: *jobs,
        });
        Ok(ChangePlan {
            jobs: self.jobs.len() as u64,
            ranges,
            job_sets: largest.collect(),
            other_job_sets: job_sets.len().saturating_sub(JOB_SETS_NAMED) as u64,
            left: self.left.iter().map(|(&reason, &jobs)| (reason.to_owned(), jobs)).collect(),
        })
    }
}

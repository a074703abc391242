//! Chooses the jobs that a rerun queues again, and checks the resources that they are to get.

use std::collections::BTreeMap;

use foldhash::HashSet;
use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::job::JobState;
use muster_model::quantity::{self, UNIT};
use muster_model::resources::{self, Amounts, GPU};
use muster_model::{JobId, Name, Position, RunId, excerpt, require};

use crate::named_jobs::{NamedJobs, UNSUCCESSFUL};

/// What a rerun is going to do.
#[derive(Default)]
pub struct RerunPlan {
    /// Each submission's queue and jobs. Those that wait for others come last, so that they find their dependencies
    /// queued again, and not failed.
    pub submissions: Vec<(Name, Vec<JobId>)>,
    /// How many unsuccessful jobs are left as they are, by the reason.
    pub left: BTreeMap<&'static str, u64>,
}

/// `takes_cancelled` says whether to take the jobs of an array or a job set that a user has cancelled.
pub fn plan(
    state: &Snapshot,
    targets: &[NamedJobs],
    requests: &Amounts,
    takes_cancelled: bool,
) -> Result<RerunPlan, Error> {
    state.progress.require_level(2, "rerunning a job")?;
    check_amounts(state, requests)?;
    let mut plan = RerunPlan::default();
    let mut chosen = BTreeMap::<(bool, Position), (Name, Vec<JobId>)>::new();
    let mut checked_shapes = HashSet::default();
    for named in targets {
        named.for_each(state, &UNSUCCESSFUL, |listed| {
            if let Some(reason) = reason_to_leave(state, &listed, takes_cancelled || named.names_each_job())? {
                *plan.left.entry(reason).or_default() += 1;
                return Ok(());
            }
            let ListedJob { id, queue, position, job, .. } = listed;
            if checked_shapes.insert(job.shape) {
                let asked = &state.shape(job.shape)?.requests;
                for name in requests.keys() {
                    let is_asked_for = resources::amount(asked, name) > 0;
                    require!(
                        is_asked_for,
                        "job {id} asks its node for no {:?}, and a rerun cannot add it",
                        excerpt(name)
                    );
                }
            }
            let has_dependencies = !state.submission(id)?.submit.dependencies.is_empty();
            chosen.entry((has_dependencies, position)).or_insert((queue, Vec::new())).1.push(id);
            Ok(())
        })?;
    }
    plan.submissions = chosen.into_values().collect();
    plan.submissions.iter_mut().for_each(|(_, jobs)| jobs.sort_unstable());
    Ok(plan)
}

pub(crate) fn reason_to_leave(
    state: &Snapshot,
    listed: &ListedJob,
    takes_cancelled: bool,
) -> Result<Option<&'static str>, Error> {
    let job = &listed.job;
    let has_requestor = job.ending.as_ref().is_some_and(|ending| !ending.requestor.is_empty());
    Ok(if state.submission(listed.id)?.spec(listed.id).membership.is_some() {
        Some("a workload replaces its members by its own rules")
    } else if job.gang.is_some() {
        Some("a gang has to be submitted anew")
    } else if job.attempts() == RunId::MAX_ATTEMPT {
        Some("no job can have more runs")
    } else if job.state == JobState::Cancelled && has_requestor && !takes_cancelled {
        Some("a user cancelled them; ask for cancelled jobs too, or name them one by one")
    } else {
        None
    })
}

/// Holds the new amounts to what a submission must keep to.
fn check_amounts(state: &Snapshot, requests: &Amounts) -> Result<(), Error> {
    let minimums = state.config.as_ref().map(|config| resources::requests_from(&config.min_job_resources));
    let minimums = minimums.transpose()?.unwrap_or_default();
    for (name, &amount) in requests {
        let least = resources::amount(&minimums, name).max(1);
        require!(amount >= least, "the amount of {:?} must be at least {}", excerpt(name), quantity::format(least));
    }
    let gpus = resources::amount(requests, GPU);
    require!(gpus < UNIT || gpus % UNIT == 0, "ask for a part of one GPU, or for whole ones");
    Ok(())
}

//! The Jobs that a JobSet finds in the state, and how far each of its replicated jobs has come.

use serde::Serialize;
use serde_json::{Value, json};

use super::restarts::JobSetRestarts;
use crate::kinds::JOB;
use crate::reconcile::children::{Child, name_taken};
use crate::reconcile::hold::HoldReason;
use crate::reconcile::input::ReconcileInput;
use crate::specs::job_set::{ChildJob, JobSetChildren, RESTART_ATTEMPT, ReplicatedJob};

/// What the state has under the names of a JobSet's Jobs.
#[derive(Default)]
pub struct FoundJobs<'a> {
    /// The Jobs of the present attempt.
    pub current: Vec<(ChildJob<'a>, Child)>,
    pub missing: Vec<ChildJob<'a>>,
    /// The Jobs from before a restart, which have to go before their names are free.
    pub outdated: Vec<Child>,
    /// Set if something else has one of the names.
    pub obstacle: Option<HoldReason>,
}

/// How many Jobs of one replicated job are in each state.
#[derive(Default, Serialize)]
pub struct ReplicaCounts {
    /// The unfinished Jobs whose pods all run or have succeeded.
    pub ready: u32,
    pub succeeded: u32,
    pub failed: u32,
    active: u32,
    suspended: u32,
}

impl<'a> FoundJobs<'a> {
    pub fn load(job_set: &JobSetChildren<'a>, restarts: &JobSetRestarts, input: &ReconcileInput) -> Self {
        let mut found = Self::default();
        for job in job_set.jobs() {
            let key = JOB.key(&input.object.key.namespace, &job_set.job_name(job));
            let is_current = |child: &Child| {
                let labels = &child.document["metadata"]["labels"];
                RESTART_ATTEMPT
                    .into_iter()
                    .zip(restarts.attempt(job))
                    .all(|(label, count)| labels[label].as_str() == Some(&count.to_string()))
            };
            match input.objects.get_with_status(&key).map(|object| Child::of(input.object, object)) {
                None => found.missing.push(job),
                Some(None) => found.obstacle = Some(name_taken(&key)),
                Some(Some(child)) if is_current(&child) => found.current.push((job, child)),
                Some(Some(child)) => found.outdated.push(child),
            }
        }
        found
    }

    pub fn children(&self) -> impl Iterator<Item = &Child> {
        self.current.iter().map(|(_, child)| child)
    }

    pub fn counts(&self, replicated: &ReplicatedJob) -> ReplicaCounts {
        let mut counts = ReplicaCounts::default();
        for (_, child) in self.current.iter().filter(|(job, _)| job.replicated.name == replicated.name) {
            let pods = |field: &str| child.status[field].as_u64().unwrap_or(0);
            if child.has_succeeded() {
                counts.succeeded += 1;
            } else if child.is_finished() {
                counts.failed += 1;
            } else {
                counts.ready +=
                    u32::from(pods("ready") + pods("succeeded") >= replicated.template.spec.pods_at_once(0).into());
                counts.active += u32::from(pods("active") > 0);
                counts.suspended += u32::from(child.is_suspended());
            }
        }
        counts
    }

    /// Returns whether all Jobs of `replicated` are ready or have finished.
    pub fn have_started(&self, replicated: &ReplicatedJob) -> bool {
        let ReplicaCounts { ready, succeeded, failed, .. } = self.counts(replicated);
        ready + succeeded + failed == replicated.replicas()
    }

    /// Returns one entry of the status's `replicatedJobsStatus`.
    pub fn status(&self, replicated: &ReplicatedJob, restarts: &JobSetRestarts) -> Value {
        let mut status = json!(self.counts(replicated));
        status["name"] = replicated.name.as_str().into();
        if let Some(counts) = restarts.by_job.get(&replicated.name).filter(|counts| !counts.is_empty()) {
            status["jobRestarts"] = counts.iter().map(|count| count.all).collect();
            status["jobRestartsCountTowardsMax"] = counts.iter().map(|count| count.counted).collect();
        }
        status
    }
}

//! A JobSet's failure policy, and the counts of restarts that its status keeps for it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::reconcile::children::Child;
use crate::specs::job_set::{ChildJob, JobSetFailureAction as Action, JobSetSpec};

/// How often something has been restarted.
#[derive(Clone, Copy, Default)]
pub struct RestartCount {
    pub all: u32,
    /// Those that count towards `maxRestarts`.
    pub counted: u32,
}

/// The restarts of the JobSet as a whole, and of single Jobs.
pub struct JobSetRestarts {
    pub whole: RestartCount,
    /// By replicated job, for each of its Jobs. One whose Jobs were never restarted singly has an empty list.
    pub by_job: BTreeMap<String, Vec<RestartCount>>,
}

/// What the failure policy makes of the Jobs that have failed.
pub enum FailureVerdict {
    /// The JobSet has failed, with this reason.
    Fail(&'static str),
    /// Jobs are made anew, by the rule that this reason names.
    Restart(String),
}

impl JobSetRestarts {
    pub fn from_status(status: &Value) -> Self {
        let number = |value: &Value| value.as_u64().unwrap_or(0) as u32;
        let count = |all, counted| RestartCount { all: number(all), counted: number(counted) };
        let mut by_job = BTreeMap::new();
        for part in status["replicatedJobsStatus"].as_array().into_iter().flatten() {
            let all = part["jobRestarts"].as_array().into_iter().flatten().enumerate();
            let counts = all.map(|(index, all)| count(all, &part["jobRestartsCountTowardsMax"][index]));
            by_job.insert(part["name"].as_str().unwrap_or_default().to_owned(), counts.collect());
        }
        Self { whole: count(&status["restarts"], &status["restartsCountTowardsMax"]), by_job }
    }

    /// Returns the restarts of the JobSet and of the Job itself, with which its present incarnation is labelled.
    pub fn attempt(&self, job: ChildJob) -> [u32; 2] {
        let own = self.by_job.get(&job.replicated.name).and_then(|counts| counts.get(job.index as usize));
        [self.whole.all, own.map_or(0, |count| count.all)]
    }

    /// Applies the first rule that matches any of the `failed` Jobs, which come earliest first and of which there is at
    /// least one. Returns the verdict, and the Job that it is about.
    pub fn judge<'a>(&mut self, spec: &JobSetSpec, failed: &[(ChildJob, &'a Child)]) -> (FailureVerdict, &'a Child) {
        let Some(policy) = &spec.failure_policy else { return (FailureVerdict::Fail("FailedJobs"), failed[0].1) };
        let matched = spec.failure_rules().iter().enumerate().find_map(|(index, rule)| {
            let is_match = |(job, child): &&(ChildJob, &Child)| {
                let text = |field| child.condition("Failed").and_then(|it| it[field].as_str()).unwrap_or_default();
                rule.matches(&job.replicated.name, text("reason"), text("message"))
            };
            let name = rule.name.clone().unwrap_or_else(|| format!("failurePolicyRule{index}"));
            Some((rule.action, format!("FailurePolicy_{name}"), failed.iter().find(is_match)?))
        });
        let (action, reason, &(job, child)) =
            matched.unwrap_or((Action::RestartJobSet, "DefaultFailurePolicy".into(), &failed[0]));
        let is_counted = matches!(action, Action::RestartJobSet | Action::RestartJob);
        let counted = self.whole.counted + self.by_job.values().flatten().map(|count| count.counted).sum::<u32>();
        let count = match action {
            Action::FailJobSet => return (FailureVerdict::Fail("FailJobSetFailurePolicyAction"), child),
            _ if is_counted && counted >= policy.max_restarts => {
                return (FailureVerdict::Fail("ReachedMaxRestarts"), child);
            }
            Action::RestartJobSet | Action::RestartJobSetAndIgnoreMaxRestarts => &mut self.whole,
            Action::RestartJob | Action::RestartJobAndIgnoreMaxRestarts => {
                let counts = self.by_job.entry(job.replicated.name.clone()).or_default();
                counts.resize(job.replicated.replicas() as usize, RestartCount::default());
                &mut counts[job.index as usize]
            }
        };
        count.all += 1;
        count.counted += u32::from(is_counted);
        (FailureVerdict::Restart(reason), child)
    }
}

//! How a member of a workload ended, read from the Muster job that was that member.

use muster_model::Time;
use muster_model::job::{Job, JobState, Run, RunEnd};

use crate::rollup::UNPLACED;

/// The ways to end that a workload's rules tell apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitKind {
    Succeeded,
    Failed,
    /// Somebody other than the workload cancelled the job. That counts like a deleted pod in Kubernetes.
    Cancelled,
    /// The job ended without ever getting a node, and another try would fare no better.
    Unschedulable,
}

/// The end of one member. Apart from `kind` and `time`, it describes the job's last run.
pub struct MemberExit {
    pub kind: ExitKind,
    /// The executor that had the member, or [`UNPLACED`].
    pub cluster: String,
    /// When the member was given a node.
    pub leased: Option<Time>,
    /// When its containers began to run.
    pub started: Option<Time>,
    /// When it ended.
    pub time: Time,
    /// The exit codes by container name. Only a member that failed has any.
    pub exit_codes: Vec<(String, i32)>,
    /// Whether the member was taken off its node, by a preemption, by its cluster, or because its lease expired.
    pub was_disrupted: bool,
    /// The type and status of each condition that a user or a controller had put on its pod.
    pub pod_conditions: Vec<(String, String)>,
    /// Why it ended, in words. It may be empty.
    pub message: String,
}

impl MemberExit {
    /// Describes a finished job. A job that the state no longer has counts as cancelled at `now`.
    pub fn from_job(job: Option<&Job>, now: Time) -> Self {
        let run = job.and_then(|job| job.runs.last());
        let notes = run.and_then(|run| run.notes.as_ref());
        let end_reason = job.map(Job::end_reason).filter(|reason| !reason.is_empty());
        let kind = match job.map(|job| job.state) {
            Some(JobState::Succeeded) => ExitKind::Succeeded,
            Some(JobState::Cancelled) | None => ExitKind::Cancelled,
            _ if run.is_none() => ExitKind::Unschedulable,
            _ => ExitKind::Failed,
        };
        Self {
            kind,
            cluster: run.map_or(UNPLACED, |run| &run.place.executor).into(),
            leased: run.map(|run| run.leased),
            started: run.and_then(|run| run.started),
            time: job.map_or(now, |job| job.changed),
            exit_codes: notes.map(|notes| notes.exit_codes.clone()).unwrap_or_default(),
            was_disrupted: matches!(run.and_then(|run| run.ended), Some((_, RunEnd::Preempted | RunEnd::Expired)))
                || run.is_some_and(Run::was_disrupted),
            pod_conditions: notes.map(|notes| notes.pod_conditions.clone()).unwrap_or_default(),
            message: end_reason.or_else(|| run.map(Run::message)).unwrap_or_default(),
        }
    }

    pub fn exit_code(&self, container: &str) -> Option<i32> {
        self.exit_codes.iter().find(|(name, _)| name == container).map(|(_, code)| *code)
    }
}

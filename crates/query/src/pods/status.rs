//! The status of a member's Pod. Muster follows whole pods and learns only their exit codes, so the states of the
//! containers are inferred from those.

use muster_ingester::ListedJob;
use muster_model::Time;
use muster_model::job::{JobState, Run};
use muster_proto::core::{Container, PodSpec};
use serde_json::{Value, json};

/// What Kubernetes gives for a container that ended without its exit being seen.
const UNKNOWN_EXIT_CODE: i32 = 137;

/// `restarts` counts the earlier jobs of the Pod's name, to which the job's own earlier runs are added.
pub(super) fn pod_status(ListedJob { id, queue, job, .. }: &ListedJob, pod: &PodSpec, restarts: u32) -> Value {
    let run = job.runs.last().filter(|_| job.state != JobState::Queued);
    let earlier_runs = job.runs.len() as u32 - u32::from(run.is_some());
    let progress = MemberProgress { state: job.state, run, changed: job.changed, restarts: restarts + earlier_runs };
    let statuses = |containers: &[Container], is_init| -> Value {
        containers.iter().map(|container| progress.container_status(container, is_init)).collect()
    };
    let mut status = json!({"phase": progress.phase(), "queue": **queue, "conditions": progress.conditions()});
    status["containerStatuses"] = statuses(&pod.containers, false);
    if !pod.init_containers.is_empty() {
        status["initContainerStatuses"] = statuses(&pod.init_containers, true);
    }
    if let Some(run) = run {
        status["startTime"] = run.leased.to_string().into();
        status["clusters"] = json!([{"name": *run.place.executor}]);
    }
    let (reason, message) = match job.state {
        JobState::Queued => ("", format!("It is queued; `muster explain {id}` says why")),
        JobState::Preempted => ("Preempted", job.end_reason()),
        JobState::Rejected => ("Unschedulable", job.end_reason()),
        JobState::Failed => ("", job.end_reason()),
        _ => ("", run.map(Run::message).unwrap_or_default()),
    };
    for (field, text) in [("reason", reason), ("message", &message)] {
        if !text.is_empty() {
            status[field] = text.into();
        }
    }
    status
}

/// How far a member has come.
struct MemberProgress<'a> {
    state: JobState,
    /// The latest run, unless the job is queued again.
    run: Option<&'a Run>,
    changed: Time,
    restarts: u32,
}

impl MemberProgress<'_> {
    fn phase(&self) -> &'static str {
        match self.state {
            JobState::Queued | JobState::Leased | JobState::Pending => "Pending",
            JobState::Running => "Running",
            JobState::Succeeded => "Succeeded",
            JobState::Failed | JobState::Cancelled | JobState::Preempted | JobState::Rejected => "Failed",
        }
    }

    fn conditions(&self) -> Value {
        let started = self.run.and_then(|run| run.started);
        let running_since = started.filter(|_| self.state == JobState::Running);
        let true_since = [
            ("PodScheduled", self.run.map(|run| run.leased)),
            ("Initialized", started),
            ("ContainersReady", running_since),
            ("Ready", running_since),
        ];
        let condition = |(name, since): (&str, Option<Time>)| {
            let status = if since.is_some() { "True" } else { "False" };
            json!({"type": name, "status": status, "lastTransitionTime": since.unwrap_or(self.changed).to_string()})
        };
        true_since.into_iter().map(condition).collect()
    }

    fn container_status(&self, container: &Container, is_init: bool) -> Value {
        let started = self.run.and_then(|run| run.started);
        let mut exit_codes =
            self.run.and_then(|run| run.notes.as_ref()).into_iter().flat_map(|notes| &notes.exit_codes);
        let exit_code = exit_codes.find(|(name, _)| name == container.name()).map(|(_, code)| *code);
        let has_done_its_part = is_init && started.is_some() && container.restart_policy() != "Always";
        let state = match exit_code {
            Some(code) => self.terminated(code, if code == 0 { "Completed" } else { "Error" }),
            None if self.state == JobState::Succeeded || has_done_its_part => self.terminated(0, "Completed"),
            None if self.state.is_finished() => self.terminated(UNKNOWN_EXIT_CODE, "ContainerStatusUnknown"),
            None if let Some(time) = started => json!({"running": {"startedAt": time.to_string()}}),
            None if self.run.is_some() => json!({"waiting": {"reason": "ContainerCreating"}}),
            None => json!({"waiting": {"reason": "Pending"}}),
        };
        let mut status = json!({
            "name": container.name(),
            "image": container.image(),
            "imageID": "",
            "ready": self.state == JobState::Running,
            "restartCount": self.restarts,
        });
        status["state"] = state;
        status
    }

    fn terminated(&self, exit_code: i32, reason: &str) -> Value {
        let started = self.run.and_then(|run| run.started).unwrap_or(self.changed);
        json!({"terminated": {
            "exitCode": exit_code,
            "reason": reason,
            "startedAt": started.to_string(),
            "finishedAt": self.changed.to_string(),
        }})
    }
}

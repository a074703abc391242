//! Describes the failure of a local run to the server, in the words that Kubernetes would use for a pod.

use muster_model::quantity;
use muster_model::resources::{Amounts, MEMORY};
use muster_proto::api::{Cause, ContainerStatus};
use muster_proto::v1::RunDetail;

use super::limits;
use super::run_log::RunRecord;
use super::supervisor::protocol::{ContainerExit, RunOutcome};

/// Returns the detail of the run's `Failed` report, or `None` if the run succeeded.
pub fn describe(outcome: RunOutcome, record: &RunRecord) -> Option<RunDetail> {
    let RunOutcome { exits, has_missed_deadline, file_error, .. } = outcome;
    let RunRecord { limits, deadline_seconds: seconds, .. } = record;
    let (cause, message) = if let Some(error) = file_error {
        (Cause::Error, format!("The job {error}"))
    } else if has_missed_deadline {
        (Cause::DeadlineExceeded, format!("The job ran for longer than its deadline of {seconds} s"))
    } else {
        let failed = exits.iter().filter(|exit| exit.code != 0);
        let lines: Vec<_> = failed.map(|exit| describe_exit(exit, limits)).collect();
        if lines.is_empty() {
            return None;
        }
        let cause = if exits.iter().any(|exit| exit.ran_out_of_memory) { Cause::Oom } else { Cause::Error };
        (cause, lines.join("\n"))
    };
    let containers = exits.into_iter().map(container_status).collect();
    Some(RunDetail { message, cause: cause.into(), containers, ..Default::default() })
}

fn describe_exit(exit: &ContainerExit, limits: &Amounts) -> String {
    let name = &exit.name;
    if let Some(error) = &exit.start_error {
        format!("Container {name} did not start: {error}")
    } else if exit.ran_out_of_memory {
        let whose_limit = match limits::on_resource(limits, MEMORY) {
            Some(limit) => format!("it ran out of memory, and the job's limit is {}", quantity::format(limit)),
            None => "its machine ran out of memory".into(),
        };
        format!("Container {name} was OOMKilled: {whose_limit}")
    } else {
        format!("Container {name} exited with code {}", exit.code)
    }
}

fn container_status(exit: ContainerExit) -> ContainerStatus {
    let (reason, cause) = if exit.start_error.is_some() {
        ("StartError", Cause::Error)
    } else if exit.ran_out_of_memory {
        ("OOMKilled", Cause::Oom)
    } else if exit.code == 0 {
        // `Error` is the protocol's default value, and there is no cause that stands for success.
        ("Completed", Cause::Error)
    } else {
        ("Error", Cause::Error)
    };
    ContainerStatus {
        name: exit.name,
        exit_code: exit.code,
        message: exit.start_error.unwrap_or_default(),
        reason: reason.into(),
        cause: cause.into(),
    }
}

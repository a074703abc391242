//! How `status`, `wait` and the commands that change jobs show a job, an array or a job set, and how they exit.
//!
//! Scripts rely on the keys of [`progress_json`] and on the statuses of [`ProgressExit`], so none may change.

use std::fmt::{self, Display};
use std::process::ExitCode;

use anyhow::Result;
use muster_client::printable;
use muster_client::v1::{JobSummary, JobsProgress, TargetProgress};
use muster_model::job::JobState;
use serde_json::{Value as Json, json};

use super::jobs::{counts_by_state, or_dash, state_word};
use crate::output::{Printer, TableColumn, ignore_closed_stdout, print_note, table_rows};

const COLUMNS: &[TableColumn<TargetProgress>] = &[
    TableColumn::new("JOB", |target| if target.id.is_empty() { &target.job_set } else { &target.id }.clone()),
    TableColumn::new("OUTCOME", |target| target.outcome.clone()),
    TableColumn::new("STATE", describe_state),
    TableColumn::new("EXIT", |target| or_dash(target.job.as_ref().and_then(|job| job.exit_code))),
    TableColumn::new("REASON", describe_failure),
];

/// The error with which a command ends that tells by its exit status how jobs have fared.
#[derive(Debug)]
pub struct ProgressExit {
    status: u8,
    message: String,
}

impl ProgressExit {
    const JOBS_FAILED: u8 = 1;
    /// `timeout` gives the same when its command has not ended.
    const NOT_ENDED: u8 = 124;
    /// `muster run` gives the same when it has no status of a job's to give.
    const UNKNOWN: u8 = 125;

    /// For a command that could not find out how the jobs have fared.
    pub(super) fn unknown(error: impl Into<anyhow::Error>) -> Self {
        Self { status: Self::UNKNOWN, message: format!("{:#}", error.into()) }
    }

    /// Fails unless all of the targets' jobs have succeeded.
    pub(super) fn check(targets: &[TargetProgress]) -> Result<(), Self> {
        let counts = || targets.iter().filter_map(|target| target.jobs.as_ref());
        let all: u64 = counts().map(|jobs| jobs.total).sum();
        let unfinished: u64 = counts().map(|jobs| jobs.queued + jobs.leased).sum();
        let succeeded: u64 = counts().filter_map(|jobs| jobs.by_state.get("succeeded")).sum();
        let (status, message) = match (unfinished, all - unfinished - succeeded) {
            (0, 0) => return Ok(()),
            (0, failed) => (Self::JOBS_FAILED, format!("{failed} of {all} jobs did not succeed")),
            _ => (Self::NOT_ENDED, format!("{unfinished} of {all} jobs have not ended")),
        };
        Err(Self { status, message })
    }

    /// Prints the message, and returns the exit status.
    pub fn report(&self) -> ExitCode {
        print_note(format_args!("error: {}", printable(&self.message)));
        self.status.into()
    }
}

impl Display for ProgressExit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ProgressExit {}

/// Prints a row or a line of JSON for each target. A closed standard output is no error, since an exit status follows.
pub fn print_progress(progress: &JobsProgress, printer: Printer) -> Result<()> {
    ignore_closed_stdout(if printer.is_json() {
        progress.targets.iter().try_for_each(|target| printer.line(progress_json(target)))
    } else {
        printer.table(table_rows(COLUMNS, &progress.targets))
    })
}

/// Every key is always there, and is null where it does not apply.
pub(super) fn progress_json(target: &TargetProgress) -> Json {
    let job = own_job(target);
    let failed = target.job.as_ref().filter(|_| job.is_none());
    json!({
        "jobId": Some(&target.id).filter(|id| !id.is_empty()),
        "queue": target.queue,
        "jobSetId": target.job_set,
        "outcome": target.outcome,
        "state": job.map(|job| job.state().as_str_name()),
        "held": (!target.id.is_empty()).then_some(target.held),
        "exitCode": target.job.as_ref().and_then(|job| job.exit_code),
        "reason": target.job.as_ref().map(|job| &job.reason).filter(|reason| !reason.is_empty()),
        "firstFailure": failed.map(|job| &job.job_id),
        "jobs": counts_by_state(&target.jobs.clone().unwrap_or_default()),
    })
}

/// Returns a job's state, or how many jobs of an array or a job set are in each.
pub(super) fn describe_state(target: &TargetProgress) -> String {
    if let Some(job) = own_job(target) {
        return state_word(job);
    }
    let hold = target.held.then(|| "on hold".into());
    let by_state = target.jobs.as_ref().map(|jobs| &jobs.by_state);
    let count = |name: String| Some(format!("{} {name}", by_state?.get(&name)?));
    JobState::ALL.map(JobState::name).into_iter().filter_map(count).chain(hold).collect::<Vec<_>>().join(", ")
}

fn describe_failure(target: &TargetProgress) -> String {
    let Some(job) = &target.job else { return String::new() };
    let name = match job.index {
        _ if own_job(target).is_some() => return job.reason.clone(),
        Some(index) if !target.id.is_empty() => format!("task {index}"),
        _ => format!("job {}", job.job_id),
    };
    format!("{name}: {}", if job.reason.is_empty() { state_word(job) } else { job.reason.clone() })
}

/// Returns the job, unless the target is an array or a job set.
fn own_job(target: &TargetProgress) -> Option<&JobSummary> {
    target.job.as_ref().filter(|job| job.job_id == target.id)
}

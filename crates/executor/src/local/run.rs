//! One run on the local executor, from its lease to its final report.
//!
//! The run gets its GPUs and a directory of its own, its pod is turned into a list of processes, and a supervisor
//! process runs those. A failure of the job is reported as `Failed`. A failure of the executor is reported as
//! `Returned`, which gives the lease back, so that the job can be tried again.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use muster_model::RunId;
use muster_proto::v1::RunDetail;
use muster_proto::v1::run_report::Kind;

use super::data_directory::DataDirectory;
use super::gpus::GpuPools;
use super::output::OutputStore;
use super::plan::{LaunchSettings, PodPlanner};
use super::run_control::RunControl;
use super::run_log::{RunLog, RunRecord};
use super::supervisor::protocol::{RunOutcome, RunPlan};
use super::supervisor_handle::SupervisorHandle;
use super::supervisor_pool::SupervisorPool;
use super::training::{LOOPBACK, TrainingJobs, TrainingMember};
use super::{failure, limits, mpi};
use crate::lease::Lease;

/// What all runs on this machine share.
pub struct SharedResources {
    pub launch: LaunchSettings,
    /// The IP address that jobs are told this machine has.
    pub address: String,
    pub gpus: GpuPools,
    pub training_jobs: TrainingJobs,
    pub supervisors: SupervisorPool,
    pub outputs: OutputStore,
    pub directory: Arc<DataDirectory>,
}

impl SharedResources {
    /// Waits until no process of a supervisor's run is left, and gives the supervisor back.
    pub async fn follow(
        &self,
        mut supervisor: SupervisorHandle,
        record: &RunRecord,
        control: &mut RunControl,
    ) -> RunOutcome {
        let outcome = supervisor.follow(record, control).await;
        self.supervisors.release(supervisor, &outcome).await;
        self.note_lost_output(record.run, &outcome);
        self.outputs.end_run(record.run, outcome.has_output);
        outcome
    }

    pub fn note_lost_output(&self, run: RunId, outcome: &RunOutcome) {
        if let Some(error) = &outcome.kept_output_error {
            tracing::warn!(error, "the rest of the output of run {run} is lost");
            self.outputs.mark_incomplete(run);
        }
    }

    pub async fn remove_run_directory(&self, run: RunId) {
        let directory = self.directory.work.join(run.text());
        // Most jobs leave their directory empty, and removing such a one is too quick to need another thread.
        let is_still_there = fs::remove_dir(&directory).is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
        if is_still_there && let Err(error) = tokio::fs::remove_dir_all(&directory).await {
            tracing::warn!(%error, "cannot remove {}", directory.display());
        }
    }
}

/// A run that has ended, through no failure of the executor's.
struct FinishedRun {
    record: RunRecord,
    outcome: RunOutcome,
    /// This is `None` if the run never reached a supervisor.
    log: Option<Arc<RunLog>>,
}

/// Runs the job, removes its directory, and reports how it ended. Returns the log that remembers the run, if one does.
pub async fn carry_out(shared: Arc<SharedResources>, mut lease: Lease, mut control: RunControl) -> Option<Arc<RunLog>> {
    let member = shared.training_jobs.join(&mut lease, &shared.directory.work);
    control.report(Kind::Pending, None);
    let result = run_pod(&shared, &lease, member, &mut control).await;
    shared.remove_run_directory(lease.run).await;
    match result {
        Ok(FinishedRun { record, outcome, log }) => {
            report_outcome(outcome, &record, &mut control);
            log
        }
        Err(_) if control.stop.is_cancelled() => None,
        Err(error) => {
            let message = format!("The executor could not carry out the run: {error}");
            control.report(Kind::Returned, Some(RunDetail { message, attempted: true, ..Default::default() }));
            None
        }
    }
}

/// An error is the executor's fault, and not the job's. `member` is present if the job is a part of a distributed
/// training job.
async fn run_pod(
    shared: &SharedResources,
    lease: &Lease,
    mut member: Option<TrainingMember>,
    control: &mut RunControl,
) -> io::Result<FinishedRun> {
    let encoded_pod = lease.job().pod.as_ref().ok_or_else(|| io::Error::other("the lease has no pod"))?;
    let mut pod = encoded_pod.to_pod_spec()?;
    let limits = limits::of_pod(&pod);
    let allocating = shared.gpus.allocate(&limits, lease.device);
    let Some(gpus) = control.stop.run_until_cancelled(allocating).await.flatten() else {
        return Err(io::Error::other("the machine has too few GPUs"));
    };
    let run_directory = &shared.directory.work.join(lease.run.text());
    DirBuilder::new().recursive(true).mode(0o700).create(run_directory)?;

    let mpi_directory = member.as_ref().and_then(|member| member.directory_if_mpi(lease));
    if let Some(directory) = mpi_directory
        && let Some(membership) = &lease.job().membership
    {
        mpi::add_worker_sidecar(&mut pod, membership, directory);
    }
    let planner = PodPlanner {
        settings: &shared.launch,
        lease,
        pod: &pod,
        run_directory,
        address: if member.as_ref().is_some_and(TrainingMember::meets_on_loopback) {
            LOOPBACK
        } else {
            &shared.address
        },
        mpi_directory,
        gpus: gpus.device_names(),
    };
    let mut record = RunRecord {
        run: lease.run,
        max_silence: Duration::from_secs(lease.spec.max_silence_seconds.into()),
        limits,
        deadline_seconds: pod.active_deadline_seconds(),
        last_container: pod.containers.last().map_or("", |container| container.name()).into(),
        gpus: gpus.held(),
        training: None,
    };
    let plan = match planner.plan() {
        Ok(plan) => plan,
        Err(refusal) => return Ok(FinishedRun { record, outcome: RunOutcome::with_exit(refusal), log: None }),
    };
    if let Some(member) = &mut member {
        member.write_mpi_files(lease, plan.processes.last().and_then(|process| process.run_as))?;
        record.training = Some(member.record());
    }
    give_directory_to_job(run_directory, &plan)?;

    let mut supervisor = shared.supervisors.acquire(&record.limits).await?;
    if let Err(error) = supervisor.start(&record, plan).await {
        supervisor.shut_down().await;
        return Err(error);
    }
    shared.outputs.begin_run(lease.run);
    let log = Some(supervisor.log.clone());
    let outcome = shared.follow(supervisor, &record, control).await;
    Ok(FinishedRun { record, outcome, log })
}

/// Makes the run's final report, unless it was told to stop. A run that was cut short is given back as untried, so that
/// it costs its job no retry.
pub fn report_outcome(mut outcome: RunOutcome, record: &RunRecord, control: &mut RunControl) {
    if control.stop.is_cancelled() {
        return;
    }
    // The run may have started and ended while no executor was there.
    if outcome.has_run {
        control.report_running();
    }
    let usage = outcome.usage.map(Into::into);
    let (kind, detail) = match outcome.interruption.take() {
        Some(message) => (Kind::Returned, RunDetail { message, ..Default::default() }),
        None => match failure::describe(outcome, record) {
            Some(failure) => (Kind::Failed, failure),
            None => (Kind::Succeeded, RunDetail::default()),
        },
    };
    control.report(kind, Some(RunDetail { usage, ..detail }));
}

/// Makes the user whom the processes run as the owner of the run's directory. If they run as several users, the
/// directory is opened to whoever knows the run's id.
fn give_directory_to_job(run_directory: &Path, plan: &RunPlan) -> io::Result<()> {
    let mut users = plan.processes.iter().filter_map(|process| process.run_as);
    let Some(owner) = users.next() else { return Ok(()) };
    if users.any(|user| user.uid != owner.uid) {
        fs::set_permissions(run_directory, Permissions::from_mode(0o777))?;
    }
    chown(run_directory, Some(owner.uid), Some(owner.gid))
}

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

use muster_proto::v1::RunDetail;
use muster_proto::v1::run_report::Kind;
use tokio_util::sync::CancellationToken;

use super::data_directory::DataDirectory;
use super::gpus::GpuPools;
use super::output_store::OutputStore;
use super::plan::{LaunchSettings, PodPlanner};
use super::supervisor::protocol::{RunOutcome, RunPlan};
use super::supervisor_pool::SupervisorPool;
use super::training::{LOOPBACK, TrainingJobs, TrainingMember};
use super::{failure, limits, mpi};
use crate::lease::Lease;
use crate::runner::Reporter;

/// What all runs on this machine share.
pub struct SharedResources {
    pub launch: LaunchSettings,
    /// The IP address that jobs are told this machine has.
    pub address: String,
    pub gpus: GpuPools,
    pub training_jobs: TrainingJobs,
    pub supervisors: SupervisorPool,
    pub outputs: OutputStore,
    pub directory: DataDirectory,
}

/// A run that is about to start.
pub struct LocalRun {
    pub lease: Lease,
    pub reporter: Reporter,
    /// Cancelling this stops the run, which then makes no final report.
    pub stop: CancellationToken,
}

impl LocalRun {
    /// Runs the job, removes its directory, and reports how it ended.
    pub async fn carry_out(mut self, shared: Arc<SharedResources>) {
        let run = self.lease.run;
        let run_directory = shared.directory.work.join(run.text());
        let member = shared.training_jobs.join(&mut self.lease, &shared.directory.work);
        self.reporter.report(run, Kind::Pending, None);
        let result = self.run_pod(&shared, &run_directory, member).await;
        remove_directory(&run_directory).await;
        if self.stop.is_cancelled() {
            return;
        }
        match result {
            Ok(None) => self.reporter.report(run, Kind::Succeeded, None),
            Ok(Some(failure)) => self.reporter.report(run, Kind::Failed, Some(failure)),
            Err(error) => {
                let message = format!("The executor could not carry out the run: {error}");
                let detail = RunDetail { message, attempted: true, ..Default::default() };
                self.reporter.report(run, Kind::Returned, Some(detail));
            }
        }
    }

    /// Returns how the job failed, or `None` if it succeeded. An error is the executor's fault, and not the job's.
    /// `member` is present if the job is a part of a distributed training job.
    async fn run_pod(
        &self,
        shared: &SharedResources,
        run_directory: &Path,
        mut member: Option<TrainingMember<'_>>,
    ) -> io::Result<Option<RunDetail>> {
        let Self { lease, reporter, stop } = self;
        let encoded_pod = lease.job().pod.as_ref().ok_or_else(|| io::Error::other("the lease has no pod"))?;
        let mut pod = encoded_pod.to_pod_spec()?;
        let limits = limits::of_pod(&pod);
        let allocating = shared.gpus.allocate(&limits, lease.device);
        let Some(gpus) = stop.run_until_cancelled(allocating).await.flatten() else {
            return Err(io::Error::other("the machine has too few GPUs"));
        };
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
        let outcome = match planner.plan() {
            Ok(plan) => {
                if let Some(member) = &mut member {
                    member.write_mpi_files(lease, plan.processes.last().and_then(|process| process.run_as))?;
                }
                give_directory_to_job(run_directory, &plan)?;
                let mut output = shared.outputs.writer(lease.run);
                let on_running = || reporter.report(lease.run, Kind::Running, None);
                shared.supervisors.run(plan, &limits, &mut output, stop, on_running).await?
            }
            Err(refused_container) => RunOutcome { exits: vec![refused_container], has_missed_deadline: false },
        };
        Ok(failure::describe(outcome, &pod, &limits))
    }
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

async fn remove_directory(directory: &Path) {
    // Most jobs leave their directory empty, and removing such a one is too quick to need another thread.
    let is_still_there = fs::remove_dir(directory).is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
    if is_still_there && let Err(error) = tokio::fs::remove_dir_all(directory).await {
        tracing::warn!(%error, "cannot remove {}", directory.display());
    }
}

//! One run: init containers in turn, then the main ones together. Sidecars live until those end.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use muster_model::admission::is_sidecar;
use muster_proto::api::{Cause, ContainerStatus};
use muster_proto::core::PodSpec;
use muster_proto::v1::{RunDetail, run_report::Kind};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::process::Process;
use crate::{Lease, Reporter};

pub struct Pod {
    pub lease: Lease,
    pub output: PathBuf,
    pub work: PathBuf,
    pub reporter: Reporter,
}

impl Pod {
    pub async fn run(self, stop: CancellationToken) {
        self.reporter.report(self.lease.run, Kind::Pending, None);
        let (kind, detail) = match self.prepare() {
            Ok((spec, output)) => self.run_within_deadline(&spec, &output, &stop).await,
            Err(error) => {
                let message = format!("The executor could not prepare the run: {error}");
                (Kind::Returned, Some(RunDetail { message, attempted: true, ..Default::default() }))
            }
        };
        // Most jobs leave it empty, which takes no other thread.
        if std::fs::remove_dir(&self.work).is_err()
            && let Err(error) = tokio::fs::remove_dir_all(&self.work).await
        {
            tracing::warn!(%error, "cannot remove {}", self.work.display());
        }
        if !stop.is_cancelled() {
            self.reporter.report(self.lease.run, kind, detail);
        }
    }

    fn prepare(&self) -> std::io::Result<(PodSpec, File)> {
        let encoded = self.lease.spec.spec.as_ref().and_then(|spec| spec.pod.as_ref());
        let spec = encoded.ok_or_else(|| std::io::Error::other("the lease has no pod"))?.to_pod_spec()?;
        std::fs::create_dir_all(&self.work)?;
        Ok((spec, File::options().create(true).append(true).open(&self.output)?))
    }

    async fn run_within_deadline(
        &self,
        spec: &PodSpec,
        output: &File,
        stop: &CancellationToken,
    ) -> (Kind, Option<RunDetail>) {
        let stop = stop.child_token();
        let deadline = u64::try_from(spec.active_deadline_seconds()).ok().filter(|&seconds| seconds > 0);
        let mut running = std::pin::pin!(self.run_containers(spec, output, &stop));
        let Ok(containers) =
            tokio::time::timeout(deadline.map_or(Duration::MAX, Duration::from_secs), &mut running).await
        else {
            stop.cancel();
            let message = format!("The job ran for longer than its deadline of {} s", spec.active_deadline_seconds());
            let (cause, containers) = (Cause::DeadlineExceeded.into(), running.await);
            return (Kind::Failed, Some(RunDetail { message, cause, containers, ..Default::default() }));
        };
        let failures: Vec<_> = containers.iter().filter(|status| status.exit_code != 0).map(describe).collect();
        match failures.is_empty() {
            true => (Kind::Succeeded, None),
            false => (Kind::Failed, Some(RunDetail { message: failures.join("\n"), containers, ..Default::default() })),
        }
    }

    /// The statuses that decide the outcome, which those of sidecars that started do not.
    async fn run_containers(&self, spec: &PodSpec, output: &File, stop: &CancellationToken) -> Vec<ContainerStatus> {
        let grace = Duration::from_secs(spec.termination_grace_period_seconds().max(0) as u64);
        let start = |container| Process::start(&self.lease, container, &self.work, output);
        let (mut statuses, mut sidecars, mut main) = (Vec::new(), JoinSet::new(), JoinSet::new());
        let stop_sidecars = stop.child_token();
        let may_go_on =
            |statuses: &[ContainerStatus]| !stop.is_cancelled() && statuses.iter().all(|it| it.exit_code == 0);
        for container in &spec.init_containers {
            match may_go_on(&statuses).then(|| start(container)) {
                None => break,
                Some(Ok(process)) if is_sidecar(container) => {
                    drop(sidecars.spawn(process.finish(stop_sidecars.clone(), grace)))
                }
                Some(Ok(process)) => statuses.push(process.finish(stop.clone(), grace).await),
                Some(Err(status)) => statuses.push(status),
            }
        }
        if may_go_on(&statuses) {
            for started in spec.containers.iter().map(start) {
                match started {
                    Ok(process) => drop(main.spawn(process.finish(stop.clone(), grace))),
                    Err(status) => statuses.push(status),
                }
            }
        }
        if !main.is_empty() {
            self.reporter.report(self.lease.run, Kind::Running, None);
        }
        statuses.extend(main.join_all().await);
        stop_sidecars.cancel();
        sidecars.join_all().await;
        statuses
    }
}

fn describe(status: &ContainerStatus) -> String {
    match status.message.as_str() {
        "" => format!("Container {} exited with code {}", status.name, status.exit_code),
        message => format!("Container {} did not start: {message}", status.name),
    }
}

//! The life of one run on Kubernetes: its task creates the pod, follows it, reports its end, and clears it away.
//!
//! A run ends in one of three ways. It succeeds, it fails, or its lease is *returned* to the server because the job
//! could not start here and may do better elsewhere. At any moment the agent may instead ask for the run's removal.

use std::future::pending;
use std::sync::Arc;

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::api::core::v1::{Node, Pod, ServiceAccount};
use kube::ResourceExt;
use muster_model::RunId;
use muster_proto::api::Cause;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Obstacle, RunDetail};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::api_server::{CreateError, FIRST_RETRY_PAUSE};
use super::assessment::PodAssessor;
use super::cleanup::RunCleanup;
use super::cluster::SharedCluster;
use super::creation::ObjectCreator;
use super::ending::{PodAssessment, RunEnding};
use super::events::PodEvents;
use super::manifests::RunManifests;
use super::markers::{self, RETURN_REASON};
use super::pending::give_back;
use super::pod_tracker::PodTracker;
use super::run_table::{RunInbox, RunInstruction};
use super::{failure, ingress, pod_status};
use crate::lease::Lease;

/// Starts the task of a run that has just been entered in the run table. The task takes the run out again at its end.
pub fn spawn(cluster: &Arc<SharedCluster>, RunInbox { run, instructions, observations }: RunInbox) {
    let shared = cluster.clone();
    cluster.spawn(async move {
        let task = RunTask {
            cluster: &shared,
            run,
            instructions,
            tracker: PodTracker::new(observations),
            last_waiting_reason: String::new(),
            service_account: None,
            has_ended_badly: false,
        };
        task.carry_out().await;
        shared.outputs.forget(run);
        shared.run_totals.lock().remove(&run);
        shared.runs.forget(run);
    });
}

struct RunTask<'a> {
    cluster: &'a SharedCluster,
    run: RunId,
    instructions: watch::Receiver<RunInstruction>,
    tracker: PodTracker,
    /// The last reason for waiting that was reported, so that it is not reported again.
    last_waiting_reason: String,
    /// An MPI launcher's account is created before its pod, and so may be all that there is to clear away.
    service_account: Option<ServiceAccount>,
    /// Whether the run has failed or was returned, so that its output is kept for longer.
    has_ended_badly: bool,
}

impl<'a> RunTask<'a> {
    async fn carry_out(mut self) {
        let early_ending = match self.first_instruction().await {
            RunInstruction::Create(lease) => {
                self.cluster.run_totals.lock().insert(self.run, Default::default());
                self.create_pod(&lease).await.err()
            }
            _ => None,
        };
        let mut instructions = self.instructions.clone();
        let follow_and_report = async {
            let ending = match early_ending {
                Some(ending) => ending,
                None => self.follow_pod().await,
            };
            self.report_ending(ending).await;
            // The agent asks for the removal once the server has the report. Until then the pod stays, so that a later
            // process could make the report again.
            pending::<()>().await;
        };
        tokio::select! {
            biased;
            _ = instructions.wait_for(RunInstruction::is_remove) => {}
            () = follow_and_report => {}
        }
        self.clear_away().await;
    }

    /// Waits until the agent has claimed the run, and has the run removed if that does not happen in time.
    ///
    /// A pod that an earlier process created as it ended may yet get its lease again, so there is a wait soon after
    /// the start. Any other unclaimed pod came of a call that seemed to fail, for a run that is over.
    async fn first_instruction(&mut self) -> RunInstruction {
        let max_wait = self.cluster.settings.pending_timeout.saturating_sub(self.cluster.started.elapsed());
        tokio::select! {
            _ = timeout(max_wait, self.instructions.wait_for(|instruction| !instruction.is_unclaimed())) => {}
            () = self.tracker.wait_until_gone() => {}
        }
        self.cluster.runs.remove_if_unclaimed(self.run);
        self.instructions.borrow().clone()
    }

    /// Tries until the pod and its other objects exist, or the run is to be removed. A removal is heeded only between
    /// tries, because a call that was dropped half way could create a pod that nobody removes.
    async fn create_pod(&mut self, lease: &Lease) -> Result<(), RunEnding> {
        let SharedCluster { api, settings, runs, .. } = self.cluster;
        let start = Instant::now();
        let refused = |cause| {
            let message = format!("The pod cannot be created: {cause}");
            RunEnding::Failed(failure::internal("job-creation-failed", Cause::Error, message))
        };
        let node = self.cluster.nodes.lock().get(&lease.node).cloned();
        let node =
            node.ok_or_else(|| RunEnding::obstructed(Obstacle::OnNode, "The node has left the cluster".into()))?;
        let creator = ObjectCreator { api, settings, runs, lease };
        let mut manifests = RunManifests::new(lease, &node, settings).map_err(refused)?;
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_PAUSE)
            .with_max_delay(settings.recheck_interval())
            .without_max_times();
        for pause in pauses.build() {
            if self.instructions.borrow().is_remove() {
                break;
            }
            let Err(error) = self.ensure_objects(&mut manifests, &creator).await else { break };
            let (cause, patience) = match creator.review(error).await {
                CreateError::Refused(cause) => return Err(refused(cause)),
                CreateError::Transient(cause) => (cause, settings.pending_timeout),
                // This may last, and meanwhile another job could use the node.
                CreateError::Obstructed(cause) => (cause, settings.slack.min(settings.pending_timeout)),
            };
            if start.elapsed() > patience {
                tracing::warn!("run {}: its pod could not be created: {cause}", self.run);
                let message = format!("The pod could not be created: {cause}");
                return Err(RunEnding::obstructed(Obstacle::InCluster, message));
            }
            self.report_waiting(format!("The pod cannot be created yet: {cause}"));
            let _ = timeout(pause, self.instructions.wait_for(RunInstruction::is_remove)).await;
        }
        Ok(())
    }

    /// Makes one try at creating whatever is still missing.
    async fn ensure_objects(
        &mut self,
        manifests: &mut RunManifests,
        creator: &ObjectCreator<'_>,
    ) -> Result<(), CreateError> {
        let pod = match self.tracker.latest().pod {
            Some(pod) => pod,
            None => {
                manifests.companions.ensure_claims(creator.api, creator.owner()).await?;
                // Kubernetes refuses a pod whose service account is missing.
                if let Some(account) = manifests.launcher.as_ref().and_then(|launcher| launcher.account.as_ref()) {
                    self.service_account = Some(creator.ensure(account).await?);
                }
                Arc::new(creator.ensure(&manifests.pod).await?)
            }
        };
        self.tracker.record_created(pod.clone());
        creator.ensure_dependents(manifests, &pod).await
    }

    /// Reports the pod's progress until the run has ended, and returns how it did.
    async fn follow_pod(&mut self) -> RunEnding {
        let SharedCluster { api, settings, .. } = self.cluster;
        let mut assessor = PodAssessor::new(settings);
        let mut has_reported_running = false;
        let mut has_reported_addresses = false;
        self.report(Kind::Pending, None);
        loop {
            let observation = self.tracker.latest();
            let pod = observation.pod.clone().expect("the pod was created or adopted");
            // An earlier process had begun to give this lease back.
            if let Some(reason) = pod.annotations().get(RETURN_REASON) {
                return give_back(&pod, reason.clone());
            }
            self.check_node(&pod, &mut assessor).await;
            if assessor.pending.needs_events(&pod) {
                assessor.pending.events = PodEvents::fetch(api, &pod).await;
            }
            let assessment = assessor.assess(&pod, &observation);
            if !has_reported_running && assessment.has_run(&pod) {
                has_reported_running = true;
                self.report(Kind::Running, None);
                self.cluster.outputs.note_running(self.run, self.tracker.subscribe());
            }
            match assessment {
                PodAssessment::Pending { reason } => self.report_waiting(reason),
                PodAssessment::Running if markers::has_services(&pod) && !has_reported_addresses => {
                    has_reported_addresses = self.report_addresses(&pod).await.is_ok();
                }
                PodAssessment::Running => {}
                PodAssessment::Ended(ending) => return ending,
            }
            self.tracker.wait_for_change(api, settings.recheck_interval()).await;
        }
    }

    /// Tells the assessor whether the pod's node is missing. A node leaves the table also when it merely loses a label
    /// of `--node-selector`, which is no reason to end its runs, so the API server must confirm that it was deleted.
    async fn check_node(&self, pod: &Pod, assessor: &mut PodAssessor<'_>) {
        let Some(name) = pod_status::node_name(pod) else { return assessor.set_node_missing(false) };
        assessor.set_node_missing(self.cluster.nodes.lock().get(name).is_none());
        if assessor.has_node_been_missing_too_long() {
            let api = &self.cluster.api;
            let is_deleted = matches!(api.call(api.cluster_wide::<Node>().get_metadata_opt(name)).await, Ok(None));
            assessor.set_node_missing(is_deleted);
        }
    }

    /// Reports where the job's ports can be reached from outside the cluster.
    async fn report_addresses(&mut self, pod: &Pod) -> Result<(), kube::Error> {
        let services = self.cluster.api.list_of_run(self.run, pod).await?;
        let ingresses = self.cluster.api.list_of_run(self.run, pod).await?;
        let ingress_addresses = ingress::addresses_by_port(pod, &services, &ingresses);
        self.report(Kind::Ingress, Some(RunDetail { ingress_addresses, ..Default::default() }));
        Ok(())
    }

    async fn report_ending(&mut self, ending: RunEnding) {
        self.has_ended_badly = !matches!(ending, RunEnding::Succeeded);
        // A run that ends before its first sample has no figures.
        let usage = self.cluster.run_totals.lock().remove(&self.run).filter(|usage| usage.peak_memory_bytes > 0);
        match ending {
            RunEnding::Succeeded => {
                self.report(Kind::Succeeded, usage.map(|_| RunDetail { usage, ..Default::default() }))
            }
            RunEnding::Failed(detail) => self.report(Kind::Failed, Some(RunDetail { usage, ..detail })),
            RunEnding::Returned(detail) => self.return_lease(detail).await,
        }
    }

    /// A live pod is removed before the lease goes back, or else it could start beside the job's next run.
    async fn return_lease(&mut self, mut detail: RunDetail) {
        if let Some(pod) = self.tracker.latest().pod
            && !pod_status::has_ended(&pod)
        {
            if !pod.annotations().contains_key(RETURN_REASON) {
                if let Some(warning) = PodEvents::fetch(&self.cluster.api, &pod).await.last_warning(&pod) {
                    detail.message = format!("{}\n{warning}", detail.message);
                }
                self.cleanup().mark_as_returned(&pod, &detail.message).await;
            }
            self.cleanup().remove_pod(&mut self.tracker).await;
        }
        self.report(Kind::Returned, Some(detail));
    }

    async fn clear_away(&mut self) {
        if let Some(pod) = self.tracker.latest().pod {
            let retained_pods = &self.cluster.retained_pods;
            self.cleanup().remove_everything(&pod, self.has_ended_badly, &mut self.tracker, retained_pods).await;
        } else if let Some(account) = &self.service_account {
            self.cleanup().remove_object(account).await;
        }
    }

    fn cleanup(&self) -> RunCleanup<'a> {
        let SharedCluster { api, settings, outputs, .. } = self.cluster;
        RunCleanup { api, settings, outputs, run: self.run }
    }

    fn report_waiting(&mut self, reason: String) {
        if !reason.is_empty() && reason != self.last_waiting_reason {
            self.last_waiting_reason.clone_from(&reason);
            self.report(Kind::Waiting, Some(RunDetail { message: reason, ..Default::default() }));
        }
    }

    fn report(&mut self, kind: Kind, detail: Option<RunDetail>) {
        let pod_uid = self.tracker.latest().pod.and_then(|pod| pod.uid()).unwrap_or_default();
        self.cluster.reporter.report_pod(self.run, pod_uid, kind, detail);
    }
}

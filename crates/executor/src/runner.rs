//! The interface between the agent, which speaks to the server, and a runner, which carries out runs.
//!
//! The agent calls a [`Runner`] to start and stop runs. The runner answers through a [`Reporter`].

use std::time::Duration;

use futures_util::future::BoxFuture;
use muster_model::RunId;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{InputPiece, NodeUpdate, OutputQuery, OutputReply, RunDetail, RunReport};
use tokio::sync::mpsc;

use crate::lease::Lease;

/// Resolves to a piece of what a run has printed, or to a message that says why there is none.
pub type OutputFuture = BoxFuture<'static, Result<OutputReply, String>>;

/// Resolves once nothing of a stopped run is running any more. Dropping it does not keep the run from stopping.
pub type StopFuture = BoxFuture<'static, ()>;

/// A run that an earlier process of this executor started, and whose outcome the server may lack.
pub struct Adopted {
    pub run: RunId,
    /// How long the run may go on while the server cannot be reached, as its lease said. Zero means no limit.
    pub max_silence: Duration,
}

/// Carries out runs: as pods, as local processes, or only in simulation.
pub trait Runner: Send {
    /// Whether it would do harm to start a run whose lease the server has just taken back. If so, the agent starts
    /// each run only after the server has recorded that this executor took the lease up, which costs one append to the
    /// journal.
    const HAS_EFFECTS: bool = true;

    /// Whether a cluster keeps the runs, so that one which is missing after a restart has been removed by somebody.
    const RUNS_OUTLIVE_MACHINE: bool = false;

    /// Prepares the runner, and returns the runs that it found still going. The agent calls this before any other
    /// method, and counts those runs as started.
    fn begin(&mut self, _reporter: &Reporter) -> impl Future<Output = Vec<Adopted>> + Send {
        async { Vec::new() }
    }

    /// Starts a run, without blocking. Unless the run is stopped, the runner must end it with exactly one final report:
    /// succeeded, failed or returned.
    fn start(&mut self, lease: Lease, reporter: &Reporter);

    /// Stops the run if it is still going, and forgets it. The agent calls this for every run in the end, even after
    /// the run's final report, and may call it for a run that the runner does not know.
    fn stop(&mut self, run: RunId) -> StopFuture;

    /// Reads a piece of what the run has printed.
    fn output(&self, run: RunId, query: OutputQuery) -> OutputFuture;

    /// Passes on a piece of the run's standard input.
    fn input(&self, _run: RunId, _piece: InputPiece) -> OutputFuture {
        Box::pin(async { Err("the job's executor cannot pass on standard input; only a local one can".into()) })
    }

    /// The server has shown that it is in touch.
    fn record_keepalive(&mut self) {}

    /// Another process has taken this executor's name at the server. [`Self::shut_down`] follows.
    fn record_replacement(&mut self) {}

    /// Completes when a later process is waiting to adopt the runs, which it can do only once this one has ended.
    fn successor(&self) -> BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }

    /// Stops the runs that no later process could adopt, and waits until they are gone.
    fn shut_down(self) -> impl Future<Output = ()> + Send;
}

/// A runner's way to tell the server about runs and nodes.
///
/// No method blocks, and messages are queued while the server is away. They are dropped only at shutdown, when the
/// agent is gone.
#[derive(Clone)]
pub struct Reporter {
    reports: mpsc::UnboundedSender<RunReport>,
    node_updates: mpsc::UnboundedSender<NodeUpdate>,
}

impl Reporter {
    pub(crate) fn new(
        reports: mpsc::UnboundedSender<RunReport>,
        node_updates: mpsc::UnboundedSender<NodeUpdate>,
    ) -> Self {
        Self { reports, node_updates }
    }

    /// Reports what has happened to a run that has no Kubernetes pod.
    pub fn report(&self, run: RunId, kind: Kind, detail: Option<RunDetail>) {
        self.report_pod(run, String::new(), kind, detail);
    }

    /// Reports what has happened to a run, and names its Kubernetes pod.
    pub fn report_pod(&self, run: RunId, pod_uid: String, kind: Kind, detail: Option<RunDetail>) {
        let report = RunReport { run: Some(run.into()), kind: kind.into(), pod_uid, detail: detail.map(Box::new) };
        let _ = self.reports.send(report);
    }

    /// Reports nodes that have appeared, changed or gone.
    pub fn update_nodes(&self, update: NodeUpdate) {
        let _ = self.node_updates.send(update);
    }
}

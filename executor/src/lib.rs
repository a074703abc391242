//! Executors: an [`Agent`] holds the push stream to the server, and a [`Runner`] carries out its leases.

mod agent;
pub mod local;
mod perishable;
mod simulated;

use std::sync::Arc;

pub use agent::Agent;
use muster_model::RunId;
use muster_proto::v1::{AssignedSpec, RunDetail, RunReport, run_report::Kind};
pub use simulated::Simulated;
use tokio::sync::mpsc;

#[non_exhaustive]
pub struct Lease {
    pub run: RunId,
    pub node: String,
    pub spec: Arc<AssignedSpec>,
}

pub trait Runner: Send {
    /// Must not block. Unless it is stopped, the run ends with one final report.
    fn start(&mut self, lease: Lease, reporter: &Reporter);

    /// Stops the run if it is live, and forgets it. Called for every run in the end, also after its final report.
    fn stop(&mut self, run: RunId);

    /// A piece of the run's output, or why there is none.
    fn output(&self, run: RunId, offset: u64, max_bytes: u32) -> Result<Vec<u8>, String>;

    /// Stops every run, and waits until they are gone.
    fn shut_down(self) -> impl Future<Output = ()> + Send;
}

/// Takes reports to the server. They wait while it is away.
#[derive(Clone)]
pub struct Reporter(mpsc::UnboundedSender<RunReport>);

impl Reporter {
    pub fn report(&self, run: RunId, kind: Kind, detail: Option<RunDetail>) {
        let report =
            RunReport { run: Some(run.into()), kind: kind.into(), detail: detail.map(Box::new), ..Default::default() };
        // The agent is gone only at shutdown.
        let _ = self.0.send(report);
    }
}

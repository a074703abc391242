//! What the journal says of one executor, and what that executor has yet to be told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use muster_model::change::LiveRun;
use muster_model::job::NodeId;
use muster_model::{Name, RunId};
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Node, OutputReply, RunDetail, RunReport, ToAgent};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::DropGuard;
use tonic::Status;

use crate::lease::OutgoingLease;

/// Sends messages to an executor on its push stream. An error ends the stream.
pub type StreamSender = mpsc::Sender<Result<ToAgent, Status>>;

/// One executor in the registry.
#[derive(Default)]
pub struct ExecutorEntry {
    pub nodes: HashMap<Name, Arc<Node>>,
    /// The runs that are leased to the executor and have not ended.
    pub runs: HashMap<RunId, LeasedRun>,
    /// The same runs, in order of node.
    pub runs_by_node: BTreeSet<(NodeId, RunId)>,
    /// Those of them whose leases are kept back, because a stopping run is in their way.
    pub blocked_runs: HashSet<RunId>,
    /// `Some` while the executor has a push stream to this replica.
    pub stream: Option<OpenStream>,
    /// When this replica last wrote a heartbeat for the executor.
    pub last_heartbeat: Option<Instant>,
}

/// A run that the journal has leased to an executor.
pub struct LeasedRun {
    pub run: LiveRun,
    /// Whether the executor on the push stream has the run, and so must be told to stop it if the run ends.
    pub is_held: bool,
}

/// The registry's side of a push stream: the work that waits to be sent, and the means to wake the stream's task.
pub struct OpenStream {
    pub sender: StreamSender,
    /// Runs whose leases the executor has not been sent yet.
    pub unsent_leases: BTreeSet<RunId>,
    /// Runs that the executor must be told to stop.
    pub unsent_stops: BTreeSet<RunId>,
    /// Notified when there are leases or stops to send.
    pub has_work: Arc<Notify>,
    /// Notified when the journal changes the executor's liveness.
    pub liveness_changed: Arc<Notify>,
    /// The callers that wait for a run's output, by the number of their query.
    pub output_queries: HashMap<u64, oneshot::Sender<OutputReply>>,
    pub last_query_number: u64,
    /// Ends the stream's task when this value is dropped, as it is when a newer stream takes its place.
    pub _end_on_drop: DropGuard,
}

impl ExecutorEntry {
    pub fn is_unused(&self) -> bool {
        self.nodes.is_empty() && self.runs.is_empty() && self.stream.is_none()
    }

    /// Copies what is needed to send the run's lease, so that the sending can happen outside the registry's lock.
    pub fn outgoing_lease(&self, run: &LiveRun) -> OutgoingLease {
        let gang_node = run.gang.and_then(|_| self.nodes.get(&run.place.node)).cloned();
        OutgoingLease { run: run.clone(), gang_node }
    }

    /// Records a new lease, and queues it for the push stream if there is one.
    pub fn add_run(&mut self, run: &LiveRun) {
        self.runs.insert(run.id, LeasedRun { run: run.clone(), is_held: false });
        self.runs_by_node.insert((run.place.id, run.id));
        self.queue_lease(run.id);
    }

    /// Queues a run's lease for the push stream, unless the run has ended or the executor has it.
    pub fn queue_lease(&mut self, run: RunId) {
        if let Some(stream) = &mut self.stream
            && self.runs.get(&run).is_some_and(|leased| !leased.is_held)
        {
            if stream.unsent_leases.is_empty() {
                stream.has_work.notify_one();
            }
            stream.unsent_leases.insert(run);
        }
    }

    /// Queues a stop for the push stream, if there is one.
    pub fn queue_stop(&mut self, run: RunId) {
        if let Some(stream) = &mut self.stream {
            stream.unsent_stops.insert(run);
            stream.has_work.notify_one();
        }
    }

    /// Forgets a run that has ended, and queues a stop if the executor has the run.
    pub fn remove_run(&mut self, run: &LiveRun) {
        self.runs_by_node.remove(&(run.place.id, run.id));
        self.blocked_runs.remove(&run.id);
        if self.runs.remove(&run.id).is_some_and(|leased| leased.is_held) {
            self.queue_stop(run.id);
        } else if let Some(stream) = &mut self.stream {
            stream.unsent_leases.remove(&run.id);
        }
    }

    /// Records that a lease is kept back. The first time, this returns a report that tells users why.
    pub fn mark_blocked(&mut self, run: RunId, cause: impl ToString) -> Option<RunReport> {
        let detail = || RunDetail { message: cause.to_string(), ..Default::default() };
        self.blocked_runs.insert(run).then(|| RunReport { detail: Some(detail().into()), ..run.report(Kind::Waiting) })
    }
}

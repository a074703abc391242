//! The executor's end of its gRPC stream to the server, and the life of a lease on an executor.
//!
//! A lease is the server's order to carry out one run (one attempt at a job) on one node. It passes through five
//! methods of [`Agent`], which stand in this order below:
//!
//! 1. `accept_lease`: the lease arrives. The agent holds it, and reports that it has *taken it up*.
//! 2. `start_run`: the server acknowledges that report, so it can no longer take the lease back unnoticed. The agent
//!    hands the lease to the [`Runner`].
//! 3. `send_reports`: the runner reports that the run is pending, running, and at last succeeded, failed or returned.
//! 4. `release_run`: the server acknowledges the final report. Or it tells the executor to stop the run, and
//!    `stop_run` then reports when the run is gone, which the leases that need its place wait for.
//! 5. `stop_overdue_runs`: if the server is out of reach for longer than a lease allows, the agent ends the run itself.
//!
//! Otherwise runs go on while the server is away. No report is lost: each is kept until the server has acknowledged it,
//! and is sent again on the next stream. The messages are defined in `proto/schema/muster/v1/agent.proto`.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use muster_client::{Client, Error, Route};
use muster_model::{RecordId, RunId};
use muster_proto::v1::agent_client::AgentClient;
use muster_proto::v1::from_agent::Message as Outbound;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::to_agent::Message as Inbound;
use muster_proto::v1::{
    Acknowledgement, Assignments, FromAgent, Hello, Node, NodeUpdate, OutputReply, Reports, RunDetail,
};
use muster_proto::{MAX_MESSAGE_BYTES, RECOVERING_KEY};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use crate::held_runs::HeldRuns;
use crate::lease::Lease;
use crate::offered_nodes::OfferedNodes;
use crate::reconnect::ReconnectPolicy;
use crate::report_queue::ReportQueue;
use crate::runner::{Adopted, OutputFuture, Reporter, Runner};
use crate::silence_limits::SilenceLimits;

/// Connects a [`Runner`] to a Muster server.
pub struct Agent<R> {
    client: Client,
    /// The executor's name, which is unique among the server's executors.
    name: String,
    /// Differs for each process, so that the server can tell a restart from a reconnection.
    instance: RecordId,
    runner: R,
    /// Feeds `reports` and `nodes`.
    reporter: Reporter,
    reports: ReportQueue,
    nodes: OfferedNodes,
    held: HeldRuns,
    /// Leases that were reported as taken up, and whose runs start when the server acknowledges that.
    unconfirmed_leases: HashMap<RunId, Lease>,
    /// The runs that were told to stop, until the report that they have is sent.
    stopping: HashSet<RunId>,
    silence_limits: SilenceLimits,
    reconnect: ReconnectPolicy,
}

impl<R: Runner + 'static> Agent<R> {
    /// Makes an agent that offers `nodes` under the executor's `name`. The runner may change the nodes later.
    pub fn new(client: Client, name: String, nodes: Vec<Node>, runner: R) -> Self {
        let (report_sender, report_receiver) = mpsc::unbounded_channel();
        let (node_sender, node_receiver) = mpsc::unbounded_channel();
        Self {
            reconnect: ReconnectPolicy::new(client.server_count()),
            client,
            name,
            instance: RecordId::generate(),
            runner,
            reporter: Reporter::new(report_sender, node_sender),
            reports: ReportQueue::new(report_receiver),
            nodes: OfferedNodes::new(nodes, node_receiver),
            held: HeldRuns::default(),
            unconfirmed_leases: HashMap::default(),
            stopping: HashSet::default(),
            silence_limits: SilenceLimits::new(),
        }
    }

    /// Works until `stop` completes or the server refuses this executor, and then shuts the runner down. The jobs that
    /// the shutdown stops are queued again when an executor of this name next connects.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let successor = self.runner.successor();
        let outcome = tokio::select! {
            refusal = self.stay_connected() => {
                if refusal.code() == Some(Code::Aborted) {
                    self.runner.record_replacement();
                }
                Err(refusal)
            }
            () = successor => {

                Err(Error::Status(Status::aborted("another process has taken this executor's name and its jobs")))
            }
            () = stop => Ok(()),
        };
        self.runner.shut_down().await;
        outcome
    }

    // The life of a lease.

    /// Step 1. The server may send a lease again after a reconnection, so one that is already held is ignored.
    fn accept_lease(&mut self, lease: Lease) {
        let run = lease.run;
        if !self.held.insert(run, &lease.node, lease.device, Kind::Unspecified) {
            return;
        }
        self.silence_limits.insert(run, Duration::from_secs(lease.spec.max_silence_seconds.into()));
        if R::HAS_EFFECTS {
            self.unconfirmed_leases.insert(run, lease);
            self.reporter.report(run, Kind::TakenUp, None);
        } else {
            self.runner.start(lease, &self.reporter);
        }
    }

    /// Step 2. Nothing starts if the run was stopped while it waited for the acknowledgement.
    fn start_run(&mut self, run: RunId) {
        if let Some(lease) = self.unconfirmed_leases.remove(&run) {
            self.held.mark_started(run);
            self.runner.start(lease, &self.reporter);
        }
    }

    /// Step 3. The queue keeps a copy of the batch until the server acknowledges it.
    fn send_reports(&mut self, batch: Reports, server: &ServerSender) {
        for report in &batch.reports {
            self.held.record_report(report);
            if report.kind() == Kind::Stopped {
                self.stopping.remove(&report.run.unwrap_or_default().into());
            }
        }
        server.send(Outbound::Reports(batch));
    }

    /// Step 4. The run is stopped if it is still going, and the executor no longer holds it.
    fn release_run(&mut self, run: RunId) {
        if !self.held.remove(run) {
            return;
        }
        self.silence_limits.remove(run);
        let has_started = self.unconfirmed_leases.remove(&run).is_none();
        if has_started {
            drop(self.runner.stop(run));
        }
    }

    /// Stops a run, unless it is stopping already. Once it is gone, the server hears so. If the lease is given back,
    /// that happens only then, so that the job's next run cannot start beside this one.
    fn stop_run(&mut self, run: RunId, give_back: Option<RunDetail>) {
        self.unconfirmed_leases.remove(&run);
        self.silence_limits.remove(run);
        if !self.stopping.insert(run) {
            return;
        }
        let stopped = self.runner.stop(run);
        let reporter = self.reporter.clone();
        tokio::spawn(async move {
            stopped.await;
            if give_back.is_some() {
                reporter.report(run, Kind::Returned, give_back);
            }
            reporter.report(run, Kind::Stopped, None);
        });
    }

    /// Step 5. The server may soon retry these jobs elsewhere, and a job must not run twice at once. The runs stay
    /// held, so that a final report which one of them has already made still counts.
    fn stop_overdue_runs(&mut self, runs: HashSet<RunId>) {
        for run in runs {
            let message = "The executor stopped the run, because it was cut off from the server for too long".into();
            self.stop_run(run, Some(RunDetail { message, ..Default::default() }));
        }
    }

    // The server's messages.

    fn handle_assignments(&mut self, Assignments { stops, specs, leases }: Assignments) {
        for run in stops.into_iter().map(RunId::from) {
            self.held.remove(run);
            self.stop_run(run, None);
        }
        let specs: Vec<_> = specs.into_iter().map(Arc::new).collect();
        for assigned in leases {
            let Some(run) = assigned.run else { continue };
            let Some(spec) = specs.get(assigned.spec as usize).cloned() else { continue };
            self.accept_lease(Lease { run: run.into(), node: assigned.node, device: assigned.device, spec });
        }
    }

    /// The server's journal has every batch of reports up to `sequence`. The `revoked` leases were taken up too late.
    fn handle_acknowledgement(&mut self, Acknowledgement { sequence, revoked }: Acknowledgement) {
        for run in revoked {
            self.release_run(run.into());
        }
        while let Some(batch) = self.reports.pop_acknowledged(sequence) {
            for report in batch.reports {
                let run = RunId::from(report.run.unwrap_or_default());
                if report.is_final() {
                    self.release_run(run);
                } else if report.kind() == Kind::TakenUp {
                    self.start_run(run);
                }
            }
        }
    }

    // The connection.

    /// Opens one stream after another. Returns the first error that another try cannot mend.
    async fn stay_connected(&mut self) -> Error {
        for Adopted { run, max_silence } in self.runner.begin(&self.reporter).await {
            self.held.insert(run, "", 0, Kind::TakenUp);
            self.silence_limits.insert(run, max_silence);
        }
        loop {
            let route = self.client.route();
            let Err(status) = self.run_stream(&route).await;
            let error = route.interpret(status);
            let Some(pause) = self.reconnect.pause_after(&error, &self.name) else { return error };
            self.while_disconnected(sleep(pause)).await;
        }
    }

    /// Awaits `work`, and meanwhile does what cannot wait for a stream.
    async fn while_disconnected<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                runs = self.silence_limits.next_overdue() => self.stop_overdue_runs(runs),
                Some(_) = self.nodes.next_update() => {}
                result = &mut work => return result,
            }
        }
    }

    /// Opens a stream to one server, and serves it until it breaks or falls silent. The server sends a *keepalive*, its
    /// heartbeat, whenever its journal has a recent sign of life from this executor.
    async fn run_stream(&mut self, route: &Route) -> Result<Infallible, Status> {
        let (sender, outbound) = mpsc::unbounded_channel();
        let server = ServerSender(sender);
        let mut service = AgentClient::new(route.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let attach =
            timeout(self.reconnect.keepalive_timeout(), service.attach(UnboundedReceiverStream::new(outbound)));
        let Ok(response) = self.while_disconnected(attach).await else { return Err(self.reconnect.record_silence()) };
        let response = response?;
        self.send_hello(response.metadata().contains_key(RECOVERING_KEY), &server);

        let mut inbound = response.into_inner();
        let mut silence = pin!(sleep(self.reconnect.keepalive_timeout()));
        loop {
            tokio::select! {
                // Timeouts come first: after this process was paused, a keepalive that has waited for it proves nothing.
                biased;
                runs = self.silence_limits.next_overdue() => self.stop_overdue_runs(runs),
                () = &mut silence => return Err(self.reconnect.record_silence()),
                message = inbound.message() => {
                    match message?.ok_or_else(|| Status::unavailable("the server ended the stream"))?.message {
                        Some(Inbound::Assignments(assignments)) => self.handle_assignments(assignments),
                        Some(Inbound::Acknowledgement(acknowledgement)) => self.handle_acknowledgement(acknowledgement),
                        Some(Inbound::Output(query)) => {
                            server.answer(query.request, self.runner.output(query.run.unwrap_or_default().into(), query));
                        }
                        Some(Inbound::Input(piece)) => {
                            server.answer(piece.request, self.runner.input(piece.run.unwrap_or_default().into(), piece));
                        }
                        Some(Inbound::Keepalive(keepalive)) => {
                            self.reconnect.record_keepalive(&keepalive);
                            self.silence_limits.record_keepalive();
                            self.runner.record_keepalive();
                            silence.as_mut().reset(Instant::now() + self.reconnect.keepalive_timeout());
                            server.send(Outbound::Keepalive(keepalive));
                        }
                        None => {}
                    }
                }
                Some(update) = self.nodes.next_update() => server.send(Outbound::Nodes(update)),
                Some(batch) = self.reports.next_batch() => self.send_reports(batch, &server),
            }
        }
    }

    /// Starts a stream with all that the server must know: the nodes, the held runs, and the unacknowledged reports.
    /// A server that `is_recovering` has a journal that was restored, and also wants to hear how recent runs ended.
    fn send_hello(&mut self, is_recovering: bool, server: &ServerSender) {
        self.nodes.apply_waiting_updates();
        let mut node_chunks = self.nodes.in_chunks().into_iter();
        server.send(Outbound::Hello(Hello {
            executor: self.name.clone(),
            nodes: node_chunks.next().unwrap_or_default(),
            held: self.held.ids(),
            instance: Some(self.instance.into()),
            inventory: is_recovering.then(|| self.held.inventory()),
            takes_leases_up: true,
            runs_outlive_machine: R::RUNS_OUTLIVE_MACHINE,
        }));
        for put in node_chunks {
            server.send(Outbound::Nodes(NodeUpdate { put, removed: Vec::new() }));
        }
        for batch in self.reports.unacknowledged() {
            server.send(Outbound::Reports(batch.clone()));
        }
    }
}

/// The sending half of one stream to the server.
#[derive(Clone)]
struct ServerSender(mpsc::UnboundedSender<FromAgent>);

impl ServerSender {
    /// A send fails only when the stream is broken, and the receiving half reports that.
    fn send(&self, message: Outbound) {
        let _ = self.0.send(FromAgent { message: Some(message) });
    }

    /// Reading a run's output or writing its input can be slow, so a task of its own sends the answer.
    fn answer(&self, request: u64, reply: OutputFuture) {
        let server = self.clone();
        tokio::spawn(async move {
            let reply = reply.await.unwrap_or_else(|error| OutputReply { error, ..Default::default() });
            server.send(Outbound::Output(OutputReply { request, ..reply }));
        });
    }
}

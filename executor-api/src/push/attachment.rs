//! A push stream's place in the registry of executors.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_control::retries;
use muster_ingester::{Error, Snapshot};
use muster_model::failure::{INTERNAL, POD_MISSING};
use muster_model::job::JobState;
use muster_model::{Name, RunId};
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::to_agent::Message;
use muster_proto::v1::{OutputReply, RunReport, ToAgent};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::lease::OutgoingLease;
use crate::registry::{BlockedLease, ExecutorEntry, ExecutorRegistry, OpenStream, SharedRegistry, StreamSender};

/// The reports that end the runs which an executor has come back without.
pub struct LostRuns {
    pub reports: Vec<RunReport>,
    /// The state on which their retries were decided.
    pub decided_on: Arc<Snapshot>,
}

/// Ties one push stream to its executor's entry in the registry, until it is dropped.
///
/// An executor has one stream at a time. Once a newer stream has registered, the older attachment changes nothing more.
pub struct Attachment {
    registry: SharedRegistry,
    executor: Name,
    sender: StreamSender,
    has_work: Arc<Notify>,
    liveness_changed: Arc<Notify>,
    replaced: CancellationToken,
}

/// What an executor has yet to be told.
pub struct UnsentWork {
    /// The state that has these leases.
    pub snapshot: Arc<Snapshot>,
    pub stops: Vec<RunId>,
    pub leases: Vec<UnsentLease>,
    /// For the leases that have just been kept back, the reports that say why.
    pub waits: Vec<RunReport>,
}

/// A lease, with the first retry policy that its queue names.
pub struct UnsentLease {
    pub lease: OutgoingLease,
    pub retry_policy: Option<Name>,
}

impl Attachment {
    /// The registry does not know of the stream until [`Self::register`] is called.
    pub fn new(registry: SharedRegistry, executor: Name, sender: StreamSender) -> Self {
        Self {
            registry,
            executor,
            sender,
            has_work: Arc::default(),
            liveness_changed: Arc::default(),
            replaced: CancellationToken::new(),
        }
    }

    pub fn executor(&self) -> &str {
        &self.executor
    }

    /// Makes this the executor's stream, and compares the runs that the executor holds with those of the registry. Runs
    /// that only the executor has, or that are stopping, are queued to be stopped. Leases that it lacks are queued to
    /// be sent.
    ///
    /// Returns a report for each lost run: one that the executor had started, and no longer has. A run that started
    /// after `before_hello` is not lost, since the Hello may be old and the executor may have gone on through another
    /// replica. `runs_outlive_machine` says that a cluster keeps the executor's runs, so that no reboot loses them.
    pub fn register(
        &self,
        mut held: HashSet<RunId>,
        runs_outlive_machine: bool,
        before_hello: &Snapshot,
    ) -> Result<LostRuns, Error> {
        let mut registry = self.registry.lock();
        let snapshot = registry.snapshot.clone();
        let stopping = registry.gate.stopping_runs_of(&self.executor);
        let entry = registry.entry(&self.executor);
        let mut unsent_leases = BTreeSet::new();
        for (run, leased) in &mut entry.runs {
            leased.is_held = held.remove(run);
            if leased.is_held {
                entry.blocked_runs.remove(run);
            } else {
                unsent_leases.insert(*run);
            }
        }
        let mut lost_runs = Vec::new();
        for listed in before_hello.jobs(unsent_leases.iter().map(|run| run.job()).collect())? {
            let run = listed.id.run(listed.job.attempts());
            if listed.job.unanswered_lease().is_none() && unsent_leases.remove(&run) {
                let was_removed = runs_outlive_machine && listed.job.state == JobState::Running;
                lost_runs.push(report_lost_run(&snapshot, run, was_removed)?);
            }
        }
        entry.stream = Some(OpenStream {
            sender: self.sender.clone(),
            unsent_leases,
            unsent_stops: held.into_iter().chain(stopping).collect(),
            has_work: self.has_work.clone(),
            liveness_changed: self.liveness_changed.clone(),
            output_queries: HashMap::default(),
            last_query_number: 0,
            _end_on_drop: self.replaced.clone().drop_guard(),
        });
        self.has_work.notify_one();
        Ok(LostRuns { reports: lost_runs, decided_on: snapshot })
    }

    pub async fn send(&self, message: Message) -> Result<(), Status> {
        let sent = self.sender.send(Ok(ToAgent { message: Some(message) })).await;
        sent.map_err(|_| Status::cancelled("the executor left"))
    }

    /// Completes when there may be leases or stops to send.
    pub async fn has_work(&self) {
        self.has_work.notified().await;
    }

    /// Completes when the journal has changed the executor's liveness.
    pub async fn liveness_changed(&self) {
        self.liveness_changed.notified().await;
    }

    /// Completes when the registry has dropped this stream, for a newer one or because it was loaded afresh.
    pub async fn replaced(&self) {
        self.replaced.cancelled().await;
    }

    /// Completes when the executor has closed the stream.
    pub async fn executor_has_left(&self) {
        self.sender.closed().await;
    }

    /// Whether a stopping run keeps back any of the executor's leases.
    pub fn has_blocked_leases(&self) -> bool {
        self.registry.lock().executors.get(&self.executor).is_some_and(|entry| !entry.blocked_runs.is_empty())
    }

    /// Takes the stops and the leases that can be sent, and marks the leased runs as held by the executor. Returns
    /// `None` if the stream has been replaced.
    pub fn take_unsent_work(&self) -> Option<UnsentWork> {
        let mut registry = self.registry.lock();
        let stream = self.own_entry(&mut registry)?.stream.as_mut()?;
        let stops = mem::take(&mut stream.unsent_stops).into_iter().collect();
        let unsent = mem::take(&mut stream.unsent_leases);

        let ExecutorRegistry { snapshot, executors, gate, retry_policies, .. } = &mut *registry;
        let entry = executors.get_mut(&self.executor)?;
        let unsent_runs = unsent.iter().filter_map(|run| Some(&entry.runs.get(run)?.run));
        let blockers = gate.find_blockers(snapshot, entry, unsent_runs, |run| entry.runs[&run].is_held);
        let mut work = UnsentWork { snapshot: snapshot.clone(), stops, leases: Vec::new(), waits: Vec::new() };
        for run in unsent {
            if let Some(&blocker) = blockers.get(&run) {
                gate.block(blocker, BlockedLease { executor: self.executor.clone(), run });
                work.waits.extend(entry.mark_blocked(run, blocker));
            } else if let Some(leased) = entry.runs.get_mut(&run) {
                leased.is_held = true;
                entry.blocked_runs.remove(&run);
                let lease = entry.outgoing_lease(&entry.runs[&run].run);
                work.leases.push(UnsentLease { retry_policy: retry_policies.get(&lease.run.queue).cloned(), lease });
            }
        }
        Some(work)
    }

    /// Marks the runs that these reports end as no longer held. An executor needs no stop for a run that it ended
    /// itself.
    pub fn release_ended_runs(&self, reports: &[RunReport]) {
        let mut registry = self.registry.lock();
        let Some(entry) = self.own_entry(&mut registry) else { return };
        for run in reports.iter().filter(|report| report.is_final()).filter_map(|report| report.run) {
            if let Some(leased) = entry.runs.get_mut(&run.into()) {
                leased.is_held = false;
            }
        }
    }

    /// Passes a piece of a run's output to the call that asked for it.
    pub fn deliver_output(&self, reply: OutputReply) {
        let mut registry = self.registry.lock();
        let Some(stream) = self.own_entry(&mut registry).and_then(|entry| entry.stream.as_mut()) else { return };
        if let Some(asker) = stream.output_queries.remove(&reply.request) {
            // Whoever asked may have given up.
            let _ = asker.send(reply);
        }
    }

    /// Returns the executor's entry, unless a newer stream has taken it over.
    fn own_entry<'a>(&self, registry: &'a mut ExecutorRegistry) -> Option<&'a mut ExecutorEntry> {
        registry.executors.get_mut(&self.executor).filter(|_| !self.replaced.is_cancelled())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        if let Some(entry) = self.own_entry(&mut registry) {
            entry.stream.take_if(|stream| stream.sender.same_channel(&self.sender));
            registry.remove_if_unused(&self.executor);
        }
    }
}

/// A run that `was_removed` by somebody else while it ran fails, as it would have under the executor's eyes. Any other
/// ended with its machine or never began. That is not the job's doing, so it is given back as untried and costs no retry.
fn report_lost_run(snapshot: &Snapshot, run: RunId, was_removed: bool) -> Result<RunReport, Error> {
    let mut report = run.report(if was_removed { Kind::Failed } else { Kind::Returned });
    let detail = report.detail.get_or_insert_default();
    if was_removed {
        detail.message = "The pod left the cluster while its executor was away".into();
        detail.failure_category = INTERNAL.into();
        detail.failure_subcategory = POD_MISSING.into();
    } else {
        detail.message = "The executor came back without the run".into();
    }
    // Nothing speaks against the node, so the job may run there again.
    retries::decide(snapshot, &mut report, None)?;
    Ok(report)
}

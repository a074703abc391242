//! A model of an executor, which runs jobs on one node, together with the part of the server that speaks for it.
//!
//! It crashes and is cut off. It keeps the two rules that stop a job from running twice. It starts a run only after the
//! journal has its acknowledgement of the lease. And when it is cut off, it stops the runs that would be retried
//! elsewhere, before their leases can expire.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use muster_control::retries;
use muster_ingester::{ListedJob, Liveness, Snapshot};
use muster_model::files::nodes;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, MEMORY};
use muster_model::{Position, RunId, Time};
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Heartbeat, NodeChanges, RunReport, RunReports};
use rand::prelude::*;

use super::environment::Environment;
use super::local_journal::{SentRecord, SentRecordStatus};
use super::replica::SimulatedReplica;
use super::setup::{EXECUTOR_TIMEOUT, LEASE_TIMEOUT, Safeguard};
use crate::observations::Execution;

const HEARTBEAT_INTERVAL: i64 = EXECUTOR_TIMEOUT / 4;

/// After this many milliseconds without contact, the executor stops the runs that would be retried.
const MAX_SILENCE: i64 = (LEASE_TIMEOUT - HEARTBEAT_INTERVAL) / 2;

/// An executor with one node.
#[derive(Default)]
pub struct SimulatedExecutor {
    index: usize,
    name: String,
    /// The index of the replica that it is connected to.
    replica: usize,
    cut_off_until: Time,
    /// When it last saw that the journal counts it as live.
    last_contact: Time,
    /// The position of the state that it last compared its leases with.
    synced_at: Position,
    /// The leases that it knows of. A lease has a process only while its run is really running.
    leases: BTreeMap<RunId, Option<SimulatedProcess>>,
    /// The runs that may start once the journal has the acknowledgement of their leases.
    awaiting_ack: BTreeSet<RunId>,
    unsent_reports: Vec<RunReport>,
    reports_in_flight: Option<ReportsInFlight>,
    /// The record on its way that registers its node, or that is its heartbeat.
    heartbeat_in_flight: Option<SentRecord>,
}

struct SimulatedProcess {
    start: Time,
    end: Time,
    /// Whether the job would run again elsewhere if this lease expired.
    is_retried_on_expiry: bool,
}

struct ReportsInFlight {
    sent: SentRecord,
    reports: Vec<RunReport>,
}

impl SimulatedExecutor {
    pub fn new(index: usize) -> Self {
        Self { index, name: format!("executor-{index}"), ..Default::default() }
    }

    /// Meets the faults of one step, and does that step's work if it can.
    pub fn step(&mut self, env: &mut Environment, replicas: &[SimulatedReplica]) -> Result<()> {
        if env.now >= self.cut_off_until {
            self.draw_fault(env);
        }
        self.end_due_runs(env);
        if env.now < self.cut_off_until {
            return Ok(());
        }
        if !replicas[self.replica].is_responsive(env.now) {
            self.replica = (self.replica + 1) % replicas.len();
        }
        let replica = &replicas[self.replica];
        let Some(state) = replica.caught_up_state(env) else { return Ok(()) };
        self.heartbeat_in_flight.take_if(|sent| {
            !matches!(SimulatedReplica::status_of(replicas, *sent, env.now), SentRecordStatus::Pending)
        });
        if self.keep_in_contact(env, replica, state)? {
            self.sync_leases(env, state)?;
        }
        self.send_reports(env, replicas, state)
    }

    /// Only the first executor can be lost for good, so that the work can always finish.
    fn draw_fault(&mut self, env: &mut Environment) {
        if env.strikes("executor cut off", 0.003) {
            self.cut_off_until = env.random_time_in(500..3 * LEASE_TIMEOUT);
        } else if env.strikes("executor crash", 0.002) {
            self.stop_all(env);
            let is_lost = self.index == 0 && env.strikes("executor lost", 0.5);
            let cut_off_until = if is_lost { Time::NEVER } else { env.random_time_in(100..12_000) };
            *self = Self { cut_off_until, ..Self::new(self.index) };
        }
    }

    fn report(&mut self, run: RunId, kind: Kind) {
        self.unsent_reports.push(run.report(kind));
    }

    /// Stops the run's process if it has one, and records for the checkers when it ran.
    fn stop(&mut self, env: &mut Environment, run: RunId) {
        self.awaiting_ack.remove(&run);
        if let Some(process) = self.leases.get_mut(&run).and_then(Option::take) {
            env.observations.executions.push(Execution { run, start: process.start.0, end: env.now.0 });
        }
    }

    pub fn stop_all(&mut self, env: &mut Environment) {
        let runs: Vec<_> = self.leases.keys().copied().collect();
        for run in runs {
            self.stop(env, run);
        }
    }

    /// Ends the runs whose time is up, a tenth of them with a failure, and those that must not outlive their leases.
    fn end_due_runs(&mut self, env: &mut Environment) {
        let is_out_of_contact = env.now.0 - self.last_contact.0 >= MAX_SILENCE && !env.lacks(Safeguard::StopWhenCutOff);
        let mut ended = Vec::new();
        for (&run, process) in &self.leases {
            let Some(process) = process else { continue };
            if process.end <= env.now {
                ended.push((run, if env.random.random_bool(0.1) { Kind::Failed } else { Kind::Succeeded }));
            } else if process.is_retried_on_expiry && is_out_of_contact {
                ended.push((run, Kind::Returned));
            }
        }
        for (run, kind) in ended {
            self.stop(env, run);
            self.report(run, kind);
        }
    }

    /// Returns whether the journal has a recent heartbeat of this executor. If not, one is written.
    fn keep_in_contact(&mut self, env: &mut Environment, replica: &SimulatedReplica, state: &Snapshot) -> Result<bool> {
        let executor = self.name.clone();
        let body = match state.executor(&self.name)? {
            Some(row) if row.liveness == Liveness::Live && env.now.0 - row.last_seen.0 < HEARTBEAT_INTERVAL => {
                self.last_contact = env.now;
                return Ok(true);
            }
            _ if self.heartbeat_in_flight.is_some() => return Ok(false),
            Some(_) => Body::Heartbeat(Heartbeat { executor, ..Default::default() }),
            None => {
                let capacity = [(CPU.into(), 6 * UNIT), (MEMORY.into(), (64 << 30) * UNIT)];
                let put = vec![nodes::new_node(format!("node-{}", self.index), capacity.into())];
                Body::NodeChanges(NodeChanges { executor, put, removed: Vec::new() })
            }
        };
        self.heartbeat_in_flight = Some(replica.write(env, body));
        Ok(false)
    }

    /// Stops the runs that the state has ended, and acknowledges new leases. A lease that it does not know, but that
    /// was acknowledged already, is from before a crash, and is returned.
    fn sync_leases(&mut self, env: &mut Environment, state: &Snapshot) -> Result<()> {
        if self.synced_at == state.progress.position {
            return Ok(());
        }
        self.synced_at = state.progress.position;
        let own_runs = state.live_runs()?.into_iter().filter(|run| *run.place.executor == self.name);
        let live: Vec<_> = own_runs.map(|run| run.id).collect();
        let ended: Vec<_> = self.leases.keys().copied().filter(|run| !live.contains(run)).collect();
        for run in ended {
            self.stop(env, run);
            self.leases.remove(&run);
        }
        for run in live {
            if self.leases.contains_key(&run) {
                continue;
            }
            self.leases.insert(run, None);
            if state.job(run.job())?.is_some_and(|listed| listed.job.unanswered_lease().is_none()) {
                self.report(run, Kind::Returned);
                continue;
            }
            self.report(run, Kind::TakenUp);
            if env.lacks(Safeguard::LeaseAck) {
                self.start(env, state, run)?;
            } else {
                self.awaiting_ack.insert(run);
            }
        }
        Ok(())
    }

    /// Starts the run's process, unless the state no longer has its lease.
    fn start(&mut self, env: &mut Environment, state: &Snapshot, run: RunId) -> Result<()> {
        let is_live = |listed: &ListedJob| listed.job.attempts() == run.attempt() && listed.job.state.has_live_run();
        let Some(listed) = state.job(run.job())?.filter(is_live) else { return Ok(()) };
        let longest = *[300, 3000, 3000, 25_000].choose(&mut env.random).expect("there are choices");
        let is_retried_on_expiry = listed.job.gang.is_none() && retries::is_retried_on_expiry(state, &listed.queue)?;
        let process = SimulatedProcess { start: env.now, end: env.random_time_in(0..longest), is_retried_on_expiry };
        self.leases.insert(run, Some(process));
        self.report(run, Kind::Pending);
        self.report(run, Kind::Running);
        Ok(())
    }

    /// Sends one batch of reports at a time. A batch is sent until it is accepted, so its earlier copies may land late.
    fn send_reports(&mut self, env: &mut Environment, replicas: &[SimulatedReplica], state: &Snapshot) -> Result<()> {
        let reports = match self.reports_in_flight.take() {
            None => std::mem::take(&mut self.unsent_reports),
            Some(in_flight) => match SimulatedReplica::status_of(replicas, in_flight.sent, env.now) {
                SentRecordStatus::Pending => {
                    self.reports_in_flight = Some(in_flight);
                    return Ok(());
                }
                SentRecordStatus::TimedOut | SentRecordStatus::Folded(Err(_)) => {
                    env.count("repeated reports");
                    in_flight.reports
                }
                SentRecordStatus::Folded(Ok(_)) => {
                    for run in in_flight.reports.iter().filter_map(|report| report.run).map(RunId::from) {
                        if self.awaiting_ack.remove(&run) {
                            self.start(env, state, run)?;
                        }
                    }
                    std::mem::take(&mut self.unsent_reports)
                }
            },
        };
        if reports.is_empty() {
            return Ok(());
        }
        // The server decides on retries anew for each copy.
        let mut decided = reports.clone();
        let nodes = state.nodes()?;
        for report in &mut decided {
            retries::decide(state, report, Some(&|test| nodes.iter().any(|state| test(&state.node))))?;
        }
        let body = Body::RunReports(RunReports { executor: self.name.clone(), reports: decided });
        self.reports_in_flight = Some(ReportsInFlight { sent: replicas[self.replica].write(env, body), reports });
        Ok(())
    }
}

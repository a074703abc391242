//! Plays a recording of a real journal again, under another configuration or on another fleet.
//!
//! What users did happens at its recorded time. Muster decides anew, and each job runs for as long as it did then.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashSet;
use muster_control::deadlines;
use muster_model::admission::PodRules;
use muster_model::change::Change;
use muster_model::job::{JobState, RunEnd};
use muster_model::{Invalid, JobId, RecordId, RunId, Time, admission, array, config, gang};
use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Config, RunReports, Submit, SubmittedJob, Tick};
use muster_replay::Error;

use crate::cell::SimulatedCell;
use crate::meter::{MeteredRun, MeteredRunEnd, SimulationMeter};
use crate::policy::SimulatedPolicy;
use crate::recording::{RecordedInputKind, Recording};
use crate::results::SimulationResult;
use crate::scenario::{Scenario, SimulatedNodes};

/// Simulated executors send no heartbeats, so their timeouts are put beyond this, and later deadlines are ignored.
const FARTHEST_DEADLINE_SECONDS: u32 = u32::MAX / 2;

/// Plays the recording, and returns the result with notes for the user.
///
/// A `config` or `fleet` that is not given stays as it was recorded, with its changes over time. The run ends after
/// `length` milliseconds at the latest. `show_progress` gets how many inputs have been played, and of how many.
pub fn what_if(
    recording: &Recording,
    config: Option<&Config>,
    fleet: Option<&SimulatedNodes>,
    length: Option<i64>,
    mut show_progress: impl FnMut(u64, u64),
) -> Result<(SimulationResult, Vec<String>), Error> {
    let mut player = RecordingPlayer::new(recording, config, fleet)?;
    let start = recording.start().unwrap_or_default();
    let end = length.map_or(Time::NEVER, |length| Time(start.0.saturating_add(length)));
    let inputs = recording.inputs.iter().filter(|input| match input.kind {
        RecordedInputKind::Config(_) => config.is_none(),
        RecordedInputKind::Nodes(_) => fleet.is_none(),
        _ => true,
    });
    let mut inputs = inputs.peekable();
    let mut played = 0;
    while let Some(now) = player.next_time()?.into_iter().chain(inputs.peek().map(|input| input.time)).min() {
        if now > end {
            player.advance_meter_to(end);
            break;
        }
        player.cell.now = now;
        player.end_due_runs();
        while let Some(input) = inputs.next_if(|input| input.time <= now) {
            player.play(input.kind.clone())?;
            played += 1;
        }
        player.cell.settle_deadlines()?;
        player.cell.settle_rounds()?;
        player.follow_changes()?;
        show_progress(played, recording.inputs.len() as u64);
    }
    Ok(player.finish())
}

/// A recording that is being played. For the meter, each job is a unit whose number is its index in the recording.
struct RecordingPlayer<'a> {
    recording: &'a Recording,
    /// The configuration that replaces the recorded one, if any does.
    new_config: Option<&'a Config>,
    cell: SimulatedCell,
    meter: SimulationMeter,
    /// When each run will end, earliest first. A run that is stopped before that stays in here.
    planned_ends: BinaryHeap<Reverse<(Time, RunId)>>,
    live_runs: HashSet<RunId>,
    /// How many jobs the new configuration does not admit, and why the first of them was refused.
    jobs_refused: u64,
    first_refusal: Option<Invalid>,
}

impl<'a> RecordingPlayer<'a> {
    fn new(
        recording: &'a Recording,
        new_config: Option<&'a Config>,
        new_fleet: Option<&SimulatedNodes>,
    ) -> Result<Self, Error> {
        let config = without_executor_timeouts(new_config.cloned().unwrap_or_else(config::defaults));
        let no_nodes = SimulatedNodes::default();
        let fleet = new_fleet.unwrap_or(&no_nodes);
        let cell = SimulatedCell::new(&Scenario { config, ..Default::default() }, fleet, SimulatedPolicy::Muster)?;
        let mut meter = SimulationMeter::new(&recording.queues);
        for (_, node) in &fleet.nodes {
            meter.change_capacity(&node.capacity, 1);
        }
        for job in &recording.jobs {
            meter.add_unit(job.queue, 1, job.submitted, job.run_time.unwrap_or(0));
        }
        Ok(Self {
            recording,
            new_config,
            cell,
            meter,
            planned_ends: BinaryHeap::new(),
            live_runs: HashSet::default(),
            jobs_refused: 0,
            first_refusal: None,
        })
    }

    /// The next time at which a run ends, a round is wanted or a deadline passes.
    fn next_time(&mut self) -> Result<Option<Time>, Error> {
        while self.planned_ends.peek().is_some_and(|Reverse((_, run))| !self.live_runs.contains(run)) {
            self.planned_ends.pop();
        }
        let next_end = self.planned_ends.peek().map(|Reverse((time, _))| *time);
        let horizon = self.cell.now.plus_seconds(FARTHEST_DEADLINE_SECONDS);
        let next_deadline = deadlines::next(self.cell.state())?.filter(|&deadline| deadline < horizon);
        Ok([next_end, self.cell.wake_at(), next_deadline].into_iter().flatten().min())
    }

    /// Measuring begins with the first submission. Only what bears on jobs moves the meter on, so that it ends with the
    /// last of them.
    fn advance_meter_to(&mut self, time: Time) {
        if self.recording.start().is_none_or(|start| time >= start) {
            self.meter.advance_to(time);
        }
    }

    /// Reports the runs whose time is up. If there are none, a `Tick` moves the state's time on.
    fn end_due_runs(&mut self) {
        let mut reports = Vec::new();
        while let Some(&Reverse((time, run))) = self.planned_ends.peek()
            && time <= self.cell.now
        {
            self.planned_ends.pop();
            reports.push(run.report(Kind::Succeeded));
        }
        if reports.is_empty() {
            self.cell.append(Body::Tick(Tick::default()));
        } else {
            self.cell.append(Body::RunReports(RunReports { executor: String::new(), reports }));
        }
    }

    fn play(&mut self, input: RecordedInputKind) -> Result<(), Error> {
        match input {
            RecordedInputKind::Config(config) => self.cell.configure(without_executor_timeouts(*config))?,
            RecordedInputKind::Submit(id, submit) => self.submit(id, *submit),
            RecordedInputKind::Nodes(changes) => {
                if self.has_jobs_left() {
                    self.advance_meter_to(self.cell.now);
                }
                self.meter.change_nodes(&changes);
                self.cell.append(Body::NodeChanges(changes));
            }
            RecordedInputKind::Other(body) => {
                self.cell.append(*body);
            }
        }
        self.cell.fold_if_many()?;
        self.follow_changes()
    }

    fn submit(&mut self, id: RecordId, submit: Submit) {
        let job_count = array::job_count(&submit);
        let admitted = match self.new_config {
            Some(config) => admit_again(submit, config),
            None => Ok(submit),
        };
        match admitted {
            Ok(submit) => self.cell.append_with_id(id, Body::Submit(submit)),
            Err(reason) => {
                self.jobs_refused += u64::from(job_count);
                self.first_refusal.get_or_insert(reason);
            }
        }
    }

    /// Whether any job is unfinished, or still to be submitted.
    fn has_jobs_left(&self) -> bool {
        let counts = &self.cell.state().progress.jobs;
        self.recording.jobs.last().is_some_and(|job| job.submitted >= self.cell.now)
            || JobState::ALL.into_iter().any(|state| !state.is_finished() && counts.in_state(state) > 0)
    }

    /// Measures what the cell has done, and plans the ends of the runs that it has started.
    fn follow_changes(&mut self) -> Result<(), Error> {
        let changes = self.cell.take_changes();
        let ended = changes.iter().filter_map(|change| match change {
            Change::RunEnded(run) => Some(run.id.job()),
            _ => None,
        });
        let ended_jobs = self.cell.state().jobs(ended.collect())?;
        for change in &changes {
            match change {
                Change::RunStarted(run) => {
                    let Some(unit) = self.begin_measuring(run.id.job()) else { continue };
                    let end = self.meter.start_run(MeteredRun::new(unit, run), || 0);
                    self.live_runs.insert(run.id);
                    if self.recording.jobs[unit].run_time.is_some() {
                        self.planned_ends.push(Reverse((end, run.id)));
                    }
                }
                Change::RunEnded(run) => {
                    let Some(unit) = self.begin_measuring(run.id.job()) else { continue };
                    let listed = &ended_jobs[ended_jobs.partition_point(|listed| listed.id < run.id.job())];
                    let end = match listed.job.run(run.id.attempt()).and_then(|run| run.ended) {
                        Some((_, RunEnd::Succeeded)) => MeteredRunEnd::Completed,
                        Some((_, RunEnd::Preempted)) => MeteredRunEnd::Preempted,
                        _ => MeteredRunEnd::Stopped,
                    };
                    self.live_runs.remove(&run.id);
                    self.meter.end_run(MeteredRun::new(unit, run), end);
                }
                Change::Dequeued { entry, .. } | Change::MemberDequeued { entry, .. } => {
                    self.count_waiting(entry.job, -1)
                }
                Change::Queued { first, count, .. } => {
                    for offset in 0..*count {
                        self.count_waiting(first.plus(offset).job, 1);
                    }
                }
                Change::MemberQueued { entry, .. } => self.count_waiting(entry.job, 1),
                _ => {}
            }
        }
        Ok(())
    }

    /// Moves the meter to the present for something that has happened to this job, and returns the job's unit. A job
    /// that stands in for a duplicate has none, and is not measured.
    fn begin_measuring(&mut self, job: JobId) -> Option<usize> {
        let unit = self.recording.index_of(job)?;
        self.advance_meter_to(self.cell.now);
        Some(unit)
    }

    fn count_waiting(&mut self, job: JobId, count: i64) {
        if let Some(unit) = self.begin_measuring(job) {
            self.meter.count_waiting(unit, count);
        }
    }

    fn finish(self) -> (SimulationResult, Vec<String>) {
        let refused = self.jobs_refused;
        let rejected = self.cell.state().progress.jobs.in_state(JobState::Rejected) + refused;
        let mut notes = Vec::new();
        if let Some(reason) = self.first_refusal {
            notes.push(format!(
                "jobs that count as rejected because this configuration refuses their requests: {refused} ({reason})"
            ));
        }
        (self.meter.finish("what-if", self.recording.jobs.len() as u64, rejected), notes)
    }
}

fn without_executor_timeouts(config: Config) -> Config {
    Config { executor_timeout_seconds: Some(u32::MAX), lease_timeout_seconds: Some(u32::MAX), ..config }
}

/// Validates a recorded submission under another configuration. The pods keep the defaults that they got at the time.
/// Their classes' priorities and the rest come from `config`.
fn admit_again(submit: Submit, config: &Config) -> Result<Submit, Invalid> {
    let as_requested = |job: &SubmittedJob| {
        let mut spec = submit.specs[job.spec as usize].clone();
        // The recording takes a duplicate out of its gang, which its annotation must not undo.
        if job.gang == 0 {
            spec.annotations.remove(gang::ID);
        }
        JobSubmitRequestItem {
            priority: job.priority as f64,
            namespace: spec.namespace,
            labels: spec.labels,
            pod_spec: spec.pod,
            annotations: spec.annotations,
            queue_ttl_seconds: spec.queue_ttl_seconds,
            ..Default::default()
        }
    };
    let job_request_items = submit.jobs.iter().map(as_requested).collect();
    let is_of_a_workload = submit.specs.iter().any(|spec| spec.membership.is_some());
    let rules = if is_of_a_workload { PodRules::Kubernetes } else { PodRules::Armada };
    let request = JobSubmitRequest { queue: submit.queue, job_set_id: submit.job_set, job_request_items };
    admission::admit_with_rules(rules, request, config, |index, error| Err(error.within(format_args!("job {index}"))))
}

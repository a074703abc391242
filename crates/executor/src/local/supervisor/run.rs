//! One run inside its supervisor: the order in which its containers start and stop, and all that may stop it.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};

use super::Supervisor;
use super::input::JobInput;
use super::link::{ExecutorLink, LinkEvent};
use super::output::JobOutput;
use super::process_tree::ProcessTree;
use super::processes::{descendants, program_name};
use super::protocol::{
    ContainerExit, ContainerRole, FromSupervisor, ProcessSpec, RunOutcome, RunPlan, SupervisorSetup, ToSupervisor,
};
use crate::local::cgroups::Cgroup;
use crate::local::contact;
use crate::local::run_log::RunLogFile;

/// How often the things are checked that give no notice: memory, and whether anybody still wants the run.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long the processes that a command leaves behind get to finish, such as the `gzip` of `tee >(gzip)`.
const LEFTOVER_TIME: Duration = Duration::from_secs(5);

/// Runs the init containers in turn, and then the main containers together. Sidecars live until those have ended.
/// A main container that fails ends the others too. No process of the run is left afterwards.
pub(super) async fn carry_out(supervisor: &mut Supervisor, plan: &RunPlan) -> io::Result<RunOutcome> {
    let Supervisor { link, setup, log, pipes, child_ended } = supervisor;
    let output = match JobOutput::open(pipes, setup, plan) {
        Ok(output) => output,
        Err(cause) => {
            let name = plan.first_main().map_or("", |process| &process.name);
            return Ok(RunOutcome::with_exit(ContainerExit::not_started(name, cause)));
        }
    };
    let start = Instant::now();
    let mut run = SupervisedRun {
        plan,
        setup,
        link,
        tree: ProcessTree::new(plan.spares_leftovers),
        unstarted: &plan.processes,
        input: JobInput::open(plan.has_input)?,
        output,
        outcome: RunOutcome::default(),
        stops_with_executor: setup.stops_with_executor,
        is_stopping: false,
        has_only_leftovers: false,
        alarm: plan.deadline.and_then(|deadline| start.checked_add(deadline)),
        warning_time: plan.warning.as_ref().and_then(|warning| start.checked_add(warning.after)),
    };
    let mut checks = interval_at(start + CHECK_INTERVAL, CHECK_INTERVAL);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while run.advance().await {
        tokio::select! {
            // A machine that shuts down signals the job too, and that must not pass for the job's failure.
            biased;
            event = run.link.next() => run.handle(event).await,
            _ = child_ended.recv() => {}
            () = reach(run.alarm) => run.sound_alarm(),
            () = reach(run.warning_time) => run.warn(),
            _ = checks.tick() => run.check(log),
            () = run.input.write_pending() => run.report_input().await,
            // A job that prints without pause must not keep signals and timers from being noticed.
            () = run.output.copy_next() => consume_budget().await,
        }
    }
    Ok(run.finish())
}

async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

struct SupervisedRun<'a> {
    plan: &'a RunPlan,
    setup: &'a SupervisorSetup,
    link: &'a mut ExecutorLink,
    tree: ProcessTree<'a>,
    unstarted: &'a [ProcessSpec],
    input: JobInput,
    output: JobOutput<'a>,
    /// What is known of the outcome so far.
    outcome: RunOutcome,
    stops_with_executor: bool,
    is_stopping: bool,
    /// The containers have ended by themselves, and the run is stopping as the processes that they left finish.
    has_only_leftovers: bool,
    /// At first this is the run's deadline. Once the run is stopping, it is when what is left of it is killed.
    alarm: Option<Instant>,
    warning_time: Option<Instant>,
}

impl SupervisedRun<'_> {
    /// Starts and stops what the containers' exits call for. Returns whether the run goes on.
    async fn advance(&mut self) -> bool {
        let tree = &mut self.tree;
        tree.reap();
        while !self.unstarted.is_empty() && !tree.is_running(ContainerRole::Init) && !tree.has_failure() {
            let is_main = self.unstarted[0].role == ContainerRole::Main;
            let (starting, later) = self.unstarted.split_at(if is_main { self.unstarted.len() } else { 1 });
            self.unstarted = later;
            for process in starting {
                let stdin = if is_main { self.input.take_reading_end() } else { None };
                tree.start(process, stdin, self.output.writing_ends());
            }
            if tree.is_running(ContainerRole::Main) {
                self.outcome.has_run = true;
                self.link.send(&FromSupervisor::Running).await;
            }
        }
        if tree.is_empty() {
            return self.waits_for_leftovers();
        }
        let has_only_sidecars = !tree.is_running(ContainerRole::Init) && !tree.is_running(ContainerRole::Main);
        let has_lost_a_container = tree.has_failure() || (self.plan.must_keep_running && tree.has_main_exited());
        if (has_only_sidecars || has_lost_a_container) && !self.is_stopping {
            tree.ignore_later_exits();
            self.stop();
        }
        if self.output.has_failed() {
            self.stop();
        }
        true
    }

    /// The containers have decided the outcome, so whatever ends this wait does not change it.
    fn waits_for_leftovers(&mut self) -> bool {
        if self.plan.spares_leftovers && !self.is_stopping {
            self.is_stopping = true;
            self.has_only_leftovers = true;
            self.alarm = self.alarm.into_iter().chain([Instant::now() + LEFTOVER_TIME]).min();
            self.warning_time = None;
        }
        self.has_only_leftovers
            && self.alarm.is_some()
            && self.tree.has_leftovers()
            && !self.output.has_failed()
            && !self.setup.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory)
    }

    async fn handle(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Request(ToSupervisor::Stop) => self.interrupt("The executor was stopped with its jobs"),
            LinkEvent::Request(ToSupervisor::Adopt { stops_with_executor }) => {
                self.stops_with_executor = stops_with_executor;
                if self.outcome.has_run {
                    self.link.send(&FromSupervisor::Running).await;
                }
            }
            LinkEvent::Request(ToSupervisor::Input(piece)) => {
                self.input.accept(&piece);
                self.report_input().await;
            }
            LinkEvent::Request(ToSupervisor::OutputRead { offset }) => self.output.record_reader(offset),
            LinkEvent::Request(ToSupervisor::SetUp(_) | ToSupervisor::Run(_)) => {}
            LinkEvent::ExecutorLeft if self.stops_with_executor => {
                self.interrupt("The executor ended, and took its jobs with it");
                self.tree.kill();
            }
            LinkEvent::ExecutorLeft => {}
            LinkEvent::Terminated => self.interrupt("The run's supervisor got SIGTERM, as when a machine shuts down"),
        }
    }

    async fn report_input(&mut self) {
        self.link.send(&FromSupervisor::Input(self.input.progress())).await;
    }

    fn sound_alarm(&mut self) {
        if self.is_stopping {
            self.tree.kill();
            self.alarm = None;
        } else {
            self.outcome.has_missed_deadline = true;
            self.stop();
        }
    }

    fn warn(&mut self) {
        self.warning_time = None;
        if let Some(signal) = self.plan.warning.as_ref().and_then(|warning| Signal::from_named_raw(warning.signal)) {
            self.tree.warn(signal);
        }
    }

    fn check(&mut self, log: &RunLogFile) {
        let cgroup = self.setup.cgroup.as_ref();
        self.tree.usage.sample(cgroup);
        self.output.check_reader();
        // As on Kubernetes, a job does not go on without a process that was killed for its memory.
        if cgroup.is_some_and(Cgroup::has_run_out_of_memory) {
            self.tree.kill();
        }
        let max_silence = self.plan.max_silence;
        if !max_silence.is_zero() && contact::silence(&self.setup.contact_file).is_some_and(|time| time > max_silence) {
            self.interrupt("The executor stopped the run, because it was cut off from the server for too long");
        }
        if !self.link.is_connected() && log.is_deleted() {
            self.interrupt("The executor's data directory was deleted");
        }
    }

    /// Stops the run for a reason that is not the job's doing, unless its outcome is decided already.
    fn interrupt(&mut self, reason: &str) {
        if self.has_only_leftovers {
            self.alarm = None;
        } else if !self.is_stopping {
            self.outcome.interruption = Some(reason.into());
            self.stop();
        }
    }

    fn stop(&mut self) {
        if !self.is_stopping {
            self.is_stopping = true;
            self.unstarted = &[];
            self.tree.signal(Signal::TERM);
            self.alarm = Instant::now().checked_add(self.plan.grace_period);
            self.warning_time = None;
        }
    }

    fn finish(self) -> RunOutcome {
        let Self { plan, setup, mut tree, output, mut outcome, has_only_leftovers, .. } = self;
        outcome.exits = tree.take_exits();
        let warning = (has_only_leftovers && tree.has_leftovers()).then(describe_leftovers);
        tree.kill_all();
        // A container's processes descend from its runtime's, and not from this one.
        if plan.processes.iter().all(|process| process.runtime_commands.is_none()) && outcome.has_run {
            outcome.usage = Some(tree.usage.total());
        }
        output.finish(warning.as_deref(), &mut outcome);
        if setup.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory) {
            outcome.blame_memory();
        }
        outcome
    }
}

fn describe_leftovers() -> String {
    let names: BTreeSet<_> = descendants().into_iter().filter_map(program_name).collect();
    let names = Vec::from_iter(names).join(", ");
    format!("muster: killed what the command left running ({names}); to let it finish, end the command with `wait`\n")
}

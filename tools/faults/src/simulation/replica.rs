//! A simulated replica, which is one server with every role. It crashes, pauses, lags, and waits for a disk that hangs.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use muster_ingester::Snapshot;
use muster_model::Time;
use muster_proto::v1::claim::Duty;
use muster_proto::v1::record::Body;
use rand::prelude::*;

use super::election::SimulatedCandidate;
use super::environment::Environment;
use super::intake::IntakeRole;
use super::local_journal::{LocalJournal, SentRecord, SentRecordStatus};
use super::roles::{PublisherRole, RoleStatus, SchedulerRole};
use super::setup::{STEP_LENGTH, Safeguard};

/// After this many milliseconds a replica knows that its disk hangs.
const DISK_TIMEOUT: i64 = 2000;

/// A replica's parts, and the faults that it is under.
pub struct SimulatedReplica {
    candidate: SimulatedCandidate,
    scheduler: SchedulerRole,
    intake: IntakeRole,
    publisher: PublisherRole,
    /// After a crash or in a pause, the replica does nothing until this time.
    down_until: Time,
    /// While its disk hangs, the replica does nothing but take part in the election.
    disk_hangs: Range<Time>,
    /// For how many milliseconds it has led with a hanging disk although another replica could have.
    led_while_hanging: i64,
    /// This field is dropped last, since the roles hold snapshots of its store.
    journal: LocalJournal,
}

impl SimulatedReplica {
    pub fn new(index: usize) -> Result<Self> {
        Ok(Self {
            candidate: SimulatedCandidate::new(),
            scheduler: SchedulerRole::default(),
            intake: IntakeRole::default(),
            publisher: PublisherRole::default(),
            down_until: Time(0),
            disk_hangs: Time(0)..Time(0),
            led_while_hanging: 0,
            journal: LocalJournal::new(index)?,
        })
    }

    pub fn state(&self) -> &Arc<Snapshot> {
        self.journal.state()
    }

    /// Whether the replica answers clients and executors.
    pub fn is_responsive(&self, now: Time) -> bool {
        now >= self.down_until.max(self.disk_hangs.end)
    }

    /// The replica's state, if the replica is working and can tell that it has folded the whole journal.
    pub fn caught_up_state(&self, env: &Environment) -> Option<&Arc<Snapshot>> {
        let is_at_end = self.state().progress.position == env.kafka.journal.len() as u64;
        (is_at_end && self.is_responsive(env.now) && !self.journal.is_down && env.is_log_up()).then(|| self.state())
    }

    /// Writes a record for a client or an executor.
    pub fn write(&self, env: &mut Environment, body: Body) -> SentRecord {
        let id = env.new_record_id();
        self.journal.write_as(env, id, "client".into(), body)
    }

    /// Asks the replica that wrote the record what became of it.
    pub fn status_of(replicas: &[Self], sent: SentRecord, now: Time) -> SentRecordStatus {
        replicas[sent.replica].journal.status_of(sent, now)
    }

    /// Meets the faults of one step, and does that step's work if it can.
    pub fn step(&mut self, env: &mut Environment, is_any_responsive: bool) -> Result<()> {
        if self.is_responsive(env.now) {
            self.draw_fault(env)?;
        }
        let was_down = self.journal.is_down;
        self.journal.is_down = env.now < self.down_until;
        if self.journal.is_down {
            return Ok(());
        }
        if self.disk_hangs.contains(&env.now) {
            self.step_with_hanging_disk(env, is_any_responsive);
            return Ok(());
        }

        // A replica that wakes acts first on what it knew before.
        if !was_down && env.is_log_up() && !env.strikes("lag", 0.1) {
            self.journal.catch_up(env, |folded| self.scheduler.follow(folded))?;
        }
        if env.random.random_bool(0.005) {
            self.journal.take_checkpoint()?;
        }
        for duty in self.candidate.collect_won_duties(&self.journal, env.now) {
            match duty {
                Duty::Scheduler => self.scheduler.begin_term(),
                Duty::Intake => self.intake.begin_term(),
                Duty::Publisher => self.publisher.begin_term(),
            }
        }
        self.candidate.step(env, &self.journal);

        let status = self.role_status(Duty::Scheduler, env);
        self.scheduler.step(env, &self.journal, status)?;
        let status = self.role_status(Duty::Intake, env);
        self.intake.step(env, &self.journal, status)?;
        let status = self.role_status(Duty::Publisher, env);
        self.publisher.step(env, &self.journal, status)
    }

    fn role_status(&self, duty: Duty, env: &Environment) -> RoleStatus {
        if !self.candidate.leads(duty, self.state()) {
            RoleStatus::StandingBy
        } else if self.caught_up_state(env).is_some() {
            RoleStatus::LeadingCaughtUp
        } else {
            RoleStatus::LeadingBehind
        }
    }

    fn draw_fault(&mut self, env: &mut Environment) -> Result<()> {
        if env.strikes("crash", 0.002) {
            self.down_until = env.random_time_in(100..5000);
            self.scheduler = SchedulerRole::default();
            self.intake = IntakeRole::default();
            self.publisher = PublisherRole::default();
            self.candidate.restart(env.now);
            self.journal.reopen(env)?;
        } else if env.strikes("pause", 0.004) {
            self.down_until = env.random_time_in(100..6000);
        } else if env.strikes("hung disk", 0.0005) {
            self.disk_hangs = env.now..env.random_time_in(1000..30_000);
            self.led_while_hanging = 0;
        }
        Ok(())
    }

    fn step_with_hanging_disk(&mut self, env: &mut Environment, is_any_responsive: bool) {
        let seems_healthy = env.now.0 - self.disk_hangs.start.0 < DISK_TIMEOUT || env.lacks(Safeguard::Progress);
        self.candidate.answer_leader_probes(env, self.journal.state(), seems_healthy);
        if is_any_responsive && env.is_log_up() && self.candidate.epoch(Duty::Scheduler) == env.kafka.scheduler_epoch {
            self.led_while_hanging += STEP_LENGTH;
            env.observations.record_delay("a replica whose disk hung went on leading", self.led_while_hanging);
        }
    }
}

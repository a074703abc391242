//! Reports the health of the cell (one installation: a journal and all its replicas), as this replica sees it.
//!
//! For each role, the report says which replicas hold it and how far behind it is. That comes from the state, from the
//! announcements that replicas send each other in the election, and from Kafka's topics.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use muster_api::HealthSource;
use muster_control::{deadlines, retention};
use muster_index::LiveIndex;
use muster_ingester::{Error, Journal, Progress, Snapshot};
use muster_model::{Position, Time};
use muster_proto::v1::claim::Duty;
use muster_proto::v1::{Announcement, CellHealth, LeaderProbe, RoleHealth};
use muster_streams::intake::IntakeLag;
use parking_lot::Mutex;

use super::observations::{HolderProgress, RoleObservations, SILENCE_TIMEOUT};
use super::watchdog::Watchdog;
use crate::ReplicaRole;
use crate::archiving::Archiving;

/// Gathers what is known of every role, and makes this replica's own announcements.
pub struct HealthMonitor {
    /// This checks the replica's own progress.
    pub watchdog: Arc<Watchdog>,
    journal: Journal,
    index: LiveIndex,
    address: String,
    roles: Vec<ReplicaRole>,
    is_on_kafka: bool,
    started_at: Instant,
    /// By duty, the last record that this replica has dealt with while it led.
    reached_positions: [AtomicU64; Duty::ALL.len()],
    observations: Mutex<RoleObservations>,
    archiving: OnceLock<Arc<Archiving>>,
}

impl HealthMonitor {
    pub fn new(
        journal: Journal,
        index: LiveIndex,
        address: String,
        roles: Vec<ReplicaRole>,
        is_on_kafka: bool,
    ) -> Self {
        Self {
            watchdog: Arc::new(Watchdog::new(journal.clone())),
            journal,
            index,
            address,
            roles,
            is_on_kafka,
            started_at: Instant::now(),
            reached_positions: Default::default(),
            observations: Mutex::default(),
            archiving: OnceLock::new(),
        }
    }

    /// Adds the archive to the cell's health.
    pub fn report_on(&self, archiving: Arc<Archiving>) {
        self.archiving.get_or_init(|| archiving);
    }

    /// Returns where the duty's work stores the last record that it has dealt with.
    pub fn reached_position(&self, duty: Duty) -> &AtomicU64 {
        &self.reached_positions[duty as usize]
    }

    /// Returns what this replica tells the others: each role in which it makes progress, and how far that has come.
    /// `working_epochs` names the duties that it leads and is fit for, each by the position of its claim.
    pub fn announcement(&self, progress: &Progress, working_epochs: &[Position]) -> Announcement {
        let mut announcement = Announcement { address: self.address.clone(), ..Default::default() };
        for role in &self.roles {
            let reached = match role.duty() {
                None if self.watchdog.unready_reason().is_none() => progress.position,
                Some(duty) if working_epochs.contains(&progress.leadership(duty).epoch) => {
                    self.reached_position(duty).load(Ordering::Relaxed)
                }
                _ => continue,
            };
            announcement.reached.insert(role.name().to_owned(), reached);
        }
        announcement
    }

    /// Takes in a message from the election's topic.
    pub fn observe_leader_probe(&self, call: &LeaderProbe) {
        let state = self.journal.snapshot();
        let mut observations = self.observations.lock();
        observations.add_leaders_answers(&call.present, &state.progress);
        if let Some(announcement) = &call.announcement {
            observations.add_announcement(announcement, state.progress.position);
        }
    }

    pub fn set_intake_lag(&self, lag: IntakeLag) {
        self.observations.lock().intake_lag = lag;
    }

    /// Returns the last position that the publisher is known to have reached.
    pub fn published_through(&self) -> Position {
        self.observations.lock().published_through
    }

    pub fn set_published_through(&self, position: Position) {
        self.observations.lock().published_through = position;
    }

    /// Returns the epochs that the journal attributes to this replica's address, for the duties that it is fit for.
    fn own_working_epochs(&self, progress: &Progress) -> Vec<Position> {
        let mut epochs = Vec::new();
        for duty in Duty::ALL {
            let leader = progress.leadership(duty);
            if self.watchdog.is_fit_for(duty) && *leader.address == self.address {
                epochs.push(leader.epoch);
            }
        }
        epochs
    }

    /// Returns the addresses of the replicas that hold the role.
    fn holders(&self, role: ReplicaRole, progress: &Progress, observed: &RoleObservations) -> Vec<String> {
        let Some(duty) = role.duty().filter(|_| self.is_on_kafka) else {
            return observed.holders_of(role).map(|(address, _)| address.clone()).collect();
        };
        // The journal names a duty's leader, which counts until it has failed to answer in the election.
        let leader = progress.leadership(duty);
        let has_fallen_silent = observed
            .leader(duty)
            .is_some_and(|sighting| sighting.epoch == leader.epoch && sighting.seen_at.elapsed() >= SILENCE_TIMEOUT);
        if leader.epoch == 0 || has_fallen_silent { Vec::new() } else { vec![leader.address.to_string()] }
    }

    fn role_health(
        &self,
        role: ReplicaRole,
        state: &Snapshot,
        observed: &RoleObservations,
    ) -> Result<RoleHealth, Error> {
        let progress = &state.progress;
        let now = self.journal.now();
        let seconds_since = |time: Time| (now.0 - time.0).max(0) as f64 / 1000.0;
        let slowest = observed.holders_of(role).map(|(_, holder)| holder).max_by_key(|holder| holder.records_behind);
        let mut health = RoleHealth {
            role: role.name().into(),
            replicas: self.holders(role, progress, observed),
            behind_records: slowest.map_or(0, |holder| holder.records_behind),
            behind_seconds: slowest.map_or(0.0, HolderProgress::seconds_stalled),
        };
        match role {
            ReplicaRole::Api | ReplicaRole::ExecutorApi => {}
            ReplicaRole::Scheduler => {
                if health.replicas.is_empty() {
                    let scheduled_through = observed.scheduled_through.max(progress.epoch);
                    let last_seen_at = observed.leader(Duty::Scheduler).map_or(self.started_at, |seen| seen.seen_at);
                    health.behind_records = progress.position.saturating_sub(scheduled_through);
                    health.behind_seconds = last_seen_at.elapsed().as_secs_f64();
                }
                // A deadline that has passed shows a delay too, unless a recovery holds scheduling on purpose.
                if let Some(deadline) = deadlines::next(state)?
                    && progress.recovery.is_none()
                {
                    health.behind_seconds = health.behind_seconds.max(seconds_since(deadline));
                }
            }
            ReplicaRole::Intake => {
                health.behind_records = observed.intake_lag.messages;
                health.behind_seconds = observed.intake_lag.oldest.map_or(0.0, seconds_since);
            }
            ReplicaRole::Publisher => {
                let first_waiting = state.first_to_publish(observed.published_through.max(progress.published))?;
                health.behind_records = first_waiting.map_or(0, |(position, _)| progress.position + 1 - position);
                health.behind_seconds = first_waiting.map_or(0.0, |(_, time)| seconds_since(time));
            }
        }
        Ok(health)
    }
}

impl HealthSource for HealthMonitor {
    fn unready_reason(&self) -> Option<&'static str> {
        self.watchdog.unready_reason()
    }

    fn cell_health(&self, state: &Snapshot) -> Result<CellHealth, Error> {
        let progress = &state.progress;
        let working_epochs = self.own_working_epochs(progress);
        // The state is read without the lock, so that a disk which hangs does not hold up the election.
        let mut observed = self.observations.lock().clone();
        observed.add_announcement(&self.announcement(progress, &working_epochs), progress.position);

        let now = self.journal.now();
        let (pruning_due_at, pruning_waits_for) =
            retention::overdue(state, now, self.is_on_kafka)?.unwrap_or((now, ""));
        let mut roles = Vec::new();
        for role in ReplicaRole::ALL {
            if self.is_on_kafka || !role.needs_kafka() {
                roles.push(self.role_health(role, state, &observed)?);
            }
        }
        Ok(CellHealth {
            roles,
            pruning_waits_for: pruning_waits_for.into(),
            pruning_overdue_seconds: (now.0 - pruning_due_at.0) as f64 / 1000.0,
            recovering: progress.recovery.is_some(),
            log_clock_ahead_seconds: progress.log_ahead as f64 / 1000.0,
            replica_trouble: self.watchdog.unready_reason().unwrap_or_default().into(),
            index_trouble: self.index.trouble().unwrap_or_default(),
            archive: self.archiving.get().map(|archiving| archiving.health(progress.position)),
        })
    }
}

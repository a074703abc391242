//! Heartbeats: the records that tell the whole cell that an executor is still in touch, and with which replica.
//!
//! An executor is in touch far more often than a heartbeat is written, so that contact costs the journal little.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_control::{LEASE_ACK_SECONDS, retries};
use muster_ingester::{Error, Liveness, Snapshot};
use muster_proto::v1::record::Body;
use muster_proto::v1::{Heartbeat, Id};

use crate::registry::SharedRegistry;
use crate::writer::ExecutorWriter;

/// How often a heartbeat is due: four times within the configured executor timeout.
pub fn heartbeat_interval(snapshot: &Snapshot) -> Duration {
    let timeout_seconds = snapshot.config.as_ref().map_or(0, |config| config.executor_timeout_seconds());
    Duration::from_secs(timeout_seconds.max(1).into()) / 4
}

/// Writes heartbeats for the executors that call this replica.
#[derive(Clone)]
pub struct Heartbeats {
    registry: SharedRegistry,
    writer: ExecutorWriter,
    replica_address: Arc<str>,
}

impl Heartbeats {
    pub fn new(registry: SharedRegistry, writer: ExecutorWriter, replica_address: Arc<str>) -> Self {
        Self { registry, writer, replica_address }
    }

    /// The address that the heartbeats name.
    pub fn replica_address(&self) -> &str {
        &self.replica_address
    }

    /// Writes a heartbeat unless the state has a recent one. Returns the time until the next is due.
    pub async fn write_if_due(&self, executor: &str) -> Result<Duration, Error> {
        let journal = self.registry.journal();
        let snapshot = journal.snapshot();
        let interval = heartbeat_interval(&snapshot);
        let row = snapshot.executor(executor)?.unwrap_or_default();
        let age = Duration::from_millis((journal.now().0 - row.last_seen.0).max(0) as u64);
        let last_written = self.registry.lock().executors.get(executor).and_then(|entry| entry.last_heartbeat);
        let has_just_written = last_written.is_some_and(|time| time.elapsed() < interval / 2);
        if row.liveness == Liveness::Live && !row.address.is_empty() && (age < interval || has_just_written) {
            return Ok(interval.saturating_sub(age).max(interval / 4));
        }
        drop(snapshot);
        self.write(executor, None).await?;
        Ok(interval)
    }

    /// Writes heartbeats more often for an executor that has leases which it could not take up yet, so that the leader
    /// does not take those leases back meanwhile. Returns how soon this must be called again.
    pub async fn write_for_waiting_leases(&self, executor: &str) -> Result<Duration, Error> {
        const INTERVAL_SECONDS: i64 = LEASE_ACK_SECONDS / 4;
        let journal = self.registry.journal();
        let last_seen = journal.snapshot().executor(executor)?.unwrap_or_default().last_seen;
        if last_seen.plus_seconds(INTERVAL_SECONDS) <= journal.now() {
            self.write(executor, None).await?;
        }
        Ok(Duration::from_secs(INTERVAL_SECONDS as u64))
    }

    /// Writes a heartbeat. With `instance`, the id of an executor's process, that process claims the executor's name.
    pub async fn write(&self, executor: &str, instance: Option<Id>) -> Result<(), Error> {
        let heartbeat =
            Heartbeat { executor: executor.to_owned(), address: self.replica_address.to_string(), instance };
        let (position, _) = self.writer.write(Body::Heartbeat(heartbeat)).await?;
        self.registry.reach(position).await?;
        if let Some(entry) = self.registry.lock().executors.get_mut(executor) {
            entry.last_heartbeat = Some(Instant::now());
        }
        Ok(())
    }
}

/// Returns for how long an executor that is cut off may go on running a job, before it must stop the job so that a
/// retry elsewhere does not run beside it. `policy` is the first retry policy of the job's queue. The answer is 0, for
/// no limit, if an expired lease would not be retried.
pub fn max_silence_seconds(snapshot: &Snapshot, policy: Option<&str>) -> Result<u32, Error> {
    Ok(if retries::is_retried_on_expiry_under(snapshot, policy)? { silence_before_retry(snapshot) } else { 0 })
}

/// Returns that limit for a job which is retried when its lease expires.
///
/// The last heartbeat may be one interval older than the cut, and half of the rest is left for noticing and stopping.
pub fn silence_before_retry(snapshot: &Snapshot) -> u32 {
    let lease_timeout = snapshot.config.as_ref().map_or(0, |config| config.lease_timeout_seconds());
    (lease_timeout.saturating_sub(heartbeat_interval(snapshot).as_secs() as u32) / 2).max(1)
}

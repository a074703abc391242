//! Keeps both ends of a push stream sure of each other.
//!
//! The server sends a keepalive, and the executor answers with one. An executor that stops answering gets no more
//! heartbeats in the journal. A replica that is cut off from the journal sends no more keepalives, so its executors move to
//! another.

use std::time::Duration;

use muster_ingester::{ExecutorRow, Journal, Snapshot};
use muster_proto::v1::to_agent::Message;
use muster_proto::v1::{Id, Keepalive};
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::Status;

use super::attachment::Attachment;
use crate::liveness::{Heartbeats, heartbeat_interval};
use crate::to_status;

/// Keepalives come more often than this only if heartbeats do.
const MAX_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// An executor is told to wait at least this long for the next keepalive.
const MIN_KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The loop that sends one stream's keepalives, and writes its executor's heartbeats.
pub struct KeepaliveSender<'a> {
    attachment: &'a Attachment,
    journal: &'a Journal,
    heartbeats: &'a Heartbeats,
    /// Identifies the executor's process.
    instance: Id,
    keepalive_answered: Notify,
}

impl<'a> KeepaliveSender<'a> {
    pub fn new(attachment: &'a Attachment, journal: &'a Journal, heartbeats: &'a Heartbeats, instance: Id) -> Self {
        Self { attachment, journal, heartbeats, instance, keepalive_answered: Notify::new() }
    }

    /// Runs until an error. Each turn waits for the answer to the last keepalive, so the first must have been sent already.
    pub async fn run(&self) -> Result<(), Status> {
        let executor = self.attachment.executor();
        let mut until_heartbeat = Duration::MAX;
        loop {
            let pause = timeout(self.keepalive_interval().min(until_heartbeat), self.attachment.liveness_changed());
            let _ = tokio::join!(self.keepalive_answered.notified(), pause);
            let row = self.check_instance(&*self.journal.catch_up().await.map_err(to_status)?)?;
            if row.address != self.heartbeats.replica_address() {
                self.heartbeats.write(executor, None).await.map_err(to_status)?;
            }
            until_heartbeat = self.heartbeats.write_if_due(executor).await.map_err(to_status)?;
            if self.attachment.has_blocked_leases() {
                let until_next = self.heartbeats.write_for_waiting_leases(executor).await.map_err(to_status)?;
                until_heartbeat = until_heartbeat.min(until_next);
            }
            self.send_keepalive().await?;
        }
    }

    pub fn on_keepalive_answered(&self) {
        self.keepalive_answered.notify_one();
    }

    pub async fn send_keepalive(&self) -> Result<(), Status> {
        let next_within_millis = MIN_KEEPALIVE_TIMEOUT.max(2 * self.keepalive_interval()).as_millis() as u32;
        self.attachment.send(Message::Keepalive(Keepalive { next_within_millis })).await
    }

    /// Returns the executor's row in the state, or fails if another process has claimed the executor's name.
    pub fn check_instance(&self, state: &Snapshot) -> Result<ExecutorRow, Status> {
        let row = state.executor(self.attachment.executor()).map_err(to_status)?.unwrap_or_default();
        if row.instance.is_some_and(|claimant| claimant != u128::from(self.instance)) {
            return Err(Status::aborted("another process has taken this executor's name"));
        }
        Ok(row)
    }

    fn keepalive_interval(&self) -> Duration {
        heartbeat_interval(&self.journal.snapshot()).min(MAX_KEEPALIVE_INTERVAL)
    }
}

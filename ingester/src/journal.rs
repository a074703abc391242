//! How every role reads the state and writes to the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use muster_log::Log;
use muster_model::{Position, RecordId};
use muster_proto::v1::{Record, record::Body};
use prost::Message;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use crate::follower::Shared;
use crate::{Error, Feed, Outcome, Progress, SetWatch, Snapshot};

/// How long a caller waits for this replica to fold what the log already has.
const FOLD_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Journal {
    log: Arc<dyn Log>,
    shared: Arc<Shared>,
    last_end: Arc<Mutex<Option<KnownEnd>>>,
}

struct KnownEnd {
    asked: Instant,
    end: Result<Position, Error>,
}

/// The bytes of a record whose writer has folded up to `seen`.
pub fn encode_record(id: RecordId, seen: &Progress, principal: &str, body: Body) -> Bytes {
    let record = Record {
        level: seen.level,
        id: Some(id.into()),
        seen_position: seen.position,
        seen_hash: seen.hash.to_vec(),
        principal: principal.to_owned(),
        body: Some(body),
    };
    record.encode_to_vec().into()
}

impl Journal {
    pub(crate) fn new(log: Arc<dyn Log>, shared: Arc<Shared>) -> Self {
        Self { log, shared, last_end: Arc::default() }
    }

    /// The latest state that this replica has folded.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.latest.borrow().clone()
    }

    /// The latest state, and every commit after it.
    pub fn subscribe(&self) -> Result<(Arc<Snapshot>, Feed), Error> {
        let feed = self.shared.feed.lock();
        Ok((self.snapshot(), feed.as_ref().ok_or(Error::Stopping)?.subscribe()))
    }

    /// Call this before taking the snapshot that events are read from, so that none is missed.
    pub fn watch_job_set(&self, queue: &str, job_set: &str) -> SetWatch {
        self.shared.watch_job_set(queue, job_set)
    }

    /// Appends one of Muster's own records. See [`Self::write_as`].
    pub fn write(&self, body: Body) -> impl Future<Output = Result<(Position, Outcome), Error>> + use<> {
        self.write_as(RecordId::generate(), "", body)
    }

    /// Appends a record at once, in the order of the calls. The future gives its position and outcome when it is
    /// durable and this replica's snapshots include it. After an error that is no refusal, it may still land.
    pub fn write_as(
        &self,
        id: RecordId,
        principal: &str,
        body: Body,
    ) -> impl Future<Output = Result<(Position, Outcome), Error>> + use<> {
        let (waiter, outcome) = oneshot::channel();
        self.shared.waiters.lock().insert(id, waiter);
        let registration = Registration { shared: self.shared.clone(), id };
        let appended = self.log.append(encode_record(id, &self.snapshot().progress, principal, body));
        async move {
            let _registration = registration;
            appended.await?;
            Ok(timeout(FOLD_PATIENCE, outcome).await.map_err(|_| Error::Behind)?.map_err(|_| Error::Stopping)??)
        }
    }

    /// A state that includes every record that was acknowledged, by any replica, before this call.
    pub async fn catch_up(&self) -> Result<Arc<Snapshot>, Error> {
        let end = self.end().await?;
        timeout(FOLD_PATIENCE, self.reach(end)).await.map_err(|_| Error::Behind)?
    }

    pub async fn reach(&self, position: Position) -> Result<Arc<Snapshot>, Error> {
        let mut latest = self.shared.latest.clone();
        let reached = latest.wait_for(|snapshot| snapshot.progress.position >= position).await;
        reached.map(|snapshot| snapshot.clone()).map_err(|_| Error::Stopping)
    }

    /// The log's end. Callers that arrive while the log is being asked share the next question.
    pub async fn end(&self) -> Result<Position, Error> {
        let arrived = Instant::now();
        let mut last = self.last_end.lock().await;
        if let Some(known) = last.as_ref().filter(|known| known.asked > arrived) {
            return known.end.clone();
        }
        let (asked, log) = (Instant::now(), self.log.clone());
        let end = tokio::task::spawn_blocking(move || Ok(log.end()?)).await.unwrap_or(Err(Error::Stopping));
        last.insert(KnownEnd { asked, end }).end.clone()
    }

    /// Makes [`crate::Follower::run`] return.
    pub fn stop(&self) {
        self.shared.stop();
    }
}

/// Removes a waiter whose record never came back.
struct Registration {
    shared: Arc<Shared>,
    id: RecordId,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.shared.waiters.lock().remove(&self.id);
    }
}

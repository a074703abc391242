//! How every role reads the state and writes to the journal.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use muster_log::Log;
use muster_model::{Position, RecordId};
use muster_proto::v1::{Record, Source, record::Body};
use prost::Message;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use crate::follower::Shared;
use crate::{Error, Feed, NEWEST_LEVEL, Outcome, Progress, SetWatch, Snapshot, Verdict};

/// How long a caller waits for this replica to fold what the log already has.
const FOLD_PATIENCE: Duration = Duration::from_secs(10);

/// Clients' writes are turned away while an earlier write has waited this long, or this many bytes wait.
const STALL: Duration = Duration::from_secs(5);
const BYTES_IN_FLIGHT: usize = 128 << 20;

#[derive(Clone)]
pub struct Journal {
    log: Arc<dyn Log>,
    shared: Arc<Shared>,
    last_end: Arc<Mutex<Option<KnownEnd>>>,
    in_flight: Arc<parking_lot::Mutex<InFlight>>,
}

/// This replica's writes that it has not folded yet.
#[derive(Default)]
struct InFlight {
    writes: BTreeSet<(Instant, RecordId)>,
    bytes: usize,
}

/// On whose behalf a record is written. The default is Muster's own.
#[derive(Clone, Default)]
pub struct Author {
    pub principal: String,
    pub source: Option<Source>,
}

impl From<&str> for Author {
    fn from(principal: &str) -> Self {
        Self { principal: principal.to_owned(), source: None }
    }
}

struct KnownEnd {
    asked: Instant,
    end: Result<Position, Error>,
}

/// The bytes of a record whose writer has folded up to `seen`.
pub fn encode_record(id: RecordId, seen: &Progress, author: impl Into<Author>, body: Body) -> Bytes {
    let Author { principal, source } = author.into();
    let record = Record {
        level: seen.level,
        id: Some(id.into()),
        seen_position: seen.position,
        seen_hash: seen.hash.to_vec(),
        principal,
        source,
        writer_level: NEWEST_LEVEL,
        body: Some(body),
    };
    record.encode_to_vec().into()
}

impl Journal {
    pub(crate) fn new(log: Arc<dyn Log>, shared: Arc<Shared>) -> Self {
        Self { log, shared, last_end: Arc::default(), in_flight: Arc::default() }
    }

    pub fn log(&self) -> &Arc<dyn Log> {
        &self.log
    }

    /// Fails at once if a write would only join a line that does not move.
    pub fn check_room(&self) -> Result<(), Error> {
        let InFlight { writes, bytes } = &*self.in_flight.lock();
        let is_stalled = writes.first().is_some_and(|(since, _)| since.elapsed() > STALL);
        if is_stalled || *bytes > BYTES_IN_FLIGHT { Err(Error::Behind) } else { Ok(()) }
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
        self.shared.job_sets.watch(queue, job_set)
    }

    /// Wakes when an object changes. Call this before taking the snapshot too.
    pub fn watch_objects(&self) -> tokio::sync::watch::Receiver<Position> {
        self.shared.objects_changed.subscribe()
    }

    /// Wakes when this replica has folded a `LevelQuery`.
    pub fn watch_level_queries(&self) -> tokio::sync::watch::Receiver<()> {
        self.shared.level_queries.subscribe()
    }

    /// Appends one of Muster's own records. See [`Self::write_as`].
    pub fn write(&self, body: Body) -> impl Future<Output = Result<(Position, Outcome), Error>> + use<> {
        self.write_as(RecordId::generate(), Author::default(), body)
    }

    /// Appends a record at once, in the order of the calls. The future gives its position and outcome when it is
    /// durable and this replica's snapshots include it. After an error that is no refusal, it may still land.
    pub fn write_as<A: Into<Author>>(
        &self,
        id: RecordId,
        author: A,
        body: Body,
    ) -> impl Future<Output = Result<(Position, Outcome), Error>> + use<A> {
        let (waiter, outcome) = oneshot::channel();
        let record = encode_record(id, &self.snapshot().progress, author, body);
        let registration = Registration::new(self.clone(), id, waiter, record.len());
        let (start, appended) = (Instant::now(), self.log.append(record));
        async move {
            appended.await.inspect_err(|error| {
                let is_the_logs_fault = !matches!(error, muster_log::Error::TooLarge(_));
                metrics::counter!("muster_append_failures_total").increment(is_the_logs_fault.into())
            })?;
            metrics::histogram!("muster_append_seconds").record(start.elapsed());
            metrics::counter!("muster_appended_bytes_total").increment(registration.bytes as u64);
            let _registration = registration;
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

/// A write in flight. It also removes a waiter whose record never came back.
struct Registration {
    journal: Journal,
    key: (Instant, RecordId),
    bytes: usize,
}

impl Registration {
    fn new(journal: Journal, id: RecordId, waiter: oneshot::Sender<Verdict>, bytes: usize) -> Self {
        let (key, mut in_flight) = ((Instant::now(), id), journal.in_flight.lock());
        in_flight.writes.insert(key);
        in_flight.bytes += bytes;
        drop(in_flight);
        journal.shared.waiters.lock().insert(id, waiter);
        Self { journal, key, bytes }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.journal.shared.waiters.lock().remove(&self.key.1);
        let mut in_flight = self.journal.in_flight.lock();
        in_flight.writes.remove(&self.key);
        in_flight.bytes -= self.bytes;
    }
}

//! Runs a [`Leader`] in a server: on the real journal, and by the real clock. Beside it, finished jobs are pruned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use muster_ingester::{ChangeFeed, Commit, Error, Journal};
use muster_model::{Position, RecordId, Time};
use muster_proto::v1::Tick;
use muster_proto::v1::record::Body;
use tokio::sync::broadcast::error::RecvError;

use crate::basis::leader_on;
use crate::control_loop::{LeaderAction, RecordAppender, settle};
use crate::leader::Leader;
use crate::retention;

/// Keeps a fast rate limit, or a log whose clock lags, from filling the journal with ticks.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Schedules and prunes until another scheduler has taken the lead.
///
/// Only a cell on Kafka has a publisher, for which pruning must wait. `reached` is kept at the position that the leader
/// has taken in, so that a health check can see whether it makes progress.
pub async fn lead_as_scheduler(
    journal: &Journal,
    epoch: Position,
    is_on_kafka: bool,
    reached: &AtomicU64,
) -> Result<(), Error> {
    tokio::select! {
        ended = SchedulingCycle::start(journal, epoch, reached)?.run() => ended,
        ended = prune_periodically(journal, is_on_kafka) => ended,
    }
}

async fn prune_periodically(journal: &Journal, awaits_publisher: bool) -> Result<(), Error> {
    loop {
        let pause = retention::interval(&journal.snapshot());
        tokio::time::sleep(pause).await;
        // Pruning goes by the state's time, which an audit can check. In an idle cell that has to be moved on first.
        let state = journal.snapshot();
        let is_due_at = |time| retention::due(&state, time, awaits_publisher).map(|prune| prune.is_some());
        if !is_due_at(state.progress.time)? && is_due_at(journal.now())? {
            journal.write(Body::Tick(Tick::default())).await?;
        }
        drop(state);
        while let state = journal.snapshot()
            && let Some(prune) = retention::due(&state, state.progress.time, awaits_publisher)?
        {
            journal.write_as(RecordId::generate(), leader_on(&state), Body::Prune(prune)).await?;
        }
    }
}

/// Connects a leader to the journal: it appends the leader's records, and feeds it every commit, which is one batch of
/// folded records.
struct SchedulingCycle<'a> {
    journal: &'a Journal,
    epoch: Position,
    reached: &'a AtomicU64,
    feed: ChangeFeed,
    leader: Leader,
    /// When the leader got its latest state. This relates the log's clock to the machine's.
    last_commit_at: Instant,
}

impl<'a> SchedulingCycle<'a> {
    fn start(journal: &'a Journal, epoch: Position, reached: &'a AtomicU64) -> Result<Self, Error> {
        let (snapshot, feed) = journal.subscribe()?;
        let leader = Leader::new(epoch, snapshot)?;
        Ok(Self { journal, epoch, reached, feed, leader, last_commit_at: Instant::now() })
    }

    async fn run(mut self) -> Result<(), Error> {
        loop {
            let wake_at = settle(&mut self, Self::next_action).await?;
            if self.leader.is_deposed() {
                return Ok(());
            }
            self.wait_for_commit(wake_at).await?;
            self.drain_feed().await?;
        }
    }

    fn next_action(&mut self) -> Result<LeaderAction, Error> {
        self.reached.store(self.leader.snapshot().progress.position, Ordering::Relaxed);
        self.leader.next_action()
    }

    /// Waits for the next commit. If none has come at `wake_at`, by the log's clock, a `Tick` brings one about.
    async fn wait_for_commit(&mut self, wake_at: Option<Time>) -> Result<(), Error> {
        let Some(wake_at) = wake_at else {
            let received = self.feed.recv().await;
            return self.follow(received);
        };
        let milliseconds_left = wake_at.0.saturating_sub(self.leader.snapshot().progress.time.0).max(0);
        let wait = Duration::from_millis(milliseconds_left as u64).clamp(SHORTEST_WAIT, LONGEST_WAIT);
        match tokio::time::timeout_at((self.last_commit_at + wait).into(), self.feed.recv()).await {
            Ok(received) => self.follow(received),
            Err(_elapsed) => self.journal.write(Body::Tick(Tick::default())).await.map(drop),
        }
    }

    /// Takes in the commits that are in the feed already, and no later ones, so a busy journal cannot hold up a round.
    async fn drain_feed(&mut self) -> Result<(), Error> {
        for _ in 0..self.feed.len() {
            // The feed is replaced by an empty one when the leader has fallen behind.
            if self.feed.is_empty() {
                break;
            }
            let received = self.feed.recv().await;
            self.follow(received)?;
        }
        Ok(())
    }

    fn follow(&mut self, received: Result<Arc<Commit>, RecvError>) -> Result<(), Error> {
        self.last_commit_at = Instant::now();
        match received {
            Ok(commit) => self.leader.follow(&commit.changes, commit.snapshot.clone()),
            Err(RecvError::Closed) => Err(Error::Stopping),
            // The feed has dropped commits that the leader had not read, so a new one starts from the current state.
            Err(RecvError::Lagged(_)) => {
                *self = Self::start(self.journal, self.epoch, self.reached)?;
                Ok(())
            }
        }
    }
}

impl RecordAppender for SchedulingCycle<'_> {
    async fn append_and_follow(&mut self, records: Vec<Body>) -> Result<(), Error> {
        let write = |record| self.journal.write_as(RecordId::generate(), leader_on(self.leader.snapshot()), record);
        let writes = try_join_all(records.into_iter().map(write));
        writes.await?;
        // A write returns only once its commit is in the feed, so this takes in what was just written.
        self.drain_feed().await
    }
}

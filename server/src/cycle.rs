//! The scheduling cycle. It has no interval: a round follows each change, and a `Tick` each deadline that falls due.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_ingester::{Commit, Error, Feed, Journal, Refusal, Snapshot, timekeeping};
use muster_model::change::Change;
use muster_model::{Position, Time};
use muster_proto::v1::{Claim, Tick, record::Body};
use muster_scheduler::View;
use tokio::sync::broadcast::error::RecvError;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Keeps a fast rate limit, or a log whose clock lags, from filling the journal with ticks.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Takes the lead and schedules. Once another scheduler has claimed the lead, this one stands by.
///
/// After an outage of the log it claims the lead again. Executors' silence counts from the latest claim, so the outage
/// expires no lease.
pub async fn lead(journal: Journal, address: String) -> Result<(), Error> {
    let mut epoch = None;
    loop {
        match term(&journal, &address, &mut epoch).await {
            Ok(()) | Err(Error::Refused(Refusal::OldEpoch)) => break,
            Err(
                error @ (Error::Log(muster_log::Error::Unavailable(_))
                | Error::Behind
                | Error::Refused(Refusal::WriterBehind)),
            ) => {
                tracing::warn!(%error, "the scheduler cannot write, and will try again");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Err(error) => return Err(error),
        }
    }
    tracing::warn!("another scheduler has taken the lead; this one stands by");
    std::future::pending().await
}

/// `epoch` is this scheduler's latest claim, unless it has sent one that may yet land.
async fn term(journal: &Journal, address: &str, epoch: &mut Option<Position>) -> Result<(), Error> {
    if let Some(epoch) = *epoch
        && journal.catch_up().await?.progress.epoch != epoch
    {
        return Ok(());
    }
    *epoch = None;
    let (claimed, _) = journal.write(Body::Claim(Claim { address: address.to_owned() })).await?;
    Cycle::start(journal.clone(), *epoch.insert(claimed))?.run().await
}

struct Cycle {
    journal: Journal,
    epoch: Position,
    feed: Feed,
    view: View,
    /// The state that the view describes, and when it came.
    snapshot: Arc<Snapshot>,
    received: Instant,
    /// Something has changed since the last round.
    stale: bool,
    /// When a round could decide more.
    round_at: Option<Time>,
    /// Nothing else is due before this.
    due_at: Option<Time>,
}

impl Cycle {
    fn start(journal: Journal, epoch: Position) -> Result<Self, Error> {
        let (snapshot, feed) = journal.subscribe()?;
        let (view, due_at) = (snapshot.view()?, timekeeping::next(&snapshot)?);
        Ok(Self { journal, epoch, feed, view, snapshot, received: Instant::now(), stale: true, round_at: None, due_at })
    }

    async fn run(mut self) -> Result<(), Error> {
        while self.snapshot.progress.epoch == self.epoch {
            let now = self.snapshot.progress.time;
            if self.due_at.is_some_and(|due| due <= now) {
                self.keep_time().await?;
            } else if std::mem::take(&mut self.stale) || self.round_at.is_some_and(|due| due <= now) {
                self.round().await?;
            } else {
                self.wait().await?;
            }
            // A write returns only once its commit is in the feed, so this takes in what was just written.
            for _ in 0..self.feed.len() {
                if self.feed.is_empty() {
                    break;
                }
                let received = self.feed.recv().await;
                self.take(received)?;
            }
        }
        Ok(())
    }

    /// For the next commit, or else until the next deadline by the log's clock.
    async fn wait(&mut self) -> Result<(), Error> {
        let Some(deadline) = self.round_at.into_iter().chain(self.due_at).min() else {
            let received = self.feed.recv().await;
            return self.take(received);
        };
        let left = Duration::from_millis(deadline.0.saturating_sub(self.snapshot.progress.time.0).max(0) as u64);
        let wake = self.received + left.clamp(SHORTEST_WAIT, LONGEST_WAIT);
        match tokio::time::timeout_at(wake.into(), self.feed.recv()).await {
            Ok(received) => self.take(received),
            Err(_) => self.journal.write(Body::Tick(Tick {})).await.map(drop),
        }
    }

    fn take(&mut self, received: Result<Arc<Commit>, RecvError>) -> Result<(), Error> {
        let commit = match received {
            Ok(commit) => commit,
            Err(RecvError::Closed) => return Err(Error::Stopping),
            Err(RecvError::Lagged(_)) => {
                return Self::start(self.journal.clone(), self.epoch).map(|fresh| *self = fresh);
            }
        };
        (self.snapshot, self.received) = (commit.snapshot.clone(), Instant::now());
        let mut timeouts_moved = false;
        for change in &commit.changes {
            match change {
                Change::Deadline(time) => self.due_at = self.due_at.into_iter().chain([*time]).min(),
                Change::Contact(_) => timeouts_moved = true,
                _ => {
                    timeouts_moved |= matches!(change, Change::Config(_));
                    self.view.apply(change);
                    self.stale = true;
                }
            }
        }
        if timeouts_moved {
            self.due_at = timekeeping::next(&self.snapshot)?;
        }
        Ok(())
    }

    async fn keep_time(&mut self) -> Result<(), Error> {
        let writes: Vec<_> =
            timekeeping::due(&self.snapshot, self.epoch)?.into_iter().map(|body| self.journal.write(body)).collect();
        for write in writes {
            write.await?;
        }
        self.due_at = timekeeping::next(&self.journal.snapshot())?;
        Ok(())
    }

    async fn round(&mut self) -> Result<(), Error> {
        self.round_at = None;
        if !self.view.may_have_queued_jobs() {
            return Ok(());
        }
        let (start, progress) = (Instant::now(), &self.snapshot.progress);
        let decisions = muster_scheduler::round(&mut self.view, &*self.snapshot, progress.time)?;
        metrics::histogram!("muster_round_seconds").record(start.elapsed());
        self.round_at = decisions.wake_at;
        let record = muster_scheduler::to_record(&decisions.list, self.epoch, progress.position);
        if !record.decisions.is_empty() {
            let placements = decisions.list.iter().map(|decision| decision.placements().len() as u64).sum();
            metrics::counter!("muster_placements_total").increment(placements);
            self.journal.write(Body::Round(record)).await?;
        }
        Ok(())
    }
}

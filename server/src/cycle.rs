//! The scheduling cycle. It has no interval: a round follows each change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_ingester::{Commit, Error, Feed, Journal, Refusal, Snapshot};
use muster_model::Position;
use muster_proto::v1::{Claim, record::Body};
use muster_scheduler::View;
use tokio::sync::broadcast::error::RecvError;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Takes the lead and schedules. Once another scheduler has claimed the lead, this one stands by.
pub async fn lead(journal: Journal, address: String) -> Result<(), Error> {
    loop {
        let claimed = journal.write(Body::Claim(Claim { address: address.clone() })).await;
        match claimed {
            Ok((epoch, _)) => break Cycle::start(journal, epoch)?.run().await?,
            Err(error) => pause_after(error).await?,
        }
    }
    tracing::warn!("another scheduler has taken the lead; this one stands by");
    std::future::pending().await
}

async fn pause_after(error: Error) -> Result<(), Error> {
    match error {
        Error::Log(muster_log::Error::Unavailable(_)) | Error::Behind | Error::Refused(Refusal::WriterBehind) => {
            tracing::warn!(%error, "the scheduler cannot write, and will try again");
            tokio::time::sleep(RETRY_PAUSE).await;
            Ok(())
        }
        _ => Err(error),
    }
}

struct Cycle {
    journal: Journal,
    epoch: Position,
    feed: Feed,
    view: View,
    /// The state that the view describes.
    snapshot: Arc<Snapshot>,
    /// Something has changed since the last round.
    stale: bool,
}

impl Cycle {
    fn start(journal: Journal, epoch: Position) -> Result<Self, Error> {
        let (snapshot, feed) = journal.subscribe()?;
        Ok(Self { journal, epoch, feed, view: snapshot.view()?, snapshot, stale: true })
    }

    async fn run(mut self) -> Result<(), Error> {
        while self.snapshot.progress.epoch == self.epoch {
            if std::mem::take(&mut self.stale) && self.view.has_queued_jobs() {
                self.round().await?;
            }
            // A write returns only once its commit is in the feed, so this takes in the round that was just written.
            for _ in 0..self.feed.len().max(usize::from(!self.stale)) {
                match self.feed.recv().await {
                    Ok(commit) => self.apply(&commit),
                    Err(RecvError::Closed) => return Err(Error::Stopping),
                    Err(RecvError::Lagged(_)) => {
                        self = Self::start(self.journal, self.epoch)?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, commit: &Commit) {
        commit.changes.iter().for_each(|change| self.view.apply(change));
        self.stale |= !commit.changes.is_empty();
        self.snapshot = commit.snapshot.clone();
    }

    async fn round(&mut self) -> Result<(), Error> {
        let start = Instant::now();
        let decisions = muster_scheduler::round(&mut self.view, &*self.snapshot)?;
        metrics::histogram!("muster_round_seconds").record(start.elapsed());
        if decisions.is_empty() {
            return Ok(());
        }
        metrics::counter!("muster_placements_total").increment(decisions.len() as u64);
        let round = muster_scheduler::to_record(&decisions, self.epoch, self.snapshot.progress.position);
        match self.journal.write(Body::Round(round)).await {
            Ok(_) | Err(Error::Refused(Refusal::OldEpoch)) => Ok(()),
            // If the round lands after all, the fold passes over the same decisions in the next one.
            Err(error) => {
                self.stale = true;
                pause_after(error).await
            }
        }
    }
}

//! Keeps a server's index at the end of the journal.
//!
//! Nothing that a server decides depends on its index. So trouble here never stops the server: the indexer reports it,
//! and tries again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_ingester::{Follower, Journal, remove_directory};
use muster_log::Log;
use muster_model::Position;
use muster_replay::{CheckpointStore, Replayer, Until};
use tokio::sync::watch;

use crate::database::Index;
use crate::error::Error;
use crate::queue::{EffectQueue, IndexerTask};
use crate::writer::{IndexWriter, mismatch};

/// How long a reader waits for the index to reach a record.
const READER_PATIENCE: Duration = Duration::from_secs(10);

/// The pause after a failure doubles from the first of these to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(60));

/// How far the indexer has come.
#[derive(Default)]
struct IndexStatus {
    /// This is `None` while the index is not open.
    index: Option<Index>,
    /// The last record that readers see.
    position: Position,
    /// Why the index does not follow the journal, if it does not.
    trouble: Option<String>,
}

/// A server's handle on its index. It is cheap to clone.
#[derive(Clone)]
pub struct LiveIndex {
    queue: Arc<EffectQueue>,
    status: watch::Receiver<IndexStatus>,
}

impl LiveIndex {
    /// Has the follower feed the index in `directory`, which is opened once the indexer runs.
    pub fn attach(
        directory: PathBuf,
        follower: &mut Follower,
        journal: &Journal,
        checkpoints: Option<CheckpointStore>,
    ) -> (Self, Indexer) {
        let queue = Arc::new(EffectQueue::new(journal.snapshot().progress.position));
        let feed = QueueFeed(queue.clone());
        follower.send_effects_to(Box::new(move |effects, state| feed.queue().push(effects, state)));
        let (sender, status) = watch::channel(IndexStatus::default());
        let log = journal.log().clone();
        (Self { queue: queue.clone(), status }, Indexer { directory, log, checkpoints, queue, status: sender })
    }

    /// Returns the index once it has the record at this position, which the replica must have folded. Fails with
    /// [`Error::Behind`] if that takes too long.
    pub async fn at(&self, position: Position) -> Result<Index, Error> {
        let mut statuses = self.status.clone();
        let reached = async {
            loop {
                self.queue.hurry(position);
                let index = {
                    let status = statuses.borrow_and_update();
                    status.index.clone().filter(|index| status.position >= position && index.check_undamaged().is_ok())
                };
                if index.is_some() || statuses.changed().await.is_err() {
                    return index;
                }
            }
        };
        let index = tokio::time::timeout(READER_PATIENCE, reached).await.ok().flatten();
        index.ok_or_else(|| Error::Behind(self.trouble().unwrap_or_else(|| "the index is behind the journal".into())))
    }

    /// Says why the index does not follow the journal, if it does not.
    pub fn trouble(&self) -> Option<String> {
        self.status.borrow().trouble.clone()
    }

    /// The last record that the index has.
    pub fn position(&self) -> Position {
        self.status.borrow().position
    }
}

/// The follower's end of the queue, which closes the queue when the follower ends.
struct QueueFeed(Arc<EffectQueue>);

impl QueueFeed {
    fn queue(&self) -> &EffectQueue {
        &self.0
    }
}

impl Drop for QueueFeed {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Writes the index. [`Indexer::run`] blocks, and needs a thread of its own.
pub struct Indexer {
    directory: PathBuf,
    log: Arc<dyn Log>,
    checkpoints: Option<CheckpointStore>,
    queue: Arc<EffectQueue>,
    status: watch::Sender<IndexStatus>,
}

impl Indexer {
    /// Returns once the follower has ended.
    pub fn run(self) {
        let (mut pause, longest_pause) = RETRY_PAUSES;
        while let Err(error) = self.follow() {
            self.queue.set_indexer_behind(true);
            tracing::warn!("{error}");
            self.status.send_replace(IndexStatus { trouble: Some(error.to_string()), ..Default::default() });
            if matches!(error, Error::Damaged(_))
                && let Err(error) = remove_directory(&self.directory)
            {
                tracing::error!("cannot delete {}: {error}", self.directory.display());
            }
            if self.queue.is_closed_within(pause) {
                break;
            }
            pause = longest_pause.min(2 * pause);
        }
        // This closes the database, which another server may be about to open.
        self.status.send_replace(IndexStatus { trouble: Some("the server is stopping".into()), ..Default::default() });
    }

    fn follow(&self) -> Result<(), Error> {
        let index = Index::open(&self.directory)?;
        if let Some(cause) = mismatch(&index, &*self.log)? {
            return Err(Error::Damaged(format!("it is not of this journal, since {cause}")));
        }
        let mut writer = IndexWriter::open(index.clone())?;
        // This is kept until the index has caught up, since the queue may move on meanwhile.
        let mut replayer = None;
        loop {
            index.check_undamaged()?;
            if self.status.borrow().index.is_none() || self.status.borrow().position != writer.position() {
                let position = writer.position();
                self.status.send_replace(IndexStatus { index: Some(index.clone()), position, trouble: None });
                metrics::gauge!("muster_index_position").set(position as f64);
            }
            match self.queue.next_task(writer.position()) {
                IndexerTask::Add(batches, state) => {
                    batches.into_iter().try_for_each(|batch| writer.add(&batch, &state))?;
                    writer.write()?;
                    replayer = None;
                }
                IndexerTask::CatchUp(goal) => self.catch_up(&mut writer, &mut replayer, goal)?,
                IndexerTask::Check => replayer = None,
                IndexerTask::Stop => return index.flush(),
            }
        }
    }

    fn catch_up(&self, writer: &mut IndexWriter, replayer: &mut Option<Replayer>, goal: Position) -> Result<(), Error> {
        let report = |reached| {
            let trouble = format!("the index is being built from the journal, and is at record {reached} of {goal}");
            self.status.send_modify(|status| status.trouble = Some(trouble));
            !self.queue.is_closed_within(Duration::ZERO)
        };
        report(writer.position());
        let replayer = match replayer {
            Some(replayer) => replayer,
            None => {
                tracing::info!(from = writer.position(), to = goal, "building the index from the journal");
                let start = Until::Position(writer.position().max(self.log.base()));
                replayer.insert(Replayer::near(&*self.log, self.checkpoints.as_ref(), start)?)
            }
        };
        if writer.position() < self.log.base() {
            writer.begin_with(replayer.state())?;
        }
        replayer.end = goal;
        writer.replay(replayer, report)
    }
}

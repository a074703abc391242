//! Where the thread that folds the journal meets the rest of the process.
//!
//! After each batch, that thread calls [`Notifier::notify`], which wakes everyone who waits for something in the batch.
//! The other methods are how they say what they wait for. Other crates reach them through [`crate::Journal`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use muster_model::change::Change;
use muster_model::{Name, Position, RecordId};
use parking_lot::Mutex;
use tokio::sync::{broadcast, oneshot, watch};

use crate::error::Error;
use crate::fold::{FoldedBatch, RecordResult};
use crate::job_set_watch::{JobSetWatch, WatchedJobSets};
use crate::store::Snapshot;

/// A subscriber that falls this many commits behind has to start again from a snapshot.
const FEED_CAPACITY: usize = 4096;

/// The changes that one batch of records made, and the state after them.
pub struct Commit {
    pub changes: Vec<Change>,
    /// The queue and name of each job set that has new events.
    pub job_sets: Vec<(Name, Name)>,
    pub snapshot: Arc<Snapshot>,
}

/// The change feed: every commit in order, by which a subscriber such as the scheduler keeps its view up to date.
pub type ChangeFeed = broadcast::Receiver<Arc<Commit>>;

/// The folding thread's end of the channel of snapshots. That thread owns it, so the channel closes when the thread
/// ends.
pub(crate) struct SnapshotSender(watch::Sender<Arc<Snapshot>>);

/// The latest snapshot, and everyone who waits for a later one.
pub(crate) struct Notifier {
    latest: watch::Receiver<Arc<Snapshot>>,
    /// This is locked while a commit is sent, so that a new subscriber's snapshot and feed fit together. It is `None`
    /// once the folding thread has ended.
    feed: Mutex<Option<broadcast::Sender<Arc<Commit>>>>,
    /// This replica's writers, each of which waits for the result of its record.
    writers: Mutex<HashMap<RecordId, oneshot::Sender<RecordResult>>>,
    job_sets: Arc<WatchedJobSets>,
    /// The position of the latest change of an object.
    objects_changed: watch::Sender<Position>,
    level_queries: watch::Sender<()>,
    should_stop: AtomicBool,
}

impl Notifier {
    pub fn new(first: Arc<Snapshot>) -> (Arc<Self>, SnapshotSender) {
        let (sender, latest) = watch::channel(first);
        let notifier = Self {
            latest,
            feed: Mutex::new(Some(broadcast::Sender::new(FEED_CAPACITY))),
            writers: Mutex::default(),
            job_sets: Arc::default(),
            objects_changed: watch::Sender::default(),
            level_queries: watch::Sender::default(),
            should_stop: AtomicBool::new(false),
        };
        (Arc::new(notifier), SnapshotSender(sender))
    }

    /// Makes the batch's snapshot the latest, and then wakes those who wait. So whoever is woken finds the batch's
    /// records in the latest snapshot.
    pub fn notify(&self, snapshots: &SnapshotSender, batch: FoldedBatch) {
        let FoldedBatch { snapshot, changes, job_sets, outcomes, has_level_query, .. } = batch;
        let objects_changed = snapshot.progress.objects_changed;

        let feed = self.feed.lock();
        snapshots.0.send_replace(snapshot.clone());
        if let Some(feed) = &*feed {
            // Having no subscriber is no error.
            let _ = feed.send(Arc::new(Commit { changes, job_sets: job_sets.clone(), snapshot }));
        }
        drop(feed);

        let mut writers = self.writers.lock();
        for (id, result) in outcomes {
            if let Some(writer) = writers.remove(&id) {
                // The writer may have given up meanwhile.
                let _ = writer.send(result);
            }
        }
        drop(writers);

        self.job_sets.wake(&job_sets);
        self.objects_changed.send_if_modified(|known| std::mem::replace(known, objects_changed) != objects_changed);
        self.level_queries.send_if_modified(|()| has_level_query);
    }

    pub fn latest_snapshot(&self) -> Arc<Snapshot> {
        self.latest.borrow().clone()
    }

    pub fn watch_snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.latest.clone()
    }

    /// Returns the latest snapshot, and a feed of every commit after it.
    pub fn subscribe(&self) -> Result<(Arc<Snapshot>, ChangeFeed), Error> {
        let feed = self.feed.lock();
        let receiver = feed.as_ref().ok_or(Error::Stopping)?.subscribe();
        Ok((self.latest_snapshot(), receiver))
    }

    /// Returns a channel that gets the record's result when the record is folded.
    pub fn expect_record(&self, id: RecordId) -> oneshot::Receiver<RecordResult> {
        let (sender, receiver) = oneshot::channel();
        self.writers.lock().insert(id, sender);
        receiver
    }

    /// Undoes [`Self::expect_record`], for a record that may never be folded.
    pub fn forget_record(&self, id: RecordId) {
        self.writers.lock().remove(&id);
    }

    pub fn watch_job_set(&self, queue: &str, job_set: &str) -> JobSetWatch {
        self.job_sets.watch(queue, job_set)
    }

    pub fn watch_objects(&self) -> watch::Receiver<Position> {
        self.objects_changed.subscribe()
    }

    pub fn watch_level_queries(&self) -> watch::Receiver<()> {
        self.level_queries.subscribe()
    }

    /// Asks the folding thread to end, even if it is waiting for room on a full disk.
    pub fn request_stop(&self) {
        self.should_stop.store(true, Ordering::Relaxed);
        self.latest.borrow().database().set_waits_for_disk_space(false);
    }

    pub fn should_stop(&self) -> bool {
        self.should_stop.load(Ordering::Relaxed)
    }

    /// Called when the folding thread ends. It wakes everyone who would otherwise wait for ever.
    pub fn close(&self) {
        self.request_stop();
        self.feed.lock().take();
        self.writers.lock().clear();
        self.job_sets.close_all();
    }
}

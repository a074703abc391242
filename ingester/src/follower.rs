//! The thread that keeps a replica's state at the end of the journal.
//!
//! Every replica runs one [`Follower`], whose loop has three steps. It reads the next records from the log, whichever
//! replica wrote them. It has the [`Fold`] apply them to the state. Then it notifies everyone who waits: the writers of
//! those records, the subscribers of the change feed, and the watchers of job sets.
//!
//! This is how each step of a job's life reaches the next. The scheduler learns here that a job was submitted, the
//! executor API that it got a lease, and the user that it has ended.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_log::{Log, LogEntry, LogReader};
use muster_model::Time;
use muster_model::job::JobState;

use crate::chain::{ChainVerifier, Hash};
use crate::error::Error;
use crate::fold::effects::RecordEffects;
use crate::fold::{Fold, FoldedBatch};
use crate::journal::Journal;
use crate::notifier::{Notifier, SnapshotSender};
use crate::state_directory::Store;
use crate::steady_clock::SteadyClock;
use crate::store::Snapshot;
use crate::store::rows::Progress;

/// How long the thread may take to notice that it should stop.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Takes what the records of one batch did, and the state after them.
type EffectSink = Box<dyn FnMut(Vec<RecordEffects>, &Arc<Snapshot>) + Send>;

const ARCHIVE_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Reads the log and folds it. [`Follower::run`] blocks, and needs a thread of its own.
pub struct Follower {
    log: Arc<dyn Log>,
    reader: Box<dyn LogReader>,
    verifier: ChainVerifier,
    fold: Fold,
    clock: Arc<SteadyClock>,
    notifier: Arc<Notifier>,
    snapshots: SnapshotSender,
    effect_sink: Option<EffectSink>,
}

impl Follower {
    /// Opens the state in `directory`, and goes on as [`Self::resume`] does.
    pub fn open(log: Arc<dyn Log>, directory: &Path) -> Result<(Self, Journal), Error> {
        Self::resume(log, Fold::open(Store::open(directory)?)?)
    }

    /// Returns a follower that goes on from the fold's position, and the handle by which the rest of the process reads
    /// and writes. Refuses a state that was not folded from this log. This blocks.
    pub fn resume(log: Arc<dyn Log>, fold: Fold) -> Result<(Self, Journal), Error> {
        let state = fold.snapshot();
        state.check_folded_from(&*log)?;
        let reader = log.read_after(state.progress.position)?;
        state.database().set_waits_for_disk_space(true);

        let verifier = ChainVerifier::after(&state.progress);
        let clock = Arc::new(SteadyClock::new(state.progress.time));
        let (notifier, snapshots) = Notifier::new(state.clone());
        let journal = Journal::new(log.clone(), notifier.clone(), clock.clone());
        Ok((Self { log, reader, verifier, fold, clock, notifier, snapshots, effect_sink: None }, journal))
    }

    /// Has the follower hand on what each batch did, after it has notified everyone else. It drops `sink` when it ends.
    pub fn send_effects_to(&mut self, sink: EffectSink) {
        self.fold.keep_effects();
        self.effect_sink = Some(sink);
    }

    /// Follows the log until [`Journal::stop`] is called, or until reading or folding fails.
    pub fn run(mut self) -> Result<(), Error> {
        while !self.notifier.should_stop() {
            self.fold.snapshot().database().check_undamaged()?;
            let entries = self.read()?;
            if entries.is_empty() {
                continue;
            }
            let hashes = self.verify(&entries)?;
            let mut batch = self.apply(&entries, &hashes)?;
            let effects = std::mem::take(&mut batch.effects);
            self.clock.set_journal_time(batch.snapshot.progress.time);
            self.notifier.notify(&self.snapshots, batch);
            record_progress_metrics(&self.fold.snapshot().progress);
            if let Some(sink) = &mut self.effect_sink {
                sink(effects, self.fold.snapshot());
            }
        }
        Ok(())
    }

    /// Returns the next records, or none if the log has been idle for a while.
    ///
    /// A journal that was deleted and made again shows either as a read that fails, or as writers who have seen other
    /// records than this replica has. After either, the state is compared with the log again.
    fn read(&mut self) -> Result<Vec<LogEntry>, Error> {
        self.reader.next_batch(STOP_CHECK_INTERVAL).or_else(|error| {
            // A replica that is behind what the log has dropped needs the archive, and waits until that answers.
            if let muster_log::Error::ArchiveUnavailable { .. } = error {
                tracing::warn!("reading the journal is interrupted: {error}");
                std::thread::sleep(ARCHIVE_RETRY_PAUSE);
                return Ok(Vec::new());
            }
            self.check_same_journal()?;
            Err(error.into())
        })
    }

    /// Compares the records with what their writers had seen, and returns the running hash after each.
    fn verify(&mut self, entries: &[LogEntry]) -> Result<Vec<Hash>, Error> {
        let mut has_mismatch = false;
        let mut hashes = Vec::with_capacity(entries.len());
        for entry in entries {
            has_mismatch |= self.verifier.add(entry).is_err();
            hashes.push(self.verifier.head().1);
        }
        if has_mismatch {
            self.check_same_journal()?;
        }
        Ok(hashes)
    }

    /// Fails if the log no longer holds the journal that the state was folded from. It waits out an outage of the log.
    fn check_same_journal(&self) -> Result<(), Error> {
        loop {
            match self.fold.snapshot().check_folded_from(&*self.log) {
                Err(error) if error.is_transient() && !self.notifier.should_stop() => {
                    std::thread::sleep(STOP_CHECK_INTERVAL)
                }
                result => return result,
            }
        }
    }

    /// Folds one batch, which must not be empty, and measures how long that took and how late it is.
    fn apply(&mut self, entries: &[LogEntry], hashes: &[Hash]) -> Result<FoldedBatch, Error> {
        let start = Instant::now();
        let batch = self
            .fold
            .apply_hashed(entries, hashes)
            .inspect_err(|error| self.fold.snapshot().database().record_if_damage(error))?;
        metrics::histogram!("muster_fold_seconds").record(start.elapsed());
        let delay_millis = Time::now().0.saturating_sub(entries[0].time).max(0);
        metrics::histogram!("muster_ingest_delay_seconds").record(delay_millis as f64 / 1000.0);
        Ok(batch)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.notifier.close();
    }
}

fn record_progress_metrics(progress: &Progress) {
    metrics::gauge!("muster_journal_position").set(progress.position as f64);
    for state in JobState::ALL {
        metrics::gauge!("muster_jobs", "state" => state.name()).set(progress.jobs.in_state(state) as f64);
    }
}

//! Applies the journal's records to a state of its own, in a temporary directory, as far as its caller says.
//!
//! Along the way it checks the hash chain: each record carries a hash of the journal as its writer had seen it, so an
//! altered journal is an error.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use muster_ingester::chain::Hash;
use muster_ingester::{Checkpoint, Fold, FoldedBatch, JournalClock, Progress, RecordOutcome, Snapshot, Store};
use muster_log::{Log, LogEntry};
use muster_model::Position;
use muster_proto::v1::Record;
use muster_proto::v1::record::Body;

use crate::checkpoints::CheckpointStore;
use crate::error::Error;
use crate::record_source::{DecodedEntry, RecordSource};
use crate::until::Until;

/// A state at some position of the journal, which can be moved forward batch by batch.
pub struct Replayer {
    fold: Fold,
    source: RecordSource,
    /// The records that have been read from the log and not yet applied.
    pending: VecDeque<DecodedEntry>,
    /// The replayer goes no further than this position. At first it is where the log ended when the replayer was made.
    pub end: Position,
}

impl Replayer {
    /// Starts at the latest state within `until` that is at hand without applying any record: a checkpoint's, or the
    /// one with which the journal begins. If the journal begins after `until`, so does the replayer.
    pub fn near(log: &dyn Log, checkpoints: Option<&CheckpointStore>, until: Until) -> Result<Self, Error> {
        let directory = tempfile::tempdir()?;
        seed_state(&directory.path().join("state"), log, checkpoints, until)?;
        Self::on(log, Fold::open(Store::open_temporary(directory)?)?)
    }

    /// Goes on from a state that has been folded from this log.
    pub fn on(log: &dyn Log, fold: Fold) -> Result<Self, Error> {
        let source = RecordSource::after(log, &fold.snapshot().progress)?;
        Ok(Self { fold, source, pending: VecDeque::new(), end: log.end()? })
    }

    /// Replays up to exactly `until`. `on_progress` gets the position reached and the position to reach.
    pub fn at(
        log: &dyn Log,
        checkpoints: Option<&CheckpointStore>,
        until: Until,
        mut on_progress: impl FnMut(Position, Position),
    ) -> Result<Self, Error> {
        let mut replayer = Self::near(log, checkpoints, until)?;
        let goal = replayer.goal(until)?;
        replayer.read_ahead(goal);
        replayer.fold.set_feeds_changes(false);
        while replayer.advance(until)?.is_some() {
            on_progress(replayer.position(), goal);
        }
        replayer.fold.set_feeds_changes(true);
        Ok(replayer)
    }

    /// Has another thread read, verify and decode the records up to `through`, while this one folds them.
    pub fn read_ahead(&mut self, through: Position) {
        self.source.read_ahead(through.min(self.end));
    }

    /// The fold, for choosing what it writes. Only the replayer may give it records.
    pub fn fold_mut(&mut self) -> &mut Fold {
        &mut self.fold
    }

    /// Returns the furthest position that the replayer may have to go to for `until`. It is an error if `until` lies
    /// beyond the journal's end, or behind the replayer.
    pub fn goal(&self, until: Until) -> Result<Position, Error> {
        let reached = &self.state().progress;
        match until {
            Until::Position(wanted) if wanted > self.end => Err(Error::TooShort { wanted, end: self.end }),
            _ if reached.position > 0 && !until.includes(reached.position, reached.time) => {
                Err(Error::Archived { base: reached.position, time: reached.time })
            }
            Until::Position(wanted) => Ok(wanted),
            _ => Ok(self.end),
        }
    }

    /// From now on, each batch says what its records did.
    pub fn keep_effects(&mut self) {
        self.fold.keep_effects();
    }

    /// The state after the last record that was applied.
    pub fn state(&self) -> &Arc<Snapshot> {
        self.fold.snapshot()
    }

    /// The position of the last record that was applied.
    pub fn position(&self) -> Position {
        self.state().progress.position
    }

    /// Applies one batch of records. Returns `None` if the replayer has reached `until` or its end.
    pub fn advance(&mut self, until: Until) -> Result<Option<ReplayedBatch>, Error> {
        self.advance_through(until, |_| false)
    }

    /// Works like [`Self::advance`], but goes no further than the first record for which `ends_batch` holds. So a
    /// caller can look at the state right after such a record.
    pub fn advance_through(
        &mut self,
        until: Until,
        ends_batch: impl Fn(&LogEntry) -> bool,
    ) -> Result<Option<ReplayedBatch>, Error> {
        let position = self.position();
        let mut clock = JournalClock::from_progress(&self.state().progress);
        if position >= self.end || !until.includes(position + 1, clock.time) {
            return Ok(None);
        }
        let mut entries = Vec::<LogEntry>::new();
        let mut records = Vec::new();
        let mut times = Vec::new();
        let mut hashes = Vec::new();
        if self.pending.is_empty() {
            self.pending = self.source.next_batch()?.into();
        }
        while let Some(DecodedEntry { entry: next, record, .. }) = self.pending.front() {
            let clock_after = clock.after(next);
            // Pruning starts a new batch, since it might delete jobs that the records before it have touched.
            let must_start_batch =
                !entries.is_empty() && matches!(record, Ok(Record { body: Some(Body::Prune(_)), .. }));
            if next.position > self.end || !until.includes(next.position, clock_after.time) || must_start_batch {
                break;
            }
            let DecodedEntry { entry, hash, record } = self.pending.pop_front().expect("it was just looked at");
            hashes.push(hash?);
            records.push(record);
            clock = clock_after;
            times.push(clock.time);
            let is_last = ends_batch(&entry);
            entries.push(entry);
            if is_last {
                break;
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        let folded = self.fold.apply_decoded(&entries, &hashes, records.into_iter())?;
        // The hash chain covers the log's own times, so they are replaced only after the fold has seen them.
        for (entry, time) in entries.iter_mut().zip(times) {
            entry.time = time.0;
        }
        Ok(Some(ReplayedBatch { entries, folded }))
    }
}

/// Some consecutive records and what they did. Whatever they touched is still in the state after them.
pub struct ReplayedBatch {
    /// The records, of which there is at least one. Their times are the journal's, which unlike the log's never go
    /// back.
    pub entries: Vec<LogEntry>,
    /// The records' outcomes, the changes that they made, and the state afterwards.
    pub folded: FoldedBatch,
}

impl ReplayedBatch {
    /// Returns the records that took effect, each with its outcome. The others were refused.
    pub fn accepted(&self) -> impl Iterator<Item = (&LogEntry, &RecordOutcome)> {
        let accepted = self.folded.outcomes.iter().filter_map(|(_, result)| result.as_ref().ok());
        accepted.map(|(position, outcome)| (&self.entries[(position - self.entries[0].position) as usize], outcome))
    }
}

/// Fills `directory` with the latest state within `until` that is at hand without applying any record.
///
/// That is a checkpoint from `checkpoints`, or else the one with which a journal begins that was made from a
/// state. If there is neither, the directory stays as it is.
pub fn seed_state(
    directory: &Path,
    log: &dyn Log,
    checkpoints: Option<&CheckpointStore>,
    until: Until,
) -> Result<(), Error> {
    if let Some(checkpoints) = checkpoints
        && checkpoints.restore_newest(directory, log, until)?
    {
        return Ok(());
    }
    if log.base() > 0 {
        Checkpoint::open(log.base_checkpoint()?)?.restore(directory)?;
    }
    Ok(())
}

/// A summary of the state that [`replay`] has reached.
pub struct Replayed {
    /// The position, time, hash and job counts after the last record.
    pub progress: Progress,
    /// A hash of the whole state, which is equal on every replica at the same position.
    pub digest: Hash,
}

/// Replays the journal from its beginning, trusting no checkpoint, for `muster replay`. `on_progress` gets the position
/// reached and the position to reach.
pub fn replay(log: &dyn Log, until: Until, on_progress: impl FnMut(Position, Position)) -> Result<Replayed, Error> {
    let replayer = Replayer::at(log, None, until, on_progress)?;
    Ok(Replayed { progress: replayer.state().progress.clone(), digest: replayer.state().digest()? })
}

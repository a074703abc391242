//! What the records of one batch read from and write to, until they are committed together.

use std::sync::Arc;

use muster_log::LogEntry;
use muster_model::change::Change;
use muster_model::job::Job;
use muster_model::{JobId, Position, Time, require};
use muster_proto::v1::Config;

use super::effects::RecordEffects;
use super::level::FormatLevel;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::keys::Table;
use crate::store::rows::Progress;
use crate::store::{RowBatch, Snapshot};

const MAX_CHANGES_RESERVED: usize = 16_384;

/// The open write to the store. Every handler gets it, as `tx`, beside the tables that the handler names.
pub struct Transaction {
    /// The state as of the last commit. It shows nothing of `batch`, so the types in `tables` remember what they have
    /// changed.
    pub stored: Arc<Snapshot>,
    /// The rows that the next commit writes.
    pub batch: RowBatch,
    /// The entries for the change feed, by which the scheduler and the executor API keep their views up to date.
    pub changes: Vec<Change>,
    /// Its position and time are those of the record that is being folded.
    pub progress: Progress,
    /// The configuration in force, or `None` until the first has been stored.
    pub config: Option<Arc<Config>>,
    /// The format level of the record that is being folded.
    pub level: FormatLevel,
    /// What that record has done so far, or `None` if nobody wants to know.
    pub effects: Option<RecordEffects>,
}

impl Transaction {
    pub fn begin(stored: Snapshot) -> Self {
        Self {
            batch: RowBatch::new(stored.database().clone()),
            changes: Vec::new(),
            progress: stored.progress.clone(),
            config: stored.config.clone(),
            level: FormatLevel(stored.progress.level),
            effects: None,
            stored: Arc::new(stored),
        }
    }

    /// The position of the record that is being folded.
    pub fn position(&self) -> Position {
        self.progress.position
    }

    /// The time of the record that is being folded. The fold reads no other clock.
    pub fn now(&self) -> Time {
        self.progress.time
    }

    /// Refuses a record that names its own position or a later one.
    pub fn check_past(&self, position: Position) -> Result<(), Error> {
        require!(position < self.position(), "the journal has not reached position {position}");
        Ok(())
    }

    /// Refuses a record from a scheduler that has lost the lead.
    pub fn check_epoch(&self, epoch: Position) -> Result<(), Error> {
        if epoch == self.progress.epoch { Ok(()) } else { Err(Refusal::OldEpoch.into()) }
    }

    /// Notes that this record may have taken away the only place where a queued job could run. The scheduler does not
    /// reject a job that was submitted before such a record for fitting nowhere.
    pub fn mark_fleet_narrowed(&mut self) {
        self.progress.fleet.narrowed = self.progress.position;
    }

    /// Notes that the job has just finished or been queued again. `ends_run` says whether it had a live run.
    pub fn note_ending(&mut self, id: JobId, job: &Job, ends_run: bool) {
        if let Some(effects) = &mut self.effects {
            effects.endings.add(id, job, ends_run);
        }
    }

    /// Returns what the record that has just been folded did. Its entries in `changes` begin at `first_change`.
    pub fn take_effects(&mut self, entry: &LogEntry, first_change: usize, is_accepted: bool) -> Option<RecordEffects> {
        let mut effects = std::mem::take(self.effects.as_mut()?);
        effects.add_changes(&self.changes[first_change..]);
        let Progress { position, time, hash, .. } = self.progress;
        Some(RecordEffects { position, time, hash, bytes: entry.bytes.clone(), is_accepted, ..effects })
    }

    /// Hands over the changes so far. The next batch is likely to have as many, and growing the list would copy them.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let room = (2 * self.changes.len()).min(MAX_CHANGES_RESERVED);
        std::mem::replace(&mut self.changes, Vec::with_capacity(room))
    }

    /// Writes the batch atomically with the position that it has reached, and takes a snapshot of the result.
    pub fn commit(&mut self) -> Result<(), Error> {
        if self.progress.fleet != self.stored.progress.fleet {
            self.changes.push(Change::FleetHistory(self.progress.fleet));
        }
        self.batch.put(&Table::Progress.key(), &self.progress);
        self.batch.write()?;
        let database = self.stored.database().clone();
        self.stored = Arc::new(Snapshot::new(database, self.progress.clone(), self.config.clone()));
        Ok(())
    }
}

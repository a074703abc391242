//! The runs that the journal has ended and that may still be on their nodes, using their grace period.
//!
//! The scheduler gives their room away at once. The executor API reads this table to know when the new leases may go
//! out.

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_model::change::{Change, LiveRun, StoppingRun};
use muster_model::{Name, RunId};

use crate::error::Error;
use crate::fold::transaction::Transaction;
use crate::store::Snapshot;
use crate::store::rows::StoppingRunRow;

/// Writes the stopping runs, and keeps their ids in memory.
#[derive(Default)]
pub struct StoppingRunTable {
    by_executor: HashMap<Name, BTreeSet<RunId>>,
}

impl StoppingRunTable {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let mut table = Self::default();
        for run in stored.stopping_runs()? {
            table.by_executor.entry(run.place.executor.clone()).or_default().insert(run.id);
        }
        Ok(table)
    }

    pub fn add(&mut self, tx: &mut Transaction, run: &LiveRun) {
        let LiveRun { id, shape_id, device, .. } = *run;
        let place = run.place.clone();
        self.by_executor.entry(place.executor.clone()).or_default().insert(id);
        let row = StoppingRunRow { id, place: place.clone(), shape: shape_id, device };
        tx.batch.put(&StoppingRunRow::key(&place.executor, id), &row);
        tx.changes.push(Change::RunStopping(StoppingRun { id, shape: run.shape.clone(), place, device }));
    }

    /// Does nothing unless the run is stopping on this executor.
    pub fn remove(&mut self, tx: &mut Transaction, executor: &str, run: RunId) {
        let Some(runs) = self.by_executor.get_mut(executor) else { return };
        if runs.remove(&run) {
            delete_row(tx, executor, run);
        }
        if runs.is_empty() {
            self.by_executor.remove(executor);
        }
    }

    /// Gives up on the runs of an executor from which no report is expected any more.
    pub fn remove_all(&mut self, tx: &mut Transaction, executor: &str) {
        for run in self.by_executor.remove(executor).unwrap_or_default() {
            delete_row(tx, executor, run);
        }
    }
}

fn delete_row(tx: &mut Transaction, executor: &str, run: RunId) {
    tx.batch.delete(&StoppingRunRow::key(executor, run));
    tx.changes.push(Change::RunStopped(run));
}

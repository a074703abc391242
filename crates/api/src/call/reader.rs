//! Reads the state for one call.

use std::sync::Arc;

use muster_executor_api::to_status;
use muster_ingester::{Error, Journal, Refusal, Snapshot};
use muster_model::check_name;
use muster_proto::api::Queue;
use tokio::sync::Semaphore;
use tonic::Status;

use super::replies::run_blocking;

/// How many calls of [`StateReader::scan`] may run at once on a replica.
const CONCURRENT_SCANS: usize = 2;

/// Reads the state that a call asks about: the present one, or that of a past position in the journal.
///
/// A replica may lag behind the log. So before it lists anything, or says that something does not exist, it must have
/// reached the log's end. [`Self::latest`] and [`Self::find`] see to that.
#[derive(Clone)]
pub struct StateReader {
    journal: Arc<Journal>,
    /// The state that all reads see, if the call is about the past.
    past: Option<Arc<Snapshot>>,
    scan_slots: Arc<Semaphore>,
}

impl StateReader {
    /// Makes a reader of the present. Its clones share one limit on scans.
    pub fn new(journal: Arc<Journal>) -> Self {
        Self { journal, past: None, scan_slots: Arc::new(Semaphore::new(CONCURRENT_SCANS)) }
    }

    /// Makes a reader of a past state.
    pub fn as_of(&self, past: Arc<Snapshot>) -> Self {
        Self { past: Some(past), ..self.clone() }
    }

    pub fn is_about_the_past(&self) -> bool {
        self.past.is_some()
    }

    /// The journal itself, whose snapshots are always of the present.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Returns the state without waiting, so it may lack the latest records.
    pub fn possibly_stale(&self) -> Arc<Snapshot> {
        self.past.clone().unwrap_or_else(|| self.journal.snapshot())
    }

    /// Returns the state at the log's end, or the past one that the call asks about.
    pub async fn latest(&self) -> Result<Arc<Snapshot>, Status> {
        match &self.past {
            Some(past) => Ok(past.clone()),
            None => self.present().await,
        }
    }

    /// Returns the state at the log's end, even if the call is about the past.
    pub async fn present(&self) -> Result<Arc<Snapshot>, Status> {
        self.journal.catch_up().await.map_err(to_status)
    }

    /// Looks something up, and waits for the log's end only if it is not found at once.
    pub async fn find<T>(
        &self,
        read: impl Fn(&Arc<Snapshot>) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Status> {
        let found = read(&self.possibly_stale()).map_err(to_status)?;
        if found.is_some() || self.is_about_the_past() {
            return Ok(found);
        }
        read(&self.present().await?).map_err(to_status)
    }

    /// Returns the queue, or fails with `NOT_FOUND`.
    pub async fn existing_queue(&self, name: &str) -> Result<Arc<Queue>, Status> {
        check_name("queue name", name).map_err(|invalid| to_status(invalid.into()))?;
        let queue = self.find(|snapshot| snapshot.queue(name)).await?;
        queue.ok_or_else(|| to_status(Refusal::UnknownQueue(name.into()).into()))
    }

    /// Runs a read of the [`Self::latest`] state on a thread of its own.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        let snapshot = self.latest().await?;
        run_blocking(move || read(&snapshot)).await?.map_err(to_status)
    }

    /// Runs work that reads something other than the state, under the same limit as [`Self::scan`].
    pub async fn run_as_scan<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        let slot = self.scan_slots.clone().acquire_owned().await.map_err(|_| to_status(Error::Stopping))?;
        // The slot goes with the work, so that it stays taken if the caller leaves.
        run_blocking(move || {
            let _slot = slot;
            work()
        })
        .await
    }

    /// Does a [`Self::scan`] if the read `may_scan`, and otherwise a [`Self::read`], which need not wait for its turn.
    pub async fn read_or_scan<T: Send + 'static>(
        &self,
        may_scan: bool,
        read: impl FnOnce(&Snapshot) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        if may_scan { self.scan(read).await } else { self.read(read).await }
    }

    /// Like [`Self::read`], for a read that may take seconds because it goes through every job or builds a scheduler's
    /// view. Only a few of these run at once, and the others wait.
    pub async fn scan<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        let snapshot = self.latest().await?;
        self.run_as_scan(move || read(&snapshot)).await?.map_err(to_status)
    }
}

//! Appends records to the journal for one call.

use std::sync::Arc;

use muster_auth::Caller;
use muster_executor_api::to_status;
use muster_ingester::{Error, Journal, RecordOutcome};
use muster_model::{Position, RecordId};
use muster_proto::v1::record::Body;
use tonic::Status;

/// Appends records that name the caller as their author. It checks no permission.
///
/// A write completes when the log has the record and this replica has folded it (applied it to its state). The fold may
/// still refuse the record, which makes the write fail.
#[derive(Clone)]
pub struct RecordWriter {
    journal: Arc<Journal>,
    caller: Arc<Caller>,
}

impl RecordWriter {
    pub fn new(journal: Arc<Journal>, caller: Arc<Caller>) -> Self {
        Self { journal, caller }
    }

    /// Refuses what the replicas of an earlier level could not follow. `what` names it in the error.
    pub fn require_level(&self, needed: u32, what: &str) -> Result<(), Status> {
        self.journal.snapshot().progress.require_level(needed, what).map_err(to_status)
    }

    pub async fn write(&self, body: Body) -> Result<(), Status> {
        self.write_with_id(RecordId::generate(), body).await.map(drop).map_err(to_status)
    }

    /// Writes a record whose id the caller needs to know, and returns its position and what the fold made of it.
    pub async fn write_with_id(&self, id: RecordId, body: Body) -> Result<(Position, RecordOutcome), Error> {
        self.journal.check_backpressure()?;
        self.journal.write_as(id, &*self.caller.principal, body).await
    }
}

//! Appends records to the journal on behalf of an executor.

use std::sync::Arc;

use muster_auth::Caller;
use muster_control::basis_of;
use muster_ingester::{Author, Error, Journal, RecordOutcome, Snapshot};
use muster_model::{Position, RecordId};
use muster_proto::v1::Basis;
use muster_proto::v1::record::Body;
use prost::Message;

/// Appends records that name the calling executor's principal as their author.
#[derive(Clone)]
pub struct ExecutorWriter {
    journal: Journal,
    caller: Arc<Caller>,
    basis: Option<Box<Basis>>,
}

impl ExecutorWriter {
    pub fn new(journal: Journal, caller: Arc<Caller>) -> Self {
        Self { journal, caller, basis: None }
    }

    /// A writer for reports whose retries were decided on `state`.
    pub fn deciding_on(&self, state: &Snapshot) -> Self {
        Self { basis: Some(basis_of(state)), ..self.clone() }
    }

    /// Starts the append at once, so records land in the order of the calls. The future completes when this replica has
    /// folded the record (applied it to its state).
    pub fn write(&self, body: Body) -> impl Future<Output = Result<(Position, RecordOutcome), Error>> + use<> {
        self.journal.write_as(RecordId::generate(), self.author(), body)
    }

    /// Like [`Self::write`], for a record whose events must not go to the events topic again.
    pub async fn write_already_published(&self, body: Body) -> Result<(Position, RecordOutcome), Error> {
        let author = Author { is_already_published: true, ..self.author() };
        self.journal.write_as(RecordId::generate(), author, body).await
    }

    fn author(&self) -> Author {
        let principal = if self.caller.is_anonymous() { "" } else { self.caller.principal.as_str() };
        Author { basis: self.basis.clone(), ..principal.into() }
    }
}

/// Splits a list into parts that each fit a record with room to spare, given that each item does.
pub fn split_for_records<M: Message>(items: Vec<M>) -> Vec<Vec<M>> {
    const PART_BYTES: usize = 512 << 10;
    const TAG_AND_LENGTH_BYTES: usize = 4;
    let mut parts = Vec::<Vec<M>>::new();
    let mut room = 0;
    for item in items {
        let size = item.encoded_len() + TAG_AND_LENGTH_BYTES;
        match parts.last_mut() {
            Some(part) if size <= room => part.push(item),
            _ => {
                parts.push(vec![item]);
                room = PART_BYTES;
            }
        }
        room = room.saturating_sub(size);
    }
    parts
}

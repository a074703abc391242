//! Submissions as their writers sent them, and the client ids that their jobs have taken.
//!
//! A client id is a name that a user gives a job, so that submitting it a second time to the same queue has no effect.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::{JobId, RecordId};
use muster_proto::v1::Submit;

use crate::error::Error;
use crate::fold::record::RecordHeader;
use crate::fold::transaction::Transaction;
use crate::store::keys::Table;
use crate::store::rows::SubmissionRow;
use crate::store::{Snapshot, Submission};

/// Writes submissions and client ids, and remembers those that the current batch has added until the store has them.
#[derive(Default)]
pub struct SubmissionTables {
    uncommitted_records: HashSet<RecordId>,
    /// By the key in [`Table::ClientIds`].
    uncommitted_client_ids: HashMap<Vec<u8>, JobId>,
}

impl SubmissionTables {
    pub fn contains(&self, id: RecordId, stored: &Snapshot) -> Result<bool, Error> {
        Ok(self.uncommitted_records.contains(&id) || stored.get::<()>(&SubmissionRow::key(id))?.is_some())
    }

    /// Stores the record's bytes, from which readers get the jobs' specs. The decoded form goes into the readers'
    /// cache.
    pub fn insert(&mut self, tx: &mut Transaction, record: &RecordHeader, submit: Submit) {
        let time = tx.now();
        tx.batch.put(&SubmissionRow::key(record.id), &SubmissionRow { time, record: record.bytes });
        self.uncommitted_records.insert(record.id);
        let submission = Arc::new(Submission { time, owner: record.principal.to_owned(), submit });
        if let Some(effects) = &mut tx.effects {
            effects.submission = Some((record.id, submission.clone()));
        }
        tx.stored.database().submissions().insert(record.id, submission, record.bytes.len());
    }

    /// Gives the client id to `job`, unless an earlier job has it, which is then returned. An empty id names nothing.
    pub fn claim_client_id(
        &mut self,
        tx: &mut Transaction,
        queue: &str,
        client_id: &str,
        job: JobId,
    ) -> Result<Option<JobId>, Error> {
        let original = self.holder_of_client_id(&tx.stored, queue, client_id)?;
        if original.is_none() && !client_id.is_empty() {
            let key = Table::client_id(queue, client_id);
            tx.batch.put(&key, &job);
            self.uncommitted_client_ids.insert(key.as_ref().to_vec(), job);
        }
        Ok(original)
    }

    pub fn holder_of_client_id(&self, stored: &Snapshot, queue: &str, client_id: &str) -> Result<Option<JobId>, Error> {
        if client_id.is_empty() {
            return Ok(None);
        }
        let key = Table::client_id(queue, client_id);
        self.uncommitted_client_ids.get(key.as_ref()).map_or_else(|| stored.get(&key), |&holder| Ok(Some(holder)))
    }

    /// Called at a commit, after which the store has everything.
    pub fn clear_uncommitted(&mut self) {
        *self = Self::default();
    }
}

//! Checks the permissions that depend on a queue or a job.
//!
//! A queue grants verbs, such as `submit`, `cancel` and `watch`, to users and groups. A global permission stands in for
//! a verb on every queue, and a job's owner has some rights without either. Permissions are always those of the
//! present, even in a call about the past.

use std::sync::Arc;

use muster_auth::{Caller, Permission, Verb};
use muster_executor_api::to_status;
use muster_ingester::{ListedJob, Snapshot};
use muster_model::JobId;
use muster_query::listing::QueueVisibility;
use muster_query::permissions::is_allowed;
use parking_lot::Mutex;
use tonic::Status;

use super::job_scope::JobScope;
use super::reader::StateReader;
use super::replies::job_not_found;

/// Checks what one call's caller may do. A refusal is `PERMISSION_DENIED`.
#[derive(Clone)]
pub struct AccessControl {
    caller: Arc<Caller>,
    reader: StateReader,
    /// `Some` for a long-lived call, which must end if the caller loses one of these verbs.
    used_verbs: Option<Arc<UsedVerbs>>,
}

impl AccessControl {
    pub fn new(caller: Arc<Caller>, reader: StateReader, used_verbs: Option<Arc<UsedVerbs>>) -> Self {
        Self { caller, reader, used_verbs }
    }

    pub fn caller(&self) -> &Arc<Caller> {
        &self.caller
    }

    async fn has_verb(&self, verb: Verb, queue: &str) -> Result<bool, Status> {
        is_allowed(self.reader.journal(), &self.caller, verb, queue).await.map_err(to_status)
    }

    /// Requires the verb on the queue.
    pub async fn require(&self, verb: Verb, queue: &str) -> Result<(), Status> {
        if !self.has_verb(verb, queue).await? {
            return Err(Status::permission_denied(self.caller.refusal_message(verb, queue)));
        }
        if let Some(used_verbs) = &self.used_verbs {
            used_verbs.add(verb, queue);
        }
        Ok(())
    }

    /// Requires the right to see what the scheduler has given one queue or, with `None`, every queue.
    pub async fn require_shares(&self, queue: Option<&str>) -> Result<(), Status> {
        match queue {
            Some(queue) if !self.caller.has(Permission::ViewCluster) => self.require(Verb::Watch, queue).await,
            _ => self.caller.require(Permission::ViewCluster),
        }
    }

    /// Requires the right to read each of these jobs. Its owner has that, and so has whoever may watch its queue.
    pub async fn require_reading(&self, state: &Snapshot, jobs: &[ListedJob]) -> Result<(), Status> {
        if self.caller.may(Verb::Watch, None) {
            return Ok(());
        }
        for submitted_together in jobs.chunk_by(|job, next| job.id.record() == next.id.record()) {
            let ListedJob { id, queue, .. } = &submitted_together[0];
            let is_owner = self.caller.is_owner(&state.submission(*id).map_err(to_status)?.owner);
            if !is_owner && !self.has_verb(Verb::Watch, queue).await? {
                let principal = &self.caller.principal;
                return Err(Status::permission_denied(format!(
                    "{principal:?} neither owns job {id} nor may watch its queue"
                )));
            }
        }
        Ok(())
    }

    /// Looks up a job in the latest state, and requires the right to read it if it exists.
    pub async fn find_readable_job(&self, id: JobId) -> Result<Option<ListedJob>, Status> {
        let state = self.reader.latest().await?;
        let found = state.job(id).map_err(to_status)?;
        self.require_reading(&state, found.as_slice()).await?;
        Ok(found)
    }

    /// Like [`Self::find_readable_job`], but a missing job is `NOT_FOUND`.
    pub async fn readable_job(&self, id: JobId) -> Result<ListedJob, Status> {
        self.find_readable_job(id).await?.ok_or_else(|| job_not_found(id))
    }

    /// Looks up a job, and requires that the caller submitted it. No permission stands in for that, since whoever writes
    /// a job's input may act as its owner. Anonymous callers cannot be told apart, so they need the right to submit.
    pub async fn own_job(&self, id: JobId) -> Result<ListedJob, Status> {
        let state = self.reader.latest().await?;
        let listed = state.job(id).map_err(to_status)?.ok_or_else(|| job_not_found(id))?;
        let principal = &self.caller.principal;
        if state.submission(id).map_err(to_status)?.owner != *principal {
            return Err(Status::permission_denied(format!("{principal:?} does not own job {id}")));
        }
        if self.caller.is_anonymous() {
            self.require(Verb::Submit, &listed.queue).await?;
        }
        Ok(listed)
    }

    /// Checks the names of a job set, and requires the right to watch its queue.
    pub async fn watchable_job_set(&self, queue: String, job_set: String) -> Result<JobScope, Status> {
        let scope = JobScope::job_set(&self.reader, queue, job_set).await?;
        self.require(Verb::Watch, &scope.queue).await?;
        Ok(scope)
    }

    /// Says which queues a list may show. A list of one queue is refused to a caller who may not watch that queue. With
    /// an empty name, the list is limited to the queues that the caller may watch.
    pub async fn visibility(&self, queue: &str) -> Result<QueueVisibility, Status> {
        if !queue.is_empty() {
            self.require(Verb::Watch, queue).await?;
        } else if !self.caller.may(Verb::Watch, None) {
            return Ok(QueueVisibility::limited_to(self.caller.clone(), self.reader.present().await?));
        }
        Ok(QueueVisibility::unlimited())
    }
}

/// A verb on one queue.
#[derive(Clone)]
pub struct QueueVerb {
    pub verb: Verb,
    pub queue: String,
}

/// The verbs that a long-lived call has needed so far. They are checked again whenever permissions change.
#[derive(Default)]
pub struct UsedVerbs(Mutex<Vec<QueueVerb>>);

impl UsedVerbs {
    fn add(&self, verb: Verb, queue: &str) {
        let mut verbs = self.0.lock();
        if !verbs.iter().any(|used| used.verb == verb && used.queue == queue) {
            verbs.push(QueueVerb { verb, queue: queue.into() });
        }
    }

    pub fn list(&self) -> Vec<QueueVerb> {
        self.0.lock().clone()
    }
}

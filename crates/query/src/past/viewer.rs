//! Limits an answer about the past to what its caller may see.

use std::cell::RefCell;
use std::sync::Arc;

use muster_auth::{Caller, Permission, Verb};
use muster_index::Error;
use muster_ingester::Snapshot;

use crate::listing::QueueVisibility;

/// Whoever asks. Their permissions are those of the present.
pub struct Viewer {
    /// This is `None` for somebody who reads the journal itself.
    caller: Option<Arc<Caller>>,
    queues: RefCell<QueueVisibility>,
}

impl Viewer {
    /// For somebody who reads the journal itself, and so sees everything.
    pub fn unlimited() -> Self {
        Self { caller: None, queues: RefCell::new(QueueVisibility::unlimited()) }
    }

    pub fn of(caller: Arc<Caller>, present: Arc<Snapshot>) -> Self {
        let queues = if caller.may(Verb::Watch, None) {
            QueueVisibility::unlimited()
        } else {
            QueueVisibility::limited_to(caller.clone(), present)
        };
        Self { caller: Some(caller), queues: RefCell::new(queues) }
    }

    /// Whether some queues' jobs may be hidden.
    pub fn is_limited(&self) -> bool {
        !self.queues.borrow().is_unlimited()
    }

    pub fn may_watch(&self, queue: &str) -> Result<bool, Error> {
        Ok(self.queues.borrow_mut().includes(queue)?)
    }

    pub fn may_see_jobs(&self, queue: &str, owner: &str) -> Result<bool, Error> {
        Ok(self.may_watch(queue)? || self.caller.as_ref().is_some_and(|caller| caller.is_owner(owner)))
    }

    /// Whether they may see nodes, the configuration and every queue's settings.
    pub fn may_view_cluster(&self) -> bool {
        self.caller.as_ref().is_none_or(|caller| caller.has(Permission::ViewCluster))
    }

    pub fn require_watching(&self, queue: &str) -> Result<(), Error> {
        match &self.caller {
            Some(caller) if !self.may_watch(queue)? => Err(Error::Denied(caller.refusal_message(Verb::Watch, queue))),
            _ => Ok(()),
        }
    }

    pub fn require_viewing_cluster(&self) -> Result<(), Error> {
        let Some(caller) = &self.caller else { return Ok(()) };
        caller.require(Permission::ViewCluster).map_err(|status| Error::Denied(status.message().into()))
    }

    /// `name` is how the jobs were asked for.
    pub fn require_seeing_jobs(&self, queue: &str, owner: &str, name: &dyn std::fmt::Display) -> Result<(), Error> {
        match &self.caller {
            Some(caller) if !self.may_see_jobs(queue, owner)? => {
                Err(Error::Denied(format!("{:?} neither owns job {name} nor may watch its queue", caller.principal)))
            }
            _ => Ok(()),
        }
    }
}

//! Makes the decisions again that are not rounds, with the code of `muster_control` that their writers have used.
//!
//! `retries` has what becomes of a run that ended badly, `deadlines` what falls due with time, and `workloads` the
//! steps of workloads. Each shows that a record follows from the state which it names. None shows that a record which
//! was due has been written.

mod deadlines;
mod retries;
mod workloads;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use muster_ingester::Snapshot;
use muster_model::change::{Change, NodeState};
use muster_model::object::ObjectRef;
use muster_proto::v1::record::Body;
use muster_proto::v1::{ObjectKey, Record};
use muster_replay::Error;
use muster_workloads::cluster;

use self::deadlines::DueRecords;
use self::workloads::StepChecker;
use crate::report::Discrepancy;

/// Whether a record that looks like a decision is one. A server also keeps notes in the memory of the configuration.
pub fn is_decided_by_policy(record: &Record) -> bool {
    let is_configuration = |key: &ObjectKey| ObjectRef::from(key.clone()) == cluster::key();
    !matches!(&record.body, Some(Body::ChangeObject(change)) if change.key.as_ref().is_some_and(is_configuration))
}

/// Checks the records that have read one state.
pub struct DecisionChecker {
    state: Arc<Snapshot>,
    nodes: NodeCache,
    due: DueRecords,
    steps: StepChecker,
}

impl DecisionChecker {
    pub fn new(state: Arc<Snapshot>, nodes: NodeCache) -> Self {
        Self { state, nodes, due: DueRecords::default(), steps: StepChecker::default() }
    }

    /// Returns how the record differs from what is decided on the state. `changes` are those of the record's batch.
    pub fn check(&mut self, record: &Record, changes: &[Change]) -> Result<Option<Discrepancy>, Error> {
        let state = &*self.state;
        match &record.body {
            Some(Body::RunReports(sent)) => retries::check(state, &self.nodes, &sent.reports, changes),
            Some(Body::Prune(prune)) => deadlines::check_prune(state, prune),
            Some(Body::ChangeObject(_) | Body::Submit(_)) => self.steps.check(state, record),
            Some(body) => self.due.check(state, body),
            None => Ok(None),
        }
    }

    /// Whether release 0.1.0 has written the record. That release does not say what it has read, and had other rules.
    /// Its replicas cannot follow a journal beyond level 1, so from then on no record is excused in this way.
    pub fn is_from_first_release(&self, record: &Record) -> bool {
        record.writer_level <= 1 && record.basis.is_none() && self.state.progress.level == 1
    }
}

/// The fleet's nodes, which are read when a retry first needs them. All states share them until a node changes.
#[derive(Clone, Default)]
pub struct NodeCache(Rc<OnceCell<Vec<NodeState>>>);

impl NodeCache {
    pub fn follow(&mut self, changes: &[Change]) {
        if changes.iter().any(|change| matches!(change, Change::NodePut(_) | Change::NodeRemoved(_))) {
            *self = Self::default();
        }
    }

    fn nodes_of(&self, state: &Snapshot) -> Result<&[NodeState], Error> {
        if let Some(nodes) = self.0.get() {
            return Ok(nodes);
        }
        let nodes = state.nodes()?;
        Ok(self.0.get_or_init(|| nodes))
    }
}

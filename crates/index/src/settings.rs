//! Every version of the configuration, of queues, quotas and retry policies, and of nodes.
//!
//! A record says only what a setting's new value is, and a history also shows the old one.

use std::sync::Arc;

use muster_ingester::Snapshot;
use muster_ingester::effects::RecordEffects;
use muster_ingester::store::rows::Proto;
use muster_model::change::{Change, NodeState};
use muster_model::{Name, Position, Time, quota};
use muster_proto::api::{Queue, RetryPolicy};
use muster_proto::v1::quota_change::Kind as QuotaKind;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Config, Node, NodeChanges, QuotaChange, QuotaTerms, Record, Silence};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database::{RowReader, RowWriter};
use crate::error::Error;
use crate::rows::{AdministrativeChange, Table, Term};

/// Something that has versions.
#[derive(Serialize)]
enum Setting<'a> {
    Config,
    Queue(&'a str),
    QuotaOfQueue(&'a str),
    RetryPolicy(&'a str),
    Node { name: &'a str, executor: &'a str },
}

/// A node from one record on.
#[derive(Serialize, Deserialize)]
pub struct NodeVersion {
    pub node: Proto<Node>,
    pub departure: Option<Time>,
    pub is_executor_silent: bool,
}

impl NodeVersion {
    fn of(state: &NodeState) -> Self {
        Self { node: Proto(state.node.clone()), departure: state.departure, is_executor_silent: state.executor_silent }
    }
}

/// Reads the settings as they were after one record.
pub struct SettingsAt<'a> {
    pub(crate) rows: &'a RowReader<'a>,
    pub(crate) position: Position,
}

impl SettingsAt<'_> {
    pub fn config(&self) -> Result<Option<Arc<Config>>, Error> {
        Ok(self.get(Setting::Config)?.map(|Proto(config)| config))
    }

    pub fn queue(&self, name: &str) -> Result<Option<Arc<Queue>>, Error> {
        Ok(self.get(Setting::Queue(name))?.map(|Proto(queue)| queue))
    }

    pub fn quota_of_queue(&self, name: &str) -> Result<Option<QuotaTerms>, Error> {
        let change: Option<Proto<QuotaChange>> = self.get(Setting::QuotaOfQueue(name))?;
        Ok(change.and_then(|Proto(change)| quota::terms(&change).cloned()))
    }

    pub fn retry_policy(&self, name: &str) -> Result<Option<Arc<RetryPolicy>>, Error> {
        Ok(self.get(Setting::RetryPolicy(name))?.map(|Proto(policy)| policy))
    }

    pub fn node(&self, name: &str, executor: &str) -> Result<Option<NodeVersion>, Error> {
        self.get(Setting::Node { name, executor })
    }

    /// Whether there has been such a node by now, even if it has gone.
    pub fn has_had_node(&self, name: &str, executor: &str) -> Result<bool, Error> {
        let setting = Setting::Node { name, executor };
        let mut versions = self.rows.scan::<(), ()>(Table::Versions, &setting, &newest_first(self.position));
        Ok(versions.next().transpose()?.is_some())
    }

    fn get<T: DeserializeOwned + 'static>(&self, setting: Setting) -> Result<Option<T>, Error> {
        let mut versions = self.rows.scan::<(), Option<T>>(Table::Versions, &setting, &newest_first(self.position));
        Ok(versions.next().transpose()?.and_then(|((), value)| value))
    }
}

fn newest_first(position: Position) -> [u8; 8] {
    (!position).to_be_bytes()
}

/// Writes the versions that one record has made.
pub(crate) struct VersionWriter<'a> {
    pub batch: &'a mut RowWriter,
    pub position: Position,
}

impl VersionWriter<'_> {
    /// Writes the settings of the state with which an index begins, and returns the terms that exist in it.
    pub fn add_state(&mut self, state: &Snapshot) -> Result<Vec<Term>, Error> {
        let mut terms = Vec::new();
        self.put(Setting::Config, state.config.clone().map(Proto));
        for queue in state.queues()? {
            terms.push(Term::QueueSettings(queue.name.as_str().into()));
            self.add_change(&Change::QueuePut(queue));
        }
        for quota in state.quotas()? {
            self.add_change(&Change::Quota(quota));
        }
        for policy in state.retry_policies()? {
            self.put(Setting::RetryPolicy(&policy.name), Some(Proto(policy.clone())));
        }
        for node in state.nodes()? {
            terms.push(Term::Node(node.place.node.clone()));
            self.add_change(&Change::NodePut(node));
        }
        Ok(terms)
    }

    /// Returns what a history needs to know of the record, unless it is only about jobs or has changed nothing.
    pub fn add_record(&mut self, effects: &RecordEffects) -> Option<AdministrativeChange> {
        let is_about_a_policy =
            || effects.is_accepted && matches!(Record::kind_of(&effects.bytes), "putRetryPolicy" | "deleteRetryPolicy");
        if effects.setting_changes.is_empty() && effects.closed_job_set.is_none() && !is_about_a_policy() {
            return None;
        }
        let nodes = effects.setting_changes.iter().filter_map(|change| self.add_change(change)).collect();
        let Record { principal, body, .. } = Record::decode(&effects.bytes[..]).ok()?;
        let body = match body? {
            // The configuration and quotas are objects too, whose record carries what the change means.
            Body::ChangeObject(change) => change.config.map(Body::Configure).or(change.quota.map(Body::ChangeQuota))?,
            Body::NodeChanges(_) => Body::NodeChanges(NodeChanges::default()),
            Body::Silence(_) => Body::Silence(Silence::default()),
            body => body,
        };
        match &body {
            Body::PutRetryPolicy(new) => self.put(Setting::RetryPolicy(&new.name), Some(Proto::new(new.clone()))),
            Body::DeleteRetryPolicy(deletion) => self.put(Setting::RetryPolicy(&deletion.name), None::<()>),
            _ => {}
        }
        let record = Proto::new(Record { principal, body: Some(body), ..Default::default() });
        Some(AdministrativeChange { record, nodes })
    }

    /// Returns the name and the executor of the node, if the change is about one.
    fn add_change(&mut self, change: &Change) -> Option<(Name, Name)> {
        let (place, version) = match change {
            Change::NodePut(state) => (&state.place, Some(NodeVersion::of(state))),
            Change::NodeRemoved(place) => (place, None),
            _ => {
                self.add_change_of_setting(change);
                return None;
            }
        };
        self.put(Setting::Node { name: &place.node, executor: &place.executor }, version);
        Some((place.node.clone(), place.executor.clone()))
    }

    fn add_change_of_setting(&mut self, change: &Change) {
        match change {
            Change::Config(config) => self.put(Setting::Config, Some(Proto(config.clone()))),
            Change::QueuePut(queue) => self.put(Setting::Queue(&queue.name), Some(Proto(queue.clone()))),
            Change::QueueDeleted(name) => self.put(Setting::Queue(name), None::<()>),
            Change::Quota(quota) if quota.kind() == QuotaKind::Queue => {
                self.put(Setting::QuotaOfQueue(&quota.name), Some(Proto(quota.clone())))
            }
            _ => {}
        }
    }

    fn put(&mut self, setting: Setting, value: Option<impl Serialize>) {
        self.batch.put(Table::Versions, &(setting, newest_first(self.position)), &value);
    }
}

impl AdministrativeChange {
    /// Returns the queue that the record is about, if any.
    pub fn queue(&self) -> Option<&str> {
        match self.record.0.body.as_ref()? {
            Body::PutQueue(put) => Some(&put.queue.as_ref()?.name),
            Body::CordonQueue(cordon) => Some(&cordon.name),
            Body::DeleteQueue(deletion) => Some(&deletion.name),
            Body::ChangeQuota(change) if change.kind() == QuotaKind::Queue => Some(&change.name),
            Body::CloseJobSet(closing) => Some(&closing.queue),
            _ => None,
        }
    }

    /// Returns the terms by which the record is found, apart from its author.
    pub(crate) fn terms(&self) -> Vec<Term> {
        let mut terms: Vec<_> = self.nodes.iter().map(|(name, _)| Term::Node(name.clone())).collect();
        match (&self.record.0.body, self.queue().map(Name::from)) {
            (Some(Body::CloseJobSet(closing)), Some(queue)) => {
                terms.extend([Term::JobSet(queue.clone(), closing.job_set.as_str().into()), Term::Queue(queue)])
            }
            (_, Some(queue)) => terms.push(Term::QueueSettings(queue)),
            _ if self.nodes.is_empty() => terms.push(Term::Settings),
            _ => {}
        }
        terms
    }
}

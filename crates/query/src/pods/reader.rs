//! Lists the members' Pods that one caller asks for and may see, and finds those that have changed.
//!
//! The state keeps no earlier versions of jobs. So a later page, or a change, shows a Pod as it is now. What has
//! changed since a position follows from the facts from which events are made.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use muster_auth::Caller;
use muster_ingester::store::facts::{FactBlock, FactKind};
use muster_ingester::store::keys::Table;
use muster_ingester::store::rows::OutboxEntry;
use muster_ingester::{Error, ListPosition, ObjectEvent, Snapshot};
use muster_model::object::{Object, ObjectRef};
use muster_model::{JobId, Position};
use muster_workloads::ObjectKind;
use muster_workloads::selector::Selector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::member::{MemberPod, PodDetail};
use super::workload::{WorkloadPods, kinds_with_member_pods};
use crate::listing::QueueVisibility;

/// The labels by which tools ask for one workload's Pods. All of a workload's members agree in them, so one member
/// can rule out the rest.
const WORKLOAD_LABELS: [&str; 5] = [
    muster_workloads::member::UID_LABEL,
    "batch.kubernetes.io/job-name",
    "job-name",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
];

/// The last Pod of a page.
#[derive(Serialize, Deserialize)]
pub struct PodListPosition {
    workload: ObjectRef,
    job: ListPosition,
}

/// Of the changes at one position, deletions go first, since another Pod may take the name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum UpdateKind {
    Deleted,
    Added,
    Modified,
}

/// What has become of a Pod or another object, as a watch tells it.
pub struct ObjectUpdate {
    /// The last record that changed it.
    pub position: Position,
    pub kind: UpdateKind,
    pub document: Value,
}

/// Reads members' Pods from one snapshot.
pub struct PodReader<'a> {
    pub snapshot: &'a Snapshot,
    pub caller: &'a Caller,
    pub visibility: QueueVisibility,
    /// Empty for all namespaces.
    pub namespace: &'a str,
    pub selector: &'a Selector,
    pub detail: PodDetail,
}

impl PodReader<'_> {
    /// Adds Pods to `documents` until that has `limit`, by workload and then in order of submission. If more follow,
    /// this returns where to go on.
    pub fn fill_page(
        &mut self,
        documents: &mut Vec<Value>,
        after: Option<PodListPosition>,
        limit: usize,
    ) -> Result<Option<PodListPosition>, Error> {
        let snapshot = self.snapshot;
        let version = snapshot.progress.position;
        let mut last = None;
        let mut has_more = false;
        for kind in kinds_with_member_pods() {
            let namespace = self.namespace;
            let mut add_workload = |object: Object, after: Option<&ListPosition>| {
                if !self.may_see(&object.owner, &object.queue)? {
                    return Ok(Continue(()));
                }
                let key = object.key.clone();
                let mut is_first = true;
                WorkloadPods::load(snapshot, kind, object)?.for_each(after, |member| {
                    if std::mem::take(&mut is_first) && !self.may_want_workload_of(&member) {
                        return Ok(Break(()));
                    }
                    if member.is_deleted() || !self.may_see(&member.submission.owner, &member.listed.queue)? {
                        return Ok(Continue(()));
                    }
                    let outline = member.outline(version);
                    if !self.selector.matches(&outline) {
                        return Ok(Continue(()));
                    }
                    has_more = documents.len() >= limit;
                    if has_more {
                        return Ok(Break(()));
                    }
                    documents.push(self.complete(&member, outline)?);
                    last = Some(PodListPosition { workload: key.clone(), job: member.listed.list_position() });
                    Ok(Continue(()))
                })?;
                Ok(if has_more { Break(()) } else { Continue(()) })
            };
            let resumed = after.as_ref().filter(|after| *after.workload.resource >= *kind.resource);
            if let Some(PodListPosition { workload, job }) = resumed {
                if workload.resource != kind.resource {
                    continue;
                }
                let object = snapshot.object(workload)?.filter(|_| is_in(namespace, workload));
                if object.map(|object| add_workload(object, Some(job))).transpose()?.is_some_and(|flow| flow.is_break())
                {
                    break;
                }
            }
            let after_key = resumed.map(|after| &after.workload);
            snapshot
                .for_each_object((kind.resource, namespace), version, after_key, |object| add_workload(object, None))?;
            if has_more {
                break;
            }
        }
        Ok(last.filter(|_| has_more))
    }

    /// Returns the Pods that the records after `after`, and up to `through`, have changed. They come in no order.
    pub fn changes(&mut self, after: Position, through: Position) -> Result<Vec<ObjectUpdate>, Error> {
        let snapshot = self.snapshot;
        let mut changes = Vec::new();
        for (key, positions) in self.changed_jobs(after, through)? {
            let (Some(kind), Some(object)) = (self.kind_if_wanted(&key), snapshot.object(&key)?) else { continue };
            let workload = WorkloadPods::load(snapshot, kind, object)?;
            for listed in snapshot.jobs(positions.keys().copied().collect())? {
                let Some(member) = workload.member(listed)? else { continue };
                let kind = if member.is_deleted() {
                    UpdateKind::Deleted
                } else if workload.is_replaced(member.listed.id) {
                    continue;
                } else if member.listed.position > after && member.restarts == 0 {
                    UpdateKind::Added
                } else {
                    UpdateKind::Modified
                };
                changes.extend(self.change(&member, kind, positions[&member.listed.id])?);
            }
        }
        snapshot.for_each_object_event(after, |position, ObjectEvent { key, before, after }| {
            if position > through {
                return Ok(Break(()));
            }
            if let (Some(kind), Some(deleted), None) = (self.kind_if_wanted(&key), before, after) {
                let mut latest_by_name = BTreeMap::new();
                WorkloadPods::with_every_job(snapshot, kind, deleted).for_each(None, |member| {
                    latest_by_name.insert(member.name(), member);
                    Ok(Continue(()))
                })?;
                for member in latest_by_name.values() {
                    changes.extend(self.change(member, UpdateKind::Deleted, position)?);
                }
            }
            Ok(Continue(()))
        })?;
        Ok(changes)
    }

    /// Returns, by workload, the jobs that these records have facts about, each with the position of its last.
    fn changed_jobs(
        &self,
        after: Position,
        through: Position,
    ) -> Result<BTreeMap<ObjectRef, BTreeMap<JobId, Position>>, Error> {
        let mut by_workload = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut outbox = self.snapshot.scan_after(Table::Outbox, after);
        while let Some((mut key, OutboxEntry { job_sets, .. })) = outbox.next()?
            && let position = key.number()
            && position <= through
        {
            for (queue, job_set) in job_sets {
                let Some(workload) = ObjectRef::from_job_set(&job_set) else { continue };
                if !is_in(self.namespace, &workload) {
                    continue;
                }
                let block = self.snapshot.get::<FactBlock>(&Table::Facts.within(&queue, &job_set).number(position))?;
                let jobs = by_workload.entry(workload).or_default();
                for fact in block.into_iter().flat_map(|block| block.facts) {
                    let count = match fact.kind {
                        FactKind::Submitted { count } => count,
                        FactKind::Utilisation { .. } | FactKind::Ingress { .. } => 0,
                        _ => 1,
                    };
                    jobs.extend((fact.run.job().0..).take(count as usize).map(|id| (JobId(id), position)));
                }
            }
        }
        Ok(by_workload)
    }

    /// Labels never change, but a Pod may have ceased to have the fields that are selected. It then counts as deleted.
    fn change(
        &mut self,
        member: &MemberPod,
        kind: UpdateKind,
        position: Position,
    ) -> Result<Option<ObjectUpdate>, Error> {
        if !self.may_see(&member.submission.owner, &member.listed.queue)? {
            return Ok(None);
        }
        let outline = member.outline(position);
        let kind = if self.selector.matches(&outline) {
            kind
        } else if kind != UpdateKind::Added && self.selector.matches_metadata(&outline) {
            UpdateKind::Deleted
        } else {
            return Ok(None);
        };
        Ok(Some(ObjectUpdate { position, kind, document: self.complete(member, outline)? }))
    }

    fn kind_if_wanted(&self, workload: &ObjectRef) -> Option<&'static ObjectKind> {
        let kind = kinds_with_member_pods().into_iter().find(|kind| kind.resource == workload.resource);
        kind.filter(|_| is_in(self.namespace, workload))
    }

    fn may_see(&mut self, owner: &str, queue: &str) -> Result<bool, Error> {
        Ok(self.caller.is_owner(owner) || self.visibility.includes(queue)?)
    }

    fn may_want_workload_of(&self, member: &MemberPod) -> bool {
        self.selector.matches_labels_among(&member.labels(), &WORKLOAD_LABELS)
    }

    fn complete(&self, member: &MemberPod, mut outline: Value) -> Result<Value, Error> {
        if self.detail == PodDetail::Whole {
            member.add_spec(&mut outline, self.caller)?;
        }
        Ok(outline)
    }
}

fn is_in(namespace: &str, workload: &ObjectRef) -> bool {
    namespace.is_empty() || workload.namespace == namespace
}

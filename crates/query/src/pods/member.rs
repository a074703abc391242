//! One member of a workload as a Pod: its name, its labels and its document.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_ingester::{Error, ListedJob, Submission};
use muster_model::job::JobState;
use muster_model::privacy::{self, Viewer};
use muster_model::spec::{JOB_ID_LABEL, fill_templates};
use muster_model::{Invalid, Position};
use muster_proto::json::to_json;
use muster_proto::v1::{JobSpec, Membership};
use muster_workloads::kinds::KindFamily;
use muster_workloads::{ObjectKind, member};
use serde_json::{Value, json};

use super::status::pod_status;
use crate::listing::current_place;
use crate::spec::own_spec;

/// How much of a Pod's spec a reader needs.
#[derive(Clone, Copy, PartialEq)]
pub enum PodDetail {
    /// Only the node, which is enough for a table and for selectors.
    Node,
    Whole,
}

/// A job that is a member of a workload.
pub struct MemberPod {
    pub listed: ListedJob,
    pub(super) submission: Arc<Submission>,
    pub(super) workload_kind: &'static ObjectKind,
    /// How many jobs have had the Pod's name before this one, and have failed.
    pub(super) restarts: u32,
}

impl MemberPod {
    fn shared_spec(&self) -> &JobSpec {
        self.submission.spec(self.listed.id)
    }

    pub(super) fn membership(&self) -> &Membership {
        self.shared_spec().membership.as_ref().expect("only a member is made into a Pod")
    }

    pub(super) fn index(&self) -> u32 {
        self.submission.job(self.listed.id).index
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.listed.job.state == JobState::Cancelled
    }

    /// The name leads back to the job without any index: it has the job's id, or the workload's name and a slot.
    pub fn name(&self) -> String {
        let membership = self.membership();
        let workload = &membership.name;
        let index = self.index();
        match self.workload_kind.family {
            KindFamily::Job if membership.indexed => format!("{workload}-{index}-{}", self.listed.id),
            KindFamily::Job => format!("{workload}-{}", self.listed.id),
            _ => member::pod_name(membership, index).unwrap_or_else(|| {
                let hash = self.shared_spec().labels.get("pod-template-hash").map_or("", String::as_str);
                format!("{workload}-{hash}-{index}")
            }),
        }
    }

    /// The job's id in the form of a UUID.
    pub fn uid(&self) -> String {
        self.listed.id.run(0).text()
    }

    /// Returns the member's own spec without its pod, which is the costly part.
    fn own_metadata(&self) -> JobSpec {
        let JobSpec { labels, annotations, membership, .. } = self.shared_spec();
        let mut own = JobSpec {
            labels: fill_templates(labels, self.listed.id),
            annotations: fill_templates(annotations, self.listed.id),
            membership: membership.clone(),
            ..Default::default()
        };
        member::specialize_member(&mut own, self.index());
        own.labels.insert(JOB_ID_LABEL.into(), self.listed.id.text());
        own
    }

    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        self.own_metadata().labels
    }

    /// Returns the Pod with [`PodDetail::Node`]. `version` becomes its `resourceVersion`.
    pub fn outline(&self, version: Position) -> Value {
        let JobSpec { labels, annotations, .. } = self.own_metadata();
        let Membership { name, uid, .. } = self.membership();
        let owner = json!({
            "apiVersion": self.workload_kind.api_version(), "kind": self.workload_kind.name, "name": name, "uid": uid,
            "controller": true,
        });
        let pod = self.shared_spec().pod.as_ref().and_then(|pod| pod.to_pod_spec().ok()).unwrap_or_default();
        let mut document = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name(),
                "namespace": self.shared_spec().namespace,
                "uid": self.uid(),
                "resourceVersion": version.to_string(),
                "creationTimestamp": self.submission.time.to_string(),
                "labels": labels,
                "annotations": annotations,
                "ownerReferences": [owner],
            },
            "spec": {},
        });
        if let Some(place) = current_place(&self.listed) {
            document["spec"]["nodeName"] = (*place.node).into();
        }
        document["status"] = pod_status(&self.listed, &pod, self.restarts);
        document
    }

    /// Completes an [`Self::outline`] with the pod's spec, as far as the viewer may see it.
    pub fn add_spec(&self, outline: &mut Value, viewer: &dyn Viewer) -> Result<(), Error> {
        let id = self.listed.id;
        let own = own_spec(&self.submission, id);
        let Some(pod) = &own.pod else { return Ok(()) };
        let unreadable = |error: &dyn std::fmt::Display| Invalid(format!("job {id} cannot be shown as a Pod: {error}"));
        let pod = privacy::redact_pod_for(viewer, &self.submission.owner, id, pod).to_pod_spec();
        let mut pod = pod.map_err(|error| unreadable(&error))?;
        pod.node_name = current_place(&self.listed).map(|place| place.node.to_string());
        outline["spec"] = to_json(&pod).map_err(|error| unreadable(&error))?;
        Ok(())
    }
}

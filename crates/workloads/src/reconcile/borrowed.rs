//! What a workload's members take from other objects: a priority, the Services that select them, and the claims that
//! they mount. A member gets these when it is submitted, and keeps them.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::object::Object;
use muster_model::privacy::LAST_APPLIED;
use muster_proto::core::{PersistentVolumeClaim, Service};
use muster_proto::meta::ObjectMeta;
use prost::Message;

use super::gang::read_pod_group;
use super::hold::HoldReason;
use super::input::ReconcileInput;
use super::member_template::MemberTemplate;
use super::priority::StatedPriority;
use crate::kinds::{SERVICE, VOLUME_CLAIM};
use crate::manifest::Manifest;
use crate::member::{COMPLETION_INDEX, LABEL_PREFIX};
use crate::names;
use crate::specs::ObjectSpec;

/// What the members of one workload take from other objects at this moment.
#[derive(Default)]
pub struct BorrowedTerms {
    pub priority: Option<StatedPriority>,
    pub services: Vec<Service>,
    pub claims: Vec<PersistentVolumeClaim>,
}

impl BorrowedTerms {
    pub fn load(input: &ReconcileInput) -> Result<Self, HoldReason> {
        let ReconcileInput { manifest, objects, .. } = *input;
        let namespace = manifest.metadata.namespace();
        let group_class = read_pod_group(manifest, objects).and_then(|(_, group)| group.priority_class_name);
        let class = group_class.as_deref().filter(|class| !class.is_empty()).unwrap_or(pod_class(manifest));
        let priority = StatedPriority::resolve(&manifest.metadata, class, input.config, objects)?;
        let mut terms = Self { priority, ..Default::default() };
        if !manifest.kind.runs_pods() {
            return Ok(terms);
        }

        let read = |object: &Object| may_use(input.object, object).then(|| Manifest::of_object(object).ok()).flatten();
        let services: Vec<_> = objects.list(&SERVICE, namespace).iter().filter_map(read).collect();
        let roles = if services.is_empty() { Vec::new() } else { MemberTemplate::for_each_role(manifest) };
        for Manifest { metadata, spec, .. } in services {
            if let ObjectSpec::Service(spec) = spec
                && roles.iter().any(|role| may_select(&spec.0.selector, role))
            {
                terms.services.push(Service {
                    metadata: Some(for_cluster(metadata)),
                    spec: Some(spec.0),
                    status: None,
                });
            }
        }
        let volumes = manifest.spec.pod_templates().into_iter().flat_map(|template| &template.pod().volumes);
        let mounted = volumes.filter_map(|volume| volume.volume_source.as_ref()?.persistent_volume_claim.as_ref());
        let claim_names: BTreeSet<_> = mounted.map(|claim| claim.claim_name()).collect();
        for name in claim_names.into_iter().filter(|name| names::check_subdomain("", name).is_ok()) {
            if let Some(Manifest { metadata, spec: ObjectSpec::VolumeClaim(spec), .. }) =
                objects.get(&VOLUME_CLAIM.key(namespace, name)).as_ref().and_then(read)
            {
                let metadata = Some(for_cluster(metadata));
                terms.claims.push(PersistentVolumeClaim { metadata, spec: Some(spec.0), status: None });
            }
        }
        Ok(terms)
    }

    /// Returns bytes that differ whenever the terms do. They are empty if nothing is borrowed.
    pub fn digest(&self) -> Vec<u8> {
        let mut parts = Vec::from_iter(self.priority.map(|priority| priority.value.to_be_bytes().to_vec()));
        parts.extend(self.services.iter().map(Message::encode_length_delimited_to_vec));
        parts.extend(self.claims.iter().map(Message::encode_length_delimited_to_vec));
        if parts.is_empty() { Vec::new() } else { blake3::hash(&parts.concat()).as_bytes()[..8].to_vec() }
    }
}

/// Returns the priority class that the workload's pods name, which is empty for none.
fn pod_class(manifest: &Manifest) -> &str {
    match &manifest.spec {
        ObjectSpec::Training(spec) => spec.priority_class().unwrap_or_default(),
        spec => spec.pod_templates().first().map_or("", |template| template.pod().priority_class_name()),
    }
}

/// As with a secret, a Service or a claim serves its owner's workloads, and those of the queue that it is shared with.
/// Otherwise one user could send another's traffic or data wherever they liked.
pub fn may_use(workload: &Object, companion: &Object) -> bool {
    companion.owner == workload.owner || companion.queue == workload.queue
}

/// Returns whether a Service's selector matches any member of a role. A label that differs between the members is
/// taken to match, which at worst creates a Service that has no pods.
fn may_select(selector: &BTreeMap<String, String>, role: &MemberTemplate) -> bool {
    let is_replica = !role.membership.role.is_empty();
    selector.iter().all(|(key, value)| match key.strip_prefix(LABEL_PREFIX).filter(|_| is_replica) {
        Some("job-name") => *value == role.membership.name,
        Some(_) => true,
        None => role.item.labels.get(key) == Some(value) || (key == COMPLETION_INDEX && role.membership.indexed),
    })
}

/// Keeps what means something on the cluster.
fn for_cluster(ObjectMeta { name, labels, mut annotations, .. }: ObjectMeta) -> ObjectMeta {
    annotations.remove(LAST_APPLIED);
    ObjectMeta { name, labels, annotations, ..Default::default() }
}

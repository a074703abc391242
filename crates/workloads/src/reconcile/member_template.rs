//! Turns a workload's pod templates into requests for Muster jobs. All members (pods) of one role are copies of one
//! such request. Only a training job has more than one role.

use muster_model::{Invalid, require, spec};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::core::{NodeSelector, NodeSelectorTerm, PodSpec};
use muster_proto::v1::Membership;
use prost::Message;

use crate::keys;
use crate::manifest::Manifest;
use crate::member::slices;
use crate::specs::pod_template::PodTemplate;
use crate::specs::{ObjectSpec, training};

/// The job that every member of one role is a copy of, before admission has checked it.
#[derive(Default)]
pub struct MemberTemplate {
    /// Says which workload and role the job belongs to.
    pub membership: Membership,
    /// The job's namespace, labels and annotations. Its pod is kept apart in `pod`, where it can still be edited.
    pub item: JobSubmitRequestItem,
    pub pod: PodSpec,
}

impl MemberTemplate {
    /// Returns a template for each role of a workload, and none for an object that runs no pods.
    pub fn for_each_role(manifest: &Manifest) -> Vec<Self> {
        let name = manifest.metadata.name();
        let only_role =
            |template: &PodTemplate| Self::new(manifest, template, template.pod().clone(), Membership::default());
        match &manifest.spec {
            ObjectSpec::Job(spec) => {
                let mut member = only_role(&spec.template);
                member.membership.indexed = spec.is_indexed();
                for label in ["batch.kubernetes.io/job-name", "job-name"] {
                    member.item.labels.insert(label.into(), name.into());
                }
                vec![member]
            }
            ObjectSpec::Deployment(spec) => {
                let mut member = only_role(&spec.template);
                member.item.labels.insert("pod-template-hash".into(), spec.public_template_hash());
                vec![member]
            }
            ObjectSpec::Pod(template) => vec![only_role(template)],
            ObjectSpec::Training(spec) => {
                let mut members = Vec::new();
                for role in spec.roles() {
                    let pod = training::role_pod(spec, &role);
                    let membership = training::role_membership(spec, name, &role);
                    members.push(Self::new(manifest, role.template, pod, membership));
                }
                members
            }
            // The members of the Jobs that these create differ from this only in their labels and the like.
            spec => spec.pod_templates().into_iter().map(only_role).collect(),
        }
    }

    /// Combines the metadata of `template` with `pod`, which takes the place of the template's own pod.
    fn new(manifest: &Manifest, template: &PodTemplate, mut pod: PodSpec, membership: Membership) -> Self {
        let mut annotations = template.metadata().annotations.clone();
        annotations.entry(spec::REQUEUE_ON_PREEMPTION.into()).or_insert_with(|| "true".into());
        annotations.entry(spec::FAIL_FAST.into()).or_insert_with(|| "false".into());
        // Each restart is another job. `Always` only tells the executor to end the run when any container has ended.
        let is_service = matches!(manifest.spec, ObjectSpec::Deployment(_) | ObjectSpec::Pod(_));
        let restarts_always = is_service && matches!(pod.restart_policy(), "" | "Always");
        pod.restart_policy = Some(if restarts_always { "Always" } else { "Never" }.into());
        pod.scheduler_name = None;
        pod.scheduling_gates.clear();
        // A pod that was copied from a cluster has the 0 which that cluster gave it for having no class.
        pod.priority.take_if(|priority| *priority == 0);
        let namespace = manifest.metadata.namespace().into();
        let mut labels = template.metadata().labels.clone();
        let membership =
            Membership { kind: manifest.kind.name.into(), name: manifest.metadata.name().into(), ..membership };
        if let Some((level, size)) =
            template.annotation(keys::SLICE_TOPOLOGY).zip(template.annotation(keys::SLICE_SIZE))
        {
            slices::confine(&mut labels, &mut pod, &membership, level, size);
        }
        Self { membership, item: JobSubmitRequestItem { namespace, labels, annotations, ..Default::default() }, pod }
    }

    /// Requires the pod's node to match a PodGroup's `selector` as well as the pod's own affinity.
    ///
    /// Both are lists of alternatives, so the result has a term for each pair of their terms. To bound the work, this
    /// fails as soon as those terms pass `max_bytes`, which is the most that a pod may hold.
    pub fn restrict_to_nodes(&mut self, selector: &NodeSelector, max_bytes: usize) -> Result<(), Invalid> {
        let affinity = self.pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        let required = affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default();
        if required.node_selector_terms.is_empty() {
            required.node_selector_terms.push(NodeSelectorTerm::default());
        }
        let mut terms = Vec::new();
        let mut bytes = 0;
        for pod_term in &required.node_selector_terms {
            for group_term in &selector.node_selector_terms {
                let term = NodeSelectorTerm {
                    match_expressions: [&*pod_term.match_expressions, &group_term.match_expressions].concat(),
                    match_fields: [&*pod_term.match_fields, &group_term.match_fields].concat(),
                };
                // In protobuf, even an empty term has a key and a length.
                bytes += 2 + term.encoded_len();
                require!(
                    bytes <= max_bytes,
                    "with its PodGroup's nodeSelector, the pod spec passes the limit of {max_bytes} bytes"
                );
                terms.push(term);
            }
        }
        required.node_selector_terms = terms;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_long_selectors_are_refused_before_they_are_multiplied() {
        let selector = NodeSelector { node_selector_terms: vec![NodeSelectorTerm::default(); 30_000] };
        let mut template = MemberTemplate::default();
        assert!(template.restrict_to_nodes(&selector, 65_535).is_ok());
        assert!(template.restrict_to_nodes(&selector, 65_535).is_err());
    }
}

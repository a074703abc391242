//! The spec that an executor gets with a lease: the job's own, with what its placement and earlier failures changed.

use std::sync::Arc;

use muster_ingester::Submission;
use muster_model::change::LiveRun;
use muster_model::quantity::{self, UNIT};
use muster_model::resources::{self, CPU, Quantities};
use muster_model::{JobId, RecordId, gang, run_options, trace};
use muster_proto::EncodedPod;
use muster_proto::core::{self, Container, EnvVar, PodSpec, ResourceRequirements};
use muster_proto::v1::{JobSpec, Node, Toleration, Trace};
use muster_query::spec::own_spec;

/// Identifies a spec as it was submitted. Like jobs of one submission share a spec, so work on it is done only once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SubmittedSpecId {
    submission: RecordId,
    index: u32,
    /// Jobs with different traces get different environments.
    trace: u32,
}

impl SubmittedSpecId {
    pub fn new(submission: &Submission, job: JobId) -> Self {
        let submitted = submission.job(job);
        Self { submission: job.record(), index: submitted.spec, trace: submitted.trace }
    }
}

/// A lease that is about to be sent to its executor.
pub struct OutgoingLease {
    pub run: LiveRun,
    /// The run's node. It is set only for a member of a gang, and only while the executor lists that node.
    pub gang_node: Option<Arc<Node>>,
}

/// Gives every container the submission's trace context, unless the container names a parent of its own.
fn add_trace_variables(pod: &mut EncodedPod, Trace { traceparent, tracestate }: &Trace) {
    let Ok(decoded) = pod.to_pod_spec() else { return };
    // Kubernetes expands `$(NAME)` in a value, and reads `$$` as one dollar sign.
    let variable = |name: &str, value: &str| EnvVar {
        name: Some(name.into()),
        value: Some(value.replace('$', "$$")),
        value_from: None,
    };
    let mut env = vec![variable(trace::PARENT_VARIABLE, traceparent)];
    env.extend((!tracestate.is_empty()).then(|| variable(trace::STATE_VARIABLE, tracestate)));
    let patches = |containers: &[Container]| {
        let lacks_parent = |container: &Container| container.env.iter().all(|own| own.name() != trace::PARENT_VARIABLE);
        let patch = |container| lacks_parent(container).then(|| Container { env: env.clone(), ..Default::default() });
        containers.iter().map(patch).collect::<Vec<_>>()
    };
    pod.patch_containers(&patches(&decoded.containers), &patches(&decoded.init_containers));
}

impl OutgoingLease {
    /// A gang may name a node label, such as a zone, that must have the same value for all of its members. This returns
    /// the value that the label has on the run's node.
    pub fn uniformity_value(&self, submission: &Submission) -> Option<&str> {
        let label = submission.spec(self.run.id.job()).annotations.get(gang::UNIFORMITY_LABEL)?;
        self.gang_node.as_ref()?.labels.get(label).map(String::as_str)
    }

    /// Builds the spec to run. The run's shape (its requests and constraints) may differ from the submitted one, and
    /// each difference is written into the pod.
    pub fn spec(&self, submission: &Submission) -> JobSpec {
        let job = self.run.id.job();
        let mut spec = own_spec(submission, job).into_owned();
        let shape = &self.run.shape;
        let submitted = &submission.submit.shapes[submission.job(job).shape as usize];
        if let Some(value) = self.uniformity_value(submission) {
            spec.annotations.insert(gang::UNIFORMITY_NAME.into(), spec.annotations[gang::UNIFORMITY_LABEL].clone());
            spec.annotations.insert(gang::UNIFORMITY_VALUE.into(), value.into());
        }
        // The `muster run` that was attached to the job has ended with it, so a rerun must not wait for that.
        if shape.is_rerun {
            spec.annotations.remove(run_options::ATTACHED);
            spec.annotations.remove(run_options::STDIN);
        }
        let pod = spec.pod.get_or_insert_default();
        if let Some(trace) = submission.trace(job) {
            add_trace_variables(pod, trace);
        }
        if let Some(added @ [_, ..]) = shape.tolerations.get(submitted.tolerations.len()..) {
            pod.patch(&PodSpec { tolerations: added.iter().map(to_kubernetes).collect(), ..Default::default() });
        }
        // A quota's flavors tie the run to nodes with certain labels.
        if !shape.flavors.is_empty() {
            let added = shape.node_selector.iter().filter(|(key, _)| !submitted.node_selector.contains_key(*key));
            let node_selector = added.map(|(key, value)| (key.clone(), value.clone())).collect();
            pod.patch(&PodSpec { node_selector, ..Default::default() });
        }
        // A retry policy may give a job more memory for its next run, and a rerun may change any amount.
        for (name, &granted) in &shape.requests {
            let asked = resources::amount(&submitted.requests, name);
            if granted != asked && asked > 0 {
                scale_resource(pod, name, granted, asked);
            }
        }
        if shape.is_rerun && shape.deadline_seconds != submitted.deadline_seconds {
            pod.patch(&PodSpec { active_deadline_seconds: Some(shape.deadline_seconds), ..Default::default() });
        }
        // Floating resources belong to a pool and not to a node, so no node could satisfy a pod that asked for them.
        if !shape.floating.is_empty() {
            pod.remove_resources(|name| shape.floating.contains_key(name));
        }
        spec
    }
}

fn to_kubernetes(toleration: &Toleration) -> core::Toleration {
    let text = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    core::Toleration {
        key: text(&toleration.key),
        operator: Some(if toleration.any_value { "Exists" } else { "Equal" }.into()),
        value: text(&toleration.value),
        effect: text(&toleration.effect),
        toleration_seconds: None,
    }
}

/// Every container changes by the same factor, and so do the resources of the pod as a whole. Each is rounded down, so
/// that the pod asks for no more than the job was given.
fn scale_resource(encoded: &mut EncodedPod, name: &str, numerator: i64, denominator: i64) {
    let scaled = |quantities: &Quantities| {
        let Some(amount) = quantities.get(name).and_then(|text| quantity::parse_request(text.string()).ok()) else {
            return Quantities::new();
        };
        let exact = i128::from(amount) * i128::from(numerator) / i128::from(denominator);
        let amount = i64::try_from(exact).unwrap_or(quantity::MAX_AMOUNT);
        // Only cores, and a share of one device, come in fractions.
        let amount = if name == CPU || amount < UNIT { amount } else { amount - amount % UNIT };
        Quantities::from([(name.into(), quantity::format(amount).as_str().into())])
    };
    let scaled_resources = |given: &ResourceRequirements| ResourceRequirements {
        requests: scaled(&given.requests),
        limits: scaled(&given.limits),
        ..Default::default()
    };
    let patch = |container: &Container| {
        Some(Container { resources: Some(scaled_resources(container.resources.as_ref()?)), ..Default::default() })
    };
    let pod = encoded.to_pod_spec().unwrap_or_default();
    encoded.patch(&PodSpec { resources: pod.resources.as_ref().map(scaled_resources), ..Default::default() });
    let main: Vec<_> = pod.containers.iter().map(patch).collect();
    let init: Vec<_> = pod.init_containers.iter().map(patch).collect();
    encoded.patch_containers(&main, &init);
}

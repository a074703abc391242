//! A lease in the form that Armada's executor turns into a pod.

use muster_ingester::{Error, Snapshot};
use muster_model::spec;
use muster_proto::armadaevents::{
    KubernetesMainObject, KubernetesObject, ObjectMeta, PodSpecWithAvoidList, SubmitJob, kubernetes_main_object,
    kubernetes_object::Object,
};
use muster_proto::core::PodSpec;
use muster_proto::executorapi::JobRunLease;
use muster_proto::meta;
use muster_query::spec::exposed_job;

use crate::lease::OutgoingLease;

/// Armada's executor adds little of its own, so the pod is pinned to its node here, and gets its labels, services and
/// ingresses here.
pub fn to_armada(snapshot: &Snapshot, lease: &OutgoingLease) -> Result<JobRunLease, Error> {
    let run = &lease.run;
    let id = run.id.job();
    let submission = snapshot.submission(id)?;
    let config = snapshot.config.clone().unwrap_or_default();
    let submitted = submission.job(id);
    let mut spec = lease.spec(&submission);

    let mut pod = spec.pod.take().unwrap_or_default();
    // Kubernetes refuses a pod whose priority differs from its class's.
    pod.remove_priority();
    pod.patch(&PodSpec {
        node_selector: [(config.node_id_label().to_owned(), run.place.node.to_string())].into(),
        priority_class_name: config.priority_class_name_override.clone().filter(|name| !name.is_empty()),
        ..Default::default()
    });
    let pod =
        kubernetes_main_object::Object::PodSpec(PodSpecWithAvoidList { pod_spec: Some(pod), ..Default::default() });

    let mut labels = spec::fill_templates(&spec.labels, id);
    let mut annotations = spec::fill_templates(&spec.annotations, id);
    labels.insert(spec::PREEMPTIBLE_LABEL.into(), run.shape.preemptible.to_string());
    annotations.insert(spec::POOL.into(), run.pool().to_owned());

    let exposed = exposed_job(&submission, id).objects();
    let services = exposed
        .services
        .into_iter()
        .map(|service| kubernetes_object(service.metadata, service.spec.map(Object::Service)));
    let ingresses = exposed
        .ingresses
        .into_iter()
        .map(|ingress| kubernetes_object(ingress.metadata, ingress.spec.map(Object::Ingress)));
    let job = SubmitJob {
        job_id: id.text(),
        deduplication_id: submitted.client_id.clone(),
        external_job_uri: submitted.external_job_uri.clone(),
        priority: submitted.priority.try_into().unwrap_or_default(),
        scheduler: spec.scheduler.clone(),
        object_meta: Some(ObjectMeta { namespace: spec.namespace.clone(), labels, annotations, ..Default::default() }),
        main_object: Some(KubernetesMainObject { object_meta: None, object: Some(pod) }),
        objects: services.chain(ingresses).collect(),
        ..Default::default()
    };
    Ok(JobRunLease {
        job_run_id: run.id.text(),
        queue: submission.submit.queue.clone(),
        jobset: submission.submit.job_set.clone(),
        user: submission.owner.clone(),
        groups: submission.submit.groups.clone(),
        job: Some(job),
    })
}

fn kubernetes_object(metadata: Option<meta::ObjectMeta>, object: Option<Object>) -> KubernetesObject {
    let meta::ObjectMeta { name, namespace, labels, annotations, .. } = metadata.unwrap_or_default();
    let name = name.unwrap_or_default();
    let namespace = namespace.unwrap_or_default();
    KubernetesObject {
        object_meta: Some(ObjectMeta { name, namespace, labels, annotations, ..Default::default() }),
        object,
    }
}

//! Puts together one job's full spec from the [`Submission`] that it came in.
//!
//! A submission is one submit request as it is stored, and its jobs share their specs. All tasks of an array, or
//! members of a workload, have a single spec. What differs between them follows from a job's index, and is added here.

use std::borrow::Cow;

use muster_ingester::Submission;
use muster_model::network::ExposedJob;
use muster_model::privacy::{self, Viewer};
use muster_model::spec::{NOT_BEFORE, fill_templates};
use muster_model::{JobId, Time, array, dependency, resources};
use muster_proto::api;
use muster_proto::core::ResourceRequirements;
use muster_proto::v1::{JobSpec, Shape};
use muster_workloads::member;

/// Returns the job's spec with what follows from its index in an array or a workload. Any other job's spec is borrowed.
pub fn own_spec(submission: &Submission, id: JobId) -> Cow<'_, JobSpec> {
    let mut spec = Cow::Borrowed(submission.spec(id));
    if let Some(array) = &submission.submit.array {
        let task = id.index();
        member::specialize_array_task(spec.to_mut(), array::index_of(array, task), array::entry_of(array, task));
    } else if spec.membership.is_some() {
        member::specialize_member(spec.to_mut(), submission.job(id).index);
    }
    spec
}

/// Returns the name of the job's pod. Some kinds of workload name their members, and otherwise the name follows from
/// the job's id.
pub fn pod_name(submission: &Submission, id: JobId) -> String {
    let membership = submission.spec(id).membership.as_ref();
    let from_workload = membership.and_then(|membership| member::pod_name(membership, submission.job(id).index));
    from_workload.unwrap_or_else(|| id.pod_name())
}

/// Returns what is needed to build the job's Kubernetes services and ingresses.
pub fn exposed_job(submission: &Submission, job: JobId) -> ExposedJob<'_> {
    ExposedJob {
        job,
        queue: &submission.submit.queue,
        job_set: &submission.submit.job_set,
        owner: &submission.owner,
        spec: submission.spec(job),
    }
}

/// Returns the job as Armada's API shows it: as it was submitted, with the defaults filled in. Private values, such as
/// those of environment variables, are there only if `viewer` may see them.
pub fn to_api_job(submission: &Submission, id: JobId, viewer: &dyn Viewer) -> api::Job {
    let submit = &submission.submit;
    let submitted = submission.job(id);
    let spec = own_spec(submission, id);
    let network_objects = exposed_job(submission, id).objects();
    let mut annotations = fill_templates(&spec.annotations, id);
    // The earliest start and the dependencies are submitted as annotations, and stored apart from the spec.
    if let Some(time) = submitted.not_before {
        annotations.insert(NOT_BEFORE.into(), Time(time).to_exact_text());
    }
    let dependencies = dependency::for_job(submit, id.index());
    if !dependencies.is_empty() {
        let entries: Vec<_> = dependencies.iter().map(dependency::to_text).collect();
        annotations.insert(dependency::ANNOTATION.into(), entries.join(","));
    }
    api::Job {
        id: id.text(),
        client_id: submitted.client_id.clone(),
        queue: submit.queue.clone(),
        job_set_id: submit.job_set.clone(),
        owner: submission.owner.clone(),
        queue_ownership_user_groups: submit.groups.clone(),
        created: Some(submission.time.into()),
        priority: submitted.priority as f64,
        namespace: spec.namespace.clone(),
        labels: fill_templates(&spec.labels, id),
        annotations,
        pod_spec: spec.pod.as_ref().map(|pod| privacy::redact_pod_for(viewer, &submission.owner, id, pod).into_owned()),
        k8s_service: network_objects.services,
        k8s_ingress: network_objects.ingresses,
        scheduler: spec.scheduler.clone(),
        queue_ttl_seconds: spec.queue_ttl_seconds,
        scheduling_resource_requirements: Some(resource_requirements(&submit.shapes[submitted.shape as usize])),
        ..Default::default()
    }
}

/// Returns the requests of a shape, which is what the scheduler knows of a job, as both requests and limits.
pub(crate) fn resource_requirements(shape: &Shape) -> ResourceRequirements {
    let mut requests = resources::to_quantities(&shape.requests);
    requests.extend(resources::to_quantities(&shape.floating));
    ResourceRequirements { limits: requests.clone(), requests, ..Default::default() }
}

//! Builds the submission that starts new members of a workload, or says why none can start. Members are ordinary jobs,
//! so they pass through the same admission as any other job, under Kubernetes' rules for pods.

use muster_model::admission::{PodRules, admit_with_rules};
use muster_model::gang::{EXECUTOR_LEVEL, NETWORK_LEVEL};
use muster_model::{Invalid, excerpt};
use muster_proto::EncodedPod;
use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::core::PodSpec;
use muster_proto::json::descriptor_of;
use muster_proto::v1::{Config, JobSpec, Submit};

use super::borrowed::BorrowedTerms;
use super::gang::{GangRequest, gang_name, has_topology, pod_group_gang_name, read_pod_group, requires_network};
use super::hold::HoldReason;
use super::input::ReconcileInput;
use super::member_template::MemberTemplate;
use super::pod_group_phase::{self, PodGroupPhase};
use crate::keys;
use crate::kinds::Framework;
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;

/// What a workload's new members depend on besides its manifest.
pub struct StartTerms {
    pub borrowed: BorrowedTerms,
    /// The executor to which the members must go, if they may not go to any.
    pub executor: Option<String>,
    /// Whether the workload has had members that started. Those that follow do not wait for the rest of a shared gang.
    pub has_begun: bool,
}

/// Returns a submission with one job for each of the workload's roles. The caller copies a role's job for each member
/// that it starts.
///
/// The last two parameters matter only if the workload is a gang by itself. Once a member `has_restarted`, that gang
/// has no scheduling timeout.
pub fn one_job_per_role(
    input: &ReconcileInput,
    terms: &StartTerms,
    gang_minimum: u32,
    has_restarted: bool,
) -> Result<Submit, HoldReason> {
    let ReconcileInput { object, manifest, config, .. } = *input;
    let mut templates = MemberTemplate::for_each_role(manifest);
    let gang = match manifest.pod_group() {
        Some(name) => Some(join_pod_group(name, &mut templates, input)?),
        None => own_gang(input, terms, gang_minimum, has_restarted),
    };
    for template in &mut templates {
        template.membership.uid = object.uid.to_string();
        template.membership.services.clone_from(&terms.borrowed.services);
        template.membership.volume_claims.clone_from(&terms.borrowed.claims);
    }
    let mut submit = admit(manifest, templates, gang.as_ref(), &object.queue, &object.key.job_set(), config)?;
    for shape in &mut submit.shapes {
        if let Some(priority) = terms.borrowed.priority {
            priority.apply(shape);
        }
        shape.executor = terms.executor.clone().unwrap_or_default();
    }
    Ok(Submit { groups: object.groups.clone(), ..submit })
}

/// Returns the gang of a workload that joins no PodGroup. Lone jobs cost the scheduler less, so it is `None` unless the
/// members must start together or stay together.
fn own_gang(input: &ReconcileInput, terms: &StartTerms, minimum: u32, has_restarted: bool) -> Option<GangRequest> {
    let ReconcileInput { object, manifest, .. } = *input;
    let BorrowedTerms { services, claims, .. } = &terms.borrowed;
    // Neither a Service nor a volume reaches from one cluster to another.
    let confined_to = match &manifest.spec {
        // An MPI launcher reaches its workers through files of their executor. A scheduler of level 1 knows no networks.
        ObjectSpec::Training(spec) if spec.framework == Framework::Mpi || input.level < 2 => Some(EXECUTOR_LEVEL),
        ObjectSpec::Training(_) => Some(NETWORK_LEVEL),
        // On Kubernetes, the network that a TrainJob's Jobs ask for is one cluster too.
        ObjectSpec::Job(_) if requires_network(manifest) => None,
        ObjectSpec::Job(_) if !services.is_empty() || !claims.is_empty() => Some(EXECUTOR_LEVEL),
        ObjectSpec::Deployment(_) if !claims.is_empty() => Some(EXECUTOR_LEVEL),
        _ => None,
    };
    let mut gang = GangRequest::for_workload(manifest, gang_name(object, manifest), minimum, confined_to);
    if let Some(size) = keys::count(&manifest.metadata, keys::GROUP_SIZE) {
        let is_fast = keys::value(&manifest.metadata, keys::GROUP_FAST_ADMISSION) == Some("true");
        return Some(GangRequest { minimum: if terms.has_begun || is_fast { 1 } else { size }, ..gang });
    }
    if let ObjectSpec::Training(spec) = &manifest.spec
        && !has_restarted
    {
        gang.timeout_seconds = spec.scheduling_policy().and_then(|policy| policy.schedule_timeout_seconds).unwrap_or(0);
    }
    let has_gang = input.gang.is_some_and(|gang| gang.live > 0);
    (minimum > 1 || has_gang || confined_to.is_some() || requires_network(manifest) || has_topology(manifest))
        .then_some(gang)
}

/// Gives the templates the node selector and the priority class of the PodGroup `name`, and returns its gang.
fn join_pod_group(
    name: &str,
    templates: &mut [MemberTemplate],
    input: &ReconcileInput,
) -> Result<GangRequest, HoldReason> {
    let hold = |reason, problem: &str| HoldReason::new(reason, format!("The PodGroup {:?} {problem}", excerpt(name)));
    let (group, spec) =
        read_pod_group(input.manifest, input.objects).ok_or_else(|| hold("PodGroupNotFound", "does not exist"))?;
    if group.queue != input.object.queue {
        return Err(hold("PodGroupInOtherQueue", &format!("is in another queue than {:?}", input.object.queue)));
    }
    let mut gang = GangRequest {
        name: pod_group_gang_name(&group.key),
        minimum: spec.min_member,
        timeout_seconds: 0,
        required_topology: spec.required_topology(),
        preferred_topology: spec.preferred_topology(),
    };
    match PodGroupPhase::current(&group, &spec, input.gang, input.now) {
        PodGroupPhase::Timeout => return Err(hold("PodGroupTimeout", "has timed out")),
        // Once the group has started, further members start one by one.
        PodGroupPhase::Scheduled => gang.minimum = 1,
        PodGroupPhase::Pending | PodGroupPhase::PreScheduling if spec.timeout_seconds() > 0 => {
            // The group's time runs from its own creation, so the gang gets only what is left of it.
            let millis_left = pod_group_phase::deadline(&group, &spec).0 - input.now.0;
            gang.timeout_seconds = (millis_left / 1000).max(1) as u32;
        }
        PodGroupPhase::Pending | PodGroupPhase::PreScheduling => {}
    }
    for template in templates {
        if let Some(selector) = spec.node_selector().filter(|selector| !selector.node_selector_terms.is_empty()) {
            template.restrict_to_nodes(selector, input.config.max_pod_spec_size_bytes() as usize)?;
        }
        if let Some(class) = spec.priority_class_name.as_ref().filter(|class| !class.is_empty()) {
            template.pod.priority_class_name = Some(class.clone());
        }
    }
    Ok(gang)
}

/// Passes the templates through admission, and returns a submission with one job and one spec for each.
pub fn admit(
    manifest: &Manifest,
    templates: Vec<MemberTemplate>,
    gang: Option<&GangRequest>,
    queue: &str,
    job_set: &str,
    config: &Config,
) -> Result<Submit, Invalid> {
    let mut items = Vec::new();
    let mut memberships = Vec::new();
    for MemberTemplate { membership, mut item, mut pod } in templates {
        if let Some(gang) = gang {
            gang.annotate(&mut item.annotations);
        }
        // A class that is an object exists only in Muster, so the pod gets the default one, as on its cluster.
        if pod.priority_class_name.take_if(|name| !config.priority_classes.contains_key(name)).is_some() {
            pod.priority = None;
        }
        // Kubernetes copies this field from the class, and refuses a pod that states anything else.
        pod.preemption_policy = None;
        items.push(JobSubmitRequestItem { pod_spec: Some(EncodedPod::from(&pod)), ..item });
        memberships.push(membership);
    }
    let request = JobSubmitRequest { queue: queue.into(), job_set_id: job_set.into(), job_request_items: items };
    let mut submit = admit_with_rules(PodRules::Kubernetes, request, config, |index, error| {
        Err(with_path(&manifest.spec.path_of_pod(index), error))
    })?;
    // Admission lets roles with equal pods share a spec, but each role needs its own for its membership.
    let shared_specs = std::mem::take(&mut submit.specs);
    for (job, membership) in submit.jobs.iter_mut().zip(memberships) {
        let spec = JobSpec { membership: Some(membership), ..shared_specs[job.spec as usize].clone() };
        job.spec = submit.specs.len() as u32;
        submit.specs.push(spec);
    }
    Ok(submit)
}

/// Puts the path of a pod spec before an error of admission, which may itself begin with the path of a field in it.
fn with_path(pod_path: &str, Invalid(message): Invalid) -> Invalid {
    let annotation = message.strip_prefix("the annotation \"").and_then(|rest| rest.split_once('"'));
    if let Some((key, problem)) = annotation {
        return Invalid(format!("{}metadata.annotations.{key}{problem}", pod_path.trim_end_matches("spec")));
    }
    let first_word = message.split(['.', '[', ':', ' ']).next().unwrap_or_default();
    let is_field = descriptor_of::<PodSpec>().get_field_by_name(first_word).is_some();
    Invalid(format!("{pod_path}{}{message}", if is_field { "." } else { ": " }))
}

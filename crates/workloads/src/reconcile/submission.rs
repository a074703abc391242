//! Builds the submission that starts new members of a workload, or says why none can start. Members are ordinary jobs,
//! so they pass through the same admission as any other job, under Kubernetes' rules for pods.

use muster_model::admission::{PodRules, admit_with_rules};
use muster_model::object::Object;
use muster_model::{Invalid, excerpt};
use muster_proto::EncodedPod;
use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::v1::{Config, JobSpec, Submit};

use super::gang::{GangRequest, pod_group_gang_name};
use super::input::ReconcileInput;
use super::member_template::MemberTemplate;
use super::pod_group_phase::{self, PodGroupPhase};
use crate::kinds::ObjectKind;
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;
use crate::specs::pod_group::PodGroupSpec;

/// Why a workload cannot start members, as its condition `Held` shows it.
pub struct HoldReason {
    pub reason: &'static str,
    pub message: String,
}

impl From<Invalid> for HoldReason {
    fn from(Invalid(message): Invalid) -> Self {
        Self { reason: "InvalidTemplate", message }
    }
}

/// Checks that `config` would admit the workload's members, so that a client hears of a bad pod when it writes.
pub fn check_members(manifest: &Manifest, queue: &str, job_set: &str, config: &Config) -> Result<(), Invalid> {
    let gang = GangRequest::for_workload(manifest, job_set, 1);
    admit(MemberTemplate::for_each_role(manifest), gang.as_ref(), queue, job_set, config).map(drop)
}

/// Returns a submission with one job for each of the workload's roles. The caller copies a role's job for each member
/// that it starts.
///
/// The last two parameters matter only if the workload is a gang by itself. Once a member `has_restarted`, that gang
/// has no scheduling timeout.
pub fn one_job_per_role(input: &ReconcileInput, gang_minimum: u32, has_restarted: bool) -> Result<Submit, HoldReason> {
    let ReconcileInput { object, manifest, config, .. } = *input;
    if !input.queue_exists {
        return Err(HoldReason { reason: "QueueNotFound", message: format!("There is no queue {:?}", object.queue) });
    }
    if let Some(block) = &input.admission_block {
        return Err(HoldReason { reason: block.reason, message: block.message.clone() });
    }
    let job_set = object.key.job_set();
    let mut templates = MemberTemplate::for_each_role(manifest);
    let gang = match manifest.pod_group() {
        Some(name) => Some(join_pod_group(name, &mut templates, input)?),
        None => GangRequest::for_workload(manifest, &job_set, gang_minimum)
            .map(|gang| if has_restarted { GangRequest { timeout_seconds: 0, ..gang } } else { gang }),
    };
    for template in &mut templates {
        template.membership.uid = object.uid.to_string();
    }
    let submit = admit(templates, gang.as_ref(), &object.queue, &job_set, config)?;
    Ok(Submit { groups: object.groups.clone(), ..submit })
}

/// Gives the templates the node selector and the priority class of the PodGroup `name`, and returns its gang.
fn join_pod_group(
    name: &str,
    templates: &mut [MemberTemplate],
    input: &ReconcileInput,
) -> Result<GangRequest, HoldReason> {
    let hold =
        |reason, problem: &str| HoldReason { reason, message: format!("The PodGroup {:?} {problem}", excerpt(name)) };
    let group = input.pod_group.ok_or_else(|| hold("PodGroupNotFound", "does not exist"))?;
    if group.queue != input.object.queue {
        return Err(hold("PodGroupInOtherQueue", &format!("is in another queue than {:?}", input.object.queue)));
    }
    let spec = read_pod_group(group)?.ok_or_else(|| hold("PodGroupNotFound", "cannot be read"))?;
    let mut gang = GangRequest {
        name: pod_group_gang_name(&group.key),
        minimum: spec.min_member,
        timeout_seconds: 0,
        required_topology: spec.required_topology(),
        preferred_topology: spec.preferred_topology(),
    };
    match PodGroupPhase::current(group, &spec, input.gang, input.now) {
        PodGroupPhase::Timeout => return Err(hold("PodGroupTimeout", "has timed out")),
        // Once the group has started, further members start one by one.
        PodGroupPhase::Scheduled => gang.minimum = 1,
        PodGroupPhase::Pending | PodGroupPhase::PreScheduling if spec.timeout_seconds() > 0 => {
            // The group's time runs from its own creation, so the gang gets only what is left of it.
            let millis_left = pod_group_phase::deadline(group, &spec).0 - input.now.0;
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

/// Returns `None` if the object is of another kind.
fn read_pod_group(group: &Object) -> Result<Option<Box<PodGroupSpec>>, Invalid> {
    let Some(kind) = ObjectKind::from_resource(&group.key.resource) else { return Ok(None) };
    match Manifest::from_stored(kind, &group.manifest)?.spec {
        ObjectSpec::PodGroup(spec) => Ok(Some(spec)),
        _ => Ok(None),
    }
}

/// Passes the templates through admission, and returns a submission with one job and one spec for each.
fn admit(
    templates: Vec<MemberTemplate>,
    gang: Option<&GangRequest>,
    queue: &str,
    job_set: &str,
    config: &Config,
) -> Result<Submit, Invalid> {
    let mut items = Vec::new();
    let mut memberships = Vec::new();
    for MemberTemplate { membership, mut item, pod } in templates {
        if let Some(gang) = gang {
            gang.annotate(&mut item.annotations);
        }
        items.push(JobSubmitRequestItem { pod_spec: Some(EncodedPod::from(&pod)), ..item });
        memberships.push(membership);
    }
    let request = JobSubmitRequest { queue: queue.into(), job_set_id: job_set.into(), job_request_items: items };
    let mut submit = admit_with_rules(PodRules::Kubernetes, request, config, |index, error| {
        Err(match &*memberships[index].role {
            "" => error.within("the pod"),
            role => error.within(format_args!("the {role}'s pod")),
        })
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

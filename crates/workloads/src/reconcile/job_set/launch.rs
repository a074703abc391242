//! Creates and resumes a JobSet's Jobs in the order that it asks for, after the Service and the claims that they use.

use std::collections::BTreeSet;

use muster_model::Invalid;
use muster_proto::meta::ObjectMeta;

use super::jobs::FoundJobs;
use super::restarts::JobSetRestarts;
use crate::keys;
use crate::kinds::{JOB, ObjectKind, SERVICE, VOLUME_CLAIM};
use crate::reconcile::borrowed::may_use;
use crate::reconcile::children::{Child, child_manifest, name_taken};
use crate::reconcile::input::ReconcileInput;
use crate::reconcile::plan::ReconcilePlan;
use crate::specs::ObjectSpec;
use crate::specs::job_set::{ChildJob, DependencyStatus, JobSetChildren, JobSetSpec};
use crate::typed_json::ProtoJson;

/// Writes each Job whose turn has come and that is missing or suspended.
pub fn launch_due_jobs(
    job_set: &JobSetChildren,
    found: &FoundJobs,
    restarts: &JobSetRestarts,
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> Result<(), Invalid> {
    let may_run = whose_turn_has_come(job_set.spec, found);
    let suspended = found.current.iter().filter(|(_, child)| child.is_suspended() && !child.is_finished());
    let waiting = suspended.map(|(job, child)| (*job, Some(child))).chain(found.missing.iter().map(|&job| (job, None)));
    let due: Vec<(ChildJob, Option<&Child>)> =
        waiting.filter(|(job, _)| may_run.contains(&*job.replicated.name)).collect();
    if due.is_empty() || !plan.members.may_start() || !provide_companions(job_set, input, plan)? {
        return Ok(());
    }

    let has_topology = !job_set.topology_levels(&keys::TOPOLOGIES).is_empty();
    let starts_whole = input.has_quota || has_topology || input.manifest.is_owned_by("TrainJob");
    let pods_of = |(job, child): &(ChildJob, Option<&Child>)| {
        let succeeded = child.and_then(|child| child.status["succeeded"].as_u64()).unwrap_or(0);
        job.replicated.template.spec.pods_at_once(succeeded as u32)
    };
    let gang_size = if starts_whole { due.iter().map(pods_of).sum::<u32>().max(1) } else { 1 };
    let has_one_pod = job_set.jobs().map(|job| job.replicated.template.spec.pods_at_once(0)).sum::<u32>() <= 1;
    for (job, current) in due {
        let mut template = job_set.job(job, restarts.attempt(job));
        template.spec.suspend = false;
        let annotations = &mut template.metadata.0.annotations;
        if !has_one_pod && (starts_whole || job_set.needs_one_cluster()) {
            annotations.insert(
                keys::GROUP_NAME.into(),
                format!("{}-{}-{}", input.object.key.name, job_set.uid, restarts.whole.all),
            );
            annotations.insert(keys::GROUP_SIZE.into(), gang_size.to_string());
        }
        // A gang ends with its last pod, so it cannot keep a later Job where the earlier ones were.
        if let Some(cluster) =
            plan.state.clusters.keys().next().filter(|_| plan.state.clusters.len() == 1 && job_set.needs_one_cluster())
        {
            annotations.entry(keys::EXECUTOR.into()).or_insert_with(|| cluster.clone());
        }
        let key = JOB.key(&input.object.key.namespace, &job_set.job_name(job));
        let manifest = child_manifest(JOB.stored(), &key, template.metadata.0, ObjectSpec::Job(template.spec.into()));
        plan.children.put(input, manifest, current.map(|child| &child.object))?;
    }
    Ok(())
}

/// Returns the names of the replicated jobs that wait for no other.
fn whose_turn_has_come<'a>(spec: &'a JobSetSpec, found: &FoundJobs) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for job in &spec.replicated_jobs {
        let is_met = |name: &str, status| {
            spec.replicated_jobs.iter().filter(|other| other.name == name).all(|other| match status {
                DependencyStatus::Ready => found.have_started(other),
                DependencyStatus::Complete => found.counts(other).succeeded == other.replicas(),
            })
        };
        if job.depends_on.iter().flatten().all(|dependency| is_met(&dependency.name, dependency.status)) {
            names.insert(&*job.name);
        }
        if spec.starts_in_order() && !found.have_started(job) {
            break;
        }
    }
    names
}

/// Writes the Service and the claims that are missing. Returns whether they are all there, since a Job takes them only
/// when it starts. One that the JobSet's owner has applied under the same name does as well.
fn provide_companions(
    job_set: &JobSetChildren,
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> Result<bool, Invalid> {
    let service =
        job_set.service().map(|(name, spec)| (&SERVICE, name.to_owned(), ObjectSpec::Service(ProtoJson(spec).into())));
    let claims =
        job_set.claims().map(|(name, spec)| (&VOLUME_CLAIM, name, ObjectSpec::VolumeClaim(ProtoJson(spec).into())));
    let mut are_there = true;
    for (kind, name, spec) in service.into_iter().chain(claims) {
        let key = kind.key(&input.object.key.namespace, &name);
        let current = input.objects.get(&key);
        if current.as_ref().is_some_and(|current| may_use(input.object, current)) {
            continue;
        }
        are_there = false;
        // The JobSet's own one is of no use to it once another user has taken the JobSet over.
        if current.clone().is_some_and(|current| Child::of(input.object, current).is_none()) {
            plan.members.hold = Some(name_taken(&key));
        } else {
            plan.children.put(
                input,
                child_manifest(ObjectKind::stored(kind), &key, ObjectMeta::default(), spec),
                current.as_ref(),
            )?;
        }
    }
    Ok(are_there)
}

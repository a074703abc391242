//! Checks that a workload's members would be admitted, so that a client hears of a bad pod when it writes.

use muster_model::gang::NETWORK_LEVEL;
use muster_model::{Invalid, excerpt};
use muster_proto::v1::Config;

use super::gang::{GangRequest, has_topology};
use super::hold::HoldReason;
use super::member_template::MemberTemplate;
use super::priority::StatedPriority;
use super::{submission, train_job};
use crate::lookup::ObjectLookup;
use crate::manifest::{Manifest, Warnings};
use crate::specs::ObjectSpec;

/// Fails if `config` would refuse the workload's members. An object that the workload needs may still be applied later,
/// as in Kubernetes, so one that is missing is only a warning.
pub fn check_members(
    manifest: &Manifest,
    queue: &str,
    config: &Config,
    objects: &dyn ObjectLookup,
    warnings: &mut Warnings,
) -> Result<(), Invalid> {
    let mut warn = |hold: HoldReason| warnings.warn(format!("{}; nothing starts until there is", hold.message));
    if let ObjectSpec::TrainJob(spec) = &manifest.spec {
        let runtime = match train_job::read_runtime(manifest, spec, objects) {
            Ok(runtime) => runtime,
            Err(hold) => {
                warn(hold);
                return Ok(());
            }
        };
        let child = train_job::child_manifest(manifest, spec, &runtime)?;
        let checked = child.check(None, warnings).and_then(|_| check_members(&child, queue, config, objects, warnings));
        let runtime_name = excerpt(&spec.runtime_ref.name);
        return checked.map_err(|error| {
            error.within(format_args!("spec.runtimeRef: in the {} made of {runtime_name:?}", child.kind.name))
        });
    }
    let templates = MemberTemplate::for_each_role(manifest);
    let resolve = |template: &MemberTemplate| {
        StatedPriority::resolve(&manifest.metadata, template.pod.priority_class_name(), config, objects).err()
    };
    if let Some(hold) = templates.iter().find_map(resolve) {
        warn(hold);
    }
    let job_set = manifest.kind.key(manifest.metadata.namespace(), manifest.metadata.name()).job_set();
    let is_training = matches!(manifest.spec, ObjectSpec::Training(_));
    let is_gang = is_training || (manifest.kind.runs_pods() && has_topology(manifest));
    let gang =
        is_gang.then(|| GangRequest::for_workload(manifest, job_set.clone(), 1, is_training.then_some(NETWORK_LEVEL)));
    submission::admit(manifest, templates, gang.as_ref(), queue, &job_set, config).map(drop)
}

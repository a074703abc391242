//! Checks the spec of a training job that a client has written. A role is what Kubeflow calls a replica type, such as
//! Master or Worker.

use std::collections::BTreeSet;

use muster_model::{Invalid, excerpt, require};

use super::spec::{TrainingJobSpec, TrainingRole};
use crate::kinds::Framework;
use crate::limits::MAX_MEMBERS;
use crate::specs::pod_template::PodCount;
use crate::warnings::Warnings;
use crate::{keys, names};

const MAX_ROLES: usize = 16;

/// Checks the spec of a training job called `name`.
pub fn check(spec: &TrainingJobSpec, name: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
    let path = format!("spec.{}", spec.profile().replica_specs_field);
    let size = spec.total_replicas();
    require!(!spec.replica_specs.is_empty(), "{path} is missing");
    require!(spec.replica_specs.len() <= MAX_ROLES, "{path} has more than {MAX_ROLES} replica types");
    require!((1..=MAX_MEMBERS).contains(&size), "{path} has {size} replicas; it must have 1 to {MAX_MEMBERS}");
    let is_mpi = spec.framework == Framework::Mpi;
    require!(is_mpi || name.starts_with(char::is_alphabetic), "metadata.name must start with a letter, as Services do");
    let mut seen = BTreeSet::new();
    for (given, role) in spec.replica_specs.keys().zip(spec.roles()) {
        require!(seen.insert(role.name.clone()), "{path} has the type {:?} twice", excerpt(role.display_name));
        check_role(spec, name, &format!("{path}.{}", excerpt(given)), &role, warnings)?;
    }
    let masters = spec.replicas_of("master");
    let has_master = seen.contains("master");
    match spec.framework {
        Framework::TensorFlow => {
            require!(!has_master || !seen.contains("chief"), "{path} has both Chief and Master");
        }
        Framework::PyTorch => {
            require!(!has_master || masters == 1, "{path}.Master must have one replica");
        }
        Framework::XGBoost => {
            require!(masters == 1, "{path} needs a Master with one replica");
        }
        Framework::Mpi => {
            require!(spec.replicas_of("launcher") == 1, "{path} needs a Launcher with one replica");
        }
        Framework::MxNet | Framework::Paddle | Framework::Jax => {}
    }
    check_options(spec, warnings)
}

/// Checks one role of the job called `name`. `path` is the role's path in the manifest.
fn check_role(
    spec: &TrainingJobSpec,
    name: &str,
    path: &str,
    role: &TrainingRole,
    warnings: &mut Warnings,
) -> Result<(), Invalid> {
    let profile = spec.profile();
    require!(
        profile.allows_other_roles || profile.roles.contains(&role.display_name),
        "{path}: the replica types are {}",
        profile.roles.join(" and ")
    );
    role.template.check(
        &format!("{path}.template."),
        PodCount { count: role.replicas, are_numbered: true },
        warnings,
    )?;
    require!(spec.main_container(role).is_some(), "{path}.template has no container named {}", profile.container);
    let last_host_name = format!("{name}-{}-{}", role.name, role.replicas.saturating_sub(1));
    names::check_dns_label("metadata.name: the host name of a replica", &last_host_name)?;
    let pod = role.template.pod();
    warnings.no_effect_if(!pod.restart_policy().is_empty(), format_args!("{path}.template.spec.restartPolicy"));
    let class = pod.priority_class_name();
    require!(
        class.is_empty() || Some(class) == spec.priority_class(),
        "{path}.template.spec.priorityClassName must be {:?} or absent, since a gang has one priority",
        excerpt(spec.priority_class().unwrap_or_default())
    );
    Ok(())
}

fn check_options(spec: &TrainingJobSpec, warnings: &mut Warnings) -> Result<(), Invalid> {
    let options = &spec.options;
    let processes = &spec.options.nproc_per_node;
    check_choice("spec.successPolicy", options.success_policy.as_ref(), &["AllWorkers"])?;
    check_choice("spec.jobMode", options.job_mode.as_ref(), &["MXTrain", "MXTune"])?;
    require!(processes.is_null() || processes.is_string() || processes.is_u64(), "spec.nprocPerNode must be text");
    require!(options.slots_per_worker != Some(0), "spec.slotsPerWorker must be at least 1");
    if let Some(name) = options.main_container.as_deref().filter(|name| !name.is_empty()) {
        names::check_dns_label("spec.mainContainer", name)?;
    }
    if let Some(elastic) = &options.elastic_policy {
        let backends = ["c10d", "etcd", "etcd-v2"];
        check_choice("spec.elasticPolicy.rdzvBackend", elastic.rdzv_backend.as_ref(), &backends)?;
        require!(
            processes.is_null() || elastic.n_proc_per_node.is_none(),
            "spec.nprocPerNode and spec.elasticPolicy.nProcPerNode exclude each other"
        );
        require!(
            elastic.min_replicas <= elastic.max_replicas.or(elastic.min_replicas),
            "spec.elasticPolicy.minReplicas is above maxReplicas"
        );
    }
    let has_resources = spec.scheduling_policy().is_some_and(|policy| !policy.min_resources.is_null());
    warnings.no_effect_if(has_resources, "spec.runPolicy.schedulingPolicy.minResources");
    let operators = ["kubeflow.org/training-operator", "kubeflow.org/mpi-operator"];
    keys::check_managed_by("spec.runPolicy.managedBy", spec.run_policy().managed_by.as_deref(), &operators)
}

/// Checks that a field is unset or has one of these values.
fn check_choice(path: &str, given: Option<&String>, choices: &[&str]) -> Result<(), Invalid> {
    let given = given.map_or("", String::as_str);
    require!(
        given.is_empty() || choices.contains(&given),
        "{path} is {:?}; it must be {}",
        excerpt(given),
        choices.join(" or ")
    );
    Ok(())
}

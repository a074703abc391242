//! What all replicas of one role of a training job share: their pod, and their [`Membership`].
//!
//! A membership is stored once with the role's jobs. It describes the whole training job, so that the module `member`
//! can later work out any one replica's rank and its peers' addresses without the manifest.

use std::collections::BTreeMap;

use muster_proto::core::{Container, ContainerPort, PodSpec};
use muster_proto::v1::{Membership, membership};
use serde_json::{Value, json};

use super::options::ElasticPolicy;
use super::spec::{TrainingJobSpec, TrainingRole};
use crate::kinds::Framework;

/// Environment variables, by name.
type Variables = BTreeMap<String, String>;

/// Returns the role's pod, with the gang's priority class and the port that the framework expects.
pub fn role_pod(spec: &TrainingJobSpec, role: &TrainingRole) -> PodSpec {
    let profile = spec.profile();
    let mut pod = role.template.pod().clone();
    pod.priority_class_name = spec.priority_class().map(String::from);
    let Some(main) = pod.containers.iter_mut().find(|container| spec.can_be_main_container(container)) else {
        return pod;
    };
    if spec.framework == Framework::Mpi {
        // An MPI worker only has to stay alive, so that the launcher can start processes in it.
        if role.name == "worker" && only_waits_for_launcher(spec, main) {
            main.command = vec!["sleep".into()];
            main.args = vec!["365d".into()];
            if spec.is_of_mpi_operator() {
                // These would look for the ssh server.
                main.readiness_probe = None;
                main.liveness_probe = None;
                main.startup_probe = None;
            }
        }
    } else if main.ports.iter().all(|port| port.name() != profile.port_name) {
        main.ports.push(ContainerPort {
            name: Some(profile.port_name.into()),
            container_port: Some(profile.default_port as i32),
            ..Default::default()
        });
    }
    pod
}

/// Under the MPI operator such a worker runs an ssh server, for which Muster has neither a use nor keys.
fn only_waits_for_launcher(spec: &TrainingJobSpec, worker: &Container) -> bool {
    if !spec.is_of_mpi_operator() {
        return worker.command.is_empty();
    }
    let program = worker.command.iter().chain(&worker.args).next();
    program.is_none_or(|program| program.rsplit('/').next() == Some("sshd"))
}

/// Returns the membership of a role in the job called `job_name`. The caller adds the job's kind, name and uid.
pub fn role_membership(spec: &TrainingJobSpec, job_name: &str, role: &TrainingRole) -> Membership {
    let describe = |role: TrainingRole| membership::Role {
        port: framework_port(spec, &role),
        label: role.template.annotation("tuner-server-key").unwrap_or_default().into(),
        name: role.name,
        replicas: role.replicas,
    };
    let elastic = spec.options.elastic_policy.as_ref().filter(|_| spec.framework == Framework::PyTorch);
    let rendezvous = elastic.map(|elastic| membership::Rendezvous {
        host: elastic.rdzv_host.clone().unwrap_or_default(),
        port: elastic.rdzv_port.unwrap_or(0).into(),
    });
    Membership {
        role: role.name.clone(),
        roles: spec.roles().map(describe).collect(),
        variables: shared_variables(spec, job_name, role),
        dynamic_workers: spec.has_dynamic_workers(),
        rendezvous,
        slots: spec.options.slots_per_worker.unwrap_or(1),
        launcher_has_gpu: launcher_works(spec),
        main_container: spec.options.main_container.clone().unwrap_or_default(),
        mpi_implementation: json!(spec.options.mpi_implementation).as_str().unwrap_or_default().into(),
        ..Default::default()
    }
}

/// Returns the port on which the role's replicas listen for their peers.
fn framework_port(spec: &TrainingJobSpec, role: &TrainingRole) -> u32 {
    let profile = spec.profile();
    let mut ports = spec.main_container(role).into_iter().flat_map(|main| &main.ports);
    let declared = ports.find(|port| port.name() == profile.port_name);
    declared.map_or(profile.default_port, |port| port.container_port().unsigned_abs())
}

/// Returns whether an MPIJob's launcher also does work, and so is listed among the hosts. The training operator takes a
/// GPU as the sign of that.
fn launcher_works(spec: &TrainingJobSpec) -> bool {
    if spec.is_of_mpi_operator() || spec.options.run_launcher_as_worker.is_some() {
        return spec.options.run_launcher_as_worker == Some(true);
    }
    spec.roles()
        .filter(|role| role.name == "launcher")
        .flat_map(|role| &role.template.pod().containers)
        .flat_map(|container| &container.resources)
        .flat_map(|resources| resources.limits.keys())
        .any(|resource| resource.contains("gpu"))
}

/// Returns the environment variables that depend neither on a replica's index nor on an address.
fn shared_variables(spec: &TrainingJobSpec, job_name: &str, role: &TrainingRole) -> Variables {
    let mut variables = Variables::new();
    match spec.framework {
        Framework::TensorFlow => {}
        Framework::PyTorch => {
            set(&mut variables, "PYTHONUNBUFFERED", 1);
            add_pytorch_variables(&mut variables, spec);
        }
        Framework::XGBoost => {
            set(&mut variables, "PYTHONUNBUFFERED", 1);
            set(&mut variables, "WORLD_SIZE", spec.total_replicas());
        }
        Framework::MxNet => {
            set(&mut variables, "DMLC_NUM_SERVER", spec.replicas_of("server"));
            set(&mut variables, "DMLC_NUM_WORKER", spec.replicas_of("worker"));
            set(&mut variables, "DMLC_ROLE", &role.name);
            set(&mut variables, "DMLC_USE_KUBERNETES", 1);
        }
        Framework::Paddle => {
            set(&mut variables, "PYTHONUNBUFFERED", 1);
            set(&mut variables, "PADDLE_JOB_ID", job_name);
            set(&mut variables, "PADDLE_NNODES", spec.total_replicas());
            if spec.replicas_of("master") > 0 {
                set(&mut variables, if role.name == "master" { "PADDLE_SERVER_NUM" } else { "PADDLE_TRAINER_NUM" }, 1);
            }
        }
        Framework::Jax => {
            set(&mut variables, "PYTHONUNBUFFERED", 1);
            set(&mut variables, "NUM_PROCESSES", spec.total_replicas());
        }
        Framework::Mpi => {
            if spec.is_of_mpi_operator() {
                set(&mut variables, "K_MPI_JOB_ROLE", &role.name);
            }
            // Empty values keep the node's GPUs from a launcher that asked for none.
            if role.name == "launcher" && !launcher_works(spec) {
                set(&mut variables, "NVIDIA_VISIBLE_DEVICES", "");
                set(&mut variables, "NVIDIA_DRIVER_CAPABILITIES", "");
            }
        }
    }
    variables
}

/// `torchrun` reads the variables that start with `PET_` as its flags.
fn add_pytorch_variables(variables: &mut Variables, spec: &TrainingJobSpec) {
    let given = &spec.options.nproc_per_node;
    let processes = match given {
        Value::Null => "auto".into(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    let has_master = spec.replicas_of("master") > 0;
    if has_master {
        let world_size = u64::from(spec.total_replicas()) * u64::from(processes.parse::<u32>().unwrap_or(1));
        set(variables, "WORLD_SIZE", world_size);
    }
    if has_master || !given.is_null() {
        set(variables, "PET_NPROC_PER_NODE", processes);
    }
    match &spec.options.elastic_policy {
        Some(elastic) => add_elastic_variables(variables, elastic, spec.replicas_of("worker")),
        None => set(variables, "PET_NNODES", spec.total_replicas()),
    }
}

fn add_elastic_variables(variables: &mut Variables, elastic: &ElasticPolicy, workers: u32) {
    let min_nodes = elastic.min_replicas.or(elastic.max_replicas).unwrap_or(workers);
    let max_nodes = elastic.max_replicas.unwrap_or(min_nodes);
    set(variables, "PET_NNODES", format!("{min_nodes}:{max_nodes}"));
    set(variables, "PET_RDZV_BACKEND", elastic.rdzv_backend.as_deref().unwrap_or("c10d"));
    if let Some(id) = &elastic.rdzv_id {
        set(variables, "PET_RDZV_ID", id);
    }
    if let Some(restarts) = elastic.max_restarts {
        set(variables, "PET_MAX_RESTARTS", restarts);
    }
    if let Some(processes) = elastic.n_proc_per_node {
        set(variables, "PET_NPROC_PER_NODE", processes);
    }
    let settings: Vec<_> =
        elastic.rdzv_conf.iter().flatten().map(|setting| format!("{}={}", setting.key, setting.value)).collect();
    if !settings.is_empty() {
        set(variables, "PET_RDZV_CONF", settings.join(","));
    }
    if elastic.standalone == Some(true) {
        set(variables, "PET_STANDALONE", "");
    }
}

fn set(variables: &mut Variables, name: &str, value: impl ToString) {
    variables.insert(name.into(), value.to_string());
}

//! Fills a runtime in with a TrainJob's settings, as Kubeflow Trainer's controller does. The result is a JobSet, or for
//! an MPI runtime an MPIJob, since that kind already knows how a launcher reaches its workers.
//!
//! Every change is a strategic merge patch on the JobSet's JSON, which matches Jobs, containers and variables by name.

use muster_model::quantity::{self, UNIT};
use muster_model::{Invalid, require};
use serde_json::{Value, json};

use super::spec::{Initializer, MlPolicy, MpiPolicy, RuntimeSpec, TorchPolicy, TrainJobSpec, TrainerOverrides};
use crate::keys::JOB_SET_PREFIX;
use crate::kinds::{JOB_SET, MPI_JOB, ObjectKind};
use crate::patch::PatchType;
use crate::typed_json::write_json;

/// The label that says which of a TrainJob's settings apply to a replicated job.
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
const TRAINER_STEP: &str = "trainer";
/// The name of the container that trains, and of the replicated job that has an MPI runtime's workers.
const NODE: &str = "node";
/// The port on which the trainer of rank 0 listens.
pub const TRAINER_PORT: u32 = 29_500;

/// Returns the kind and the document of the workload that runs the TrainJob `name`.
pub fn expand(name: &str, job: &TrainJobSpec, runtime: &RuntimeSpec) -> Result<(&'static ObjectKind, Value), Invalid> {
    let mut job_set = JobSetDraft(write_json(&runtime.template)?);
    job_set.patch(json!({"metadata": {"labels": job.labels, "annotations": job.annotations}}))?;
    for patch in job.runtime_patches.iter().flatten() {
        job_set.patch(write_json(&patch.training_runtime_spec.template)?)?;
    }
    for change in job.pod_template_overrides.iter().flatten() {
        for target in &change.target_jobs {
            job_set.patch_job(&target.name, json!({"template": {"metadata": change.metadata, "spec": change.spec}}))?;
        }
    }
    if let Some(initializers) = &job.initializer {
        job_set.initialize("dataset", initializers.dataset.as_ref())?;
        job_set.initialize("model", initializers.model.as_ref())?;
    }

    let trainer = job.trainer.clone().unwrap_or_default();
    let policy = runtime.ml_policy.clone().unwrap_or_default();
    let Some(step) = job_set.job_of_step(TRAINER_STEP, NODE) else {
        require!(job.trainer.is_none(), "spec.trainer: the runtime has no trainer step with a container named {NODE}");
        return Ok((JOB_SET.stored(), job_set.0));
    };
    let overrides = json!({"image": trainer.image, "command": trainer.command, "args": trainer.args});
    job_set.patch_container(&step, NODE, overrides)?;
    job_set.set_resources_and_variables(&step, &trainer)?;
    let nodes = trainer.num_nodes.or(policy.num_nodes);
    if let Some(mpi) = &policy.mpi {
        return Ok((MPI_JOB.stored(), job_set.into_mpi_job(name, &step, nodes.unwrap_or(1), &trainer, mpi)?));
    }
    job_set.patch(json!({"spec": {"replicatedJobs": [{"name": step, "replicas": 1}]}}))?;
    job_set.patch_job(&step, json!({"parallelism": nodes, "completions": nodes}))?;
    job_set.add_framework_variables(name, &step, &trainer, &policy)?;
    Ok((JOB_SET.stored(), job_set.0))
}

/// A JobSet's metadata and spec, while a TrainJob's settings are put into them.
struct JobSetDraft(Value);

impl JobSetDraft {
    /// A null in `patch` stands for a setting that was not given, and so deletes nothing.
    fn patch(&mut self, patch: Value) -> Result<(), Invalid> {
        PatchType::Strategic.apply(&mut self.0, &write_json(&patch)?)
    }

    fn patch_job(&mut self, name: &str, spec: Value) -> Result<(), Invalid> {
        require!(!self.job_spec(name).is_null(), "spec.runtimeRef: the runtime has no replicated job named {name:?}");
        self.patch(json!({"spec": {"replicatedJobs": [{"name": name, "template": {"spec": spec}}]}}))
    }

    fn patch_container(&mut self, job: &str, container: &str, mut patch: Value) -> Result<(), Invalid> {
        let list = if self.container(job, container).is_null() { "initContainers" } else { "containers" };
        patch["name"] = container.into();
        self.patch_job(job, json!({"template": {"spec": {list: [patch]}}}))
    }

    /// Each of `variables` takes the place of the container's own of that name.
    fn set_variables(&mut self, job: &str, container: &str, mut variables: Value) -> Result<(), Invalid> {
        for variable in variables.as_array_mut().into_iter().flatten() {
            variable["$patch"] = "replace".into();
        }
        self.patch_container(job, container, json!({"env": variables}))
    }

    fn set_resources_and_variables(&mut self, job: &str, trainer: &TrainerOverrides) -> Result<(), Invalid> {
        self.patch_container(job, NODE, json!({"resources": trainer.resources_per_node}))?;
        self.set_variables(job, NODE, json!(trainer.env))
    }

    fn jobs(&self) -> impl Iterator<Item = &Value> {
        self.0["spec"]["replicatedJobs"].as_array().into_iter().flatten()
    }

    fn job_spec(&self, name: &str) -> &Value {
        self.jobs().find(|job| job["name"] == name).map_or(&Value::Null, |job| &job["template"]["spec"])
    }

    fn container(&self, job: &str, name: &str) -> &Value {
        let mut containers = self.job_spec(job)["template"]["spec"]["containers"].as_array().into_iter().flatten();
        containers.find(|container| container["name"] == name).unwrap_or(&Value::Null)
    }

    /// Returns the name of the replicated job that is this step, if it has this container.
    fn job_of_step(&self, step: &str, container: &str) -> Option<String> {
        let job = self.jobs().find(|job| job["template"]["metadata"]["labels"][STEP_LABEL] == step)?;
        job["name"].as_str().filter(|name| !self.container(name, container).is_null()).map(String::from)
    }

    /// Tells the step that fetches `what`, which is the dataset or the model, where that is.
    fn initialize(&mut self, what: &str, settings: Option<&Initializer>) -> Result<(), Invalid> {
        let Some(settings) = settings else { return Ok(()) };
        let step = format!("{what}-initializer");
        let job = self.job_of_step(&step, &step);
        let job = job.ok_or_else(|| Invalid(format!("spec.initializer.{what}: the runtime has no step {step}")))?;
        if let Some(uri) = &settings.storage_uri {
            self.set_variables(&job, &step, json!([variable("STORAGE_URI", uri)]))?;
        }
        if let Some(secret) = &settings.secret_ref {
            let mut sources = self.container(&job, &step)["envFrom"].as_array().cloned().unwrap_or_default();
            sources.push(json!({"secretRef": secret}));
            self.patch_container(&job, &step, json!({"envFrom": sources}))?;
        }
        self.set_variables(&job, &step, json!(settings.env))
    }

    /// Returns the whole units that a job's trainers ask for of the first resource whose name has `word`, rounded up.
    fn units_of(&self, job: &str, word: &str) -> u64 {
        let resources = &self.container(job, NODE)["resources"];
        let mut amounts = ["requests", "limits"].into_iter().filter_map(|list| resources[list].as_object()).flatten();
        let amount = amounts.find(|(name, _)| name.contains(word)).and_then(|(_, amount)| amount.as_str());
        let thousandths = amount.and_then(|text| quantity::parse_capacity(text).ok()).unwrap_or(0);
        thousandths.unsigned_abs().div_ceil(UNIT.unsigned_abs())
    }

    /// Tells each trainer its rank, how many there are, and where the one of rank 0 listens.
    fn add_framework_variables(
        &mut self,
        name: &str,
        step: &str,
        trainer: &TrainerOverrides,
        policy: &MlPolicy,
    ) -> Result<(), Invalid> {
        let nodes = self.job_spec(step)["parallelism"].as_u64().unwrap_or(1);
        let subdomain = self.0["spec"]["network"]["subdomain"].as_str().unwrap_or(name);
        let first_host = format!("{name}-{step}-0-0.{subdomain}");
        let variables = if let Some(torch) = &policy.torch {
            json!([
                variable("PET_NNODES", nodes),
                variable("PET_NPROC_PER_NODE", self.torch_processes(step, trainer, torch)),
                rank_variable("PET_NODE_RANK"),
                variable("PET_MASTER_ADDR", first_host),
                variable("PET_MASTER_PORT", TRAINER_PORT),
            ])
        } else if policy.jax.is_some() {
            json!([
                variable("JAX_NUM_PROCESSES", nodes),
                rank_variable("JAX_PROCESS_ID"),
                variable("JAX_COORDINATOR_ADDRESS", format!("{first_host}:{TRAINER_PORT}")),
            ])
        } else if policy.xgboost.is_some() {
            json!([
                variable("DMLC_TRACKER_URI", first_host),
                variable("DMLC_TRACKER_PORT", TRAINER_PORT),
                rank_variable("DMLC_TASK_ID"),
                variable("DMLC_NUM_WORKER", nodes.saturating_mul(self.units_of(step, "gpu").max(1))),
            ])
        } else {
            return Ok(());
        };
        for (index, own) in trainer.env.iter().flatten().enumerate() {
            let is_reserved = variables.as_array().into_iter().flatten().any(|it| it["name"] == own.0.name());
            require!(!is_reserved, "spec.trainer.env[{index}]: {} is set by the runtime", own.0.name());
        }
        for target in policy.torch.iter().flat_map(|torch| &torch.env_injection).flat_map(|it| &it.targets) {
            for container in &target.container_names {
                self.set_variables(&target.job_name, container, variables.clone())?;
            }
        }
        self.patch_container(step, NODE, json!({"ports": [{"containerPort": TRAINER_PORT}]}))?;
        self.set_variables(step, NODE, variables)
    }

    /// Without GPUs, `auto` would start a process for each core of the node. So it becomes the cores that a pod has.
    fn torch_processes(&self, step: &str, trainer: &TrainerOverrides, torch: &TorchPolicy) -> String {
        let given = [&trainer.num_proc_per_node, &torch.num_proc_per_node].into_iter().find(|count| !count.is_null());
        let given = given.map_or("auto".into(), |count| count.as_str().map_or_else(|| count.to_string(), String::from));
        let follows_cores = given == "cpu" || (given == "auto" && self.units_of(step, "gpu") == 0);
        if follows_cores { self.units_of(step, "cpu").max(1).to_string() } else { given }
    }

    /// `launcher` is the name of the trainer step, and the workers are the replicated job `node`.
    fn into_mpi_job(
        mut self,
        name: &str,
        launcher: &str,
        nodes: u32,
        trainer: &TrainerOverrides,
        mpi: &MpiPolicy,
    ) -> Result<Value, Invalid> {
        require!(
            self.jobs().count() == 2 && launcher != NODE && !self.container(NODE, NODE).is_null(),
            "spec.runtimeRef: Muster runs an MPI runtime only if it has just a launcher and the replicated job {NODE}"
        );
        self.set_resources_and_variables(NODE, trainer)?;
        for job in [launcher, NODE] {
            // Trainer's SDK finds a TrainJob's pods by these.
            let labels = json!({format!("{JOB_SET_PREFIX}jobset-name"): name, format!("{JOB_SET_PREFIX}replicatedjob-name"): job});
            self.patch_job(job, json!({"template": {"metadata": {"labels": labels}}}))?;
        }
        let launcher_works = mpi.run_launcher_as_node == Some(true);
        let given_slots = trainer.num_proc_per_node.as_u64().or(mpi.num_proc_per_node.map(u64::from));
        let slots = given_slots.filter(|&slots| slots > 1).unwrap_or(self.units_of(NODE, "gpu").max(1));
        let role = |job: &str, replicas: u32| {
            let mut template = self.job_spec(job)["template"].clone();
            template["spec"]["restartPolicy"] = Value::Null;
            json!({"replicas": replicas, "restartPolicy": "OnFailure", "template": template})
        };
        let spec = json!({
            "mpiImplementation": mpi.mpi_implementation.as_deref().filter(|it| !it.is_empty()).unwrap_or("OpenMPI"),
            "slotsPerWorker": slots,
            "runLauncherAsWorker": launcher_works,
            "runPolicy": {"backoffLimit": self.job_spec(launcher)["backoffLimit"]},
            "mpiReplicaSpecs": {
                "Launcher": role(launcher, 1),
                "Worker": role(NODE, nodes.saturating_sub(launcher_works.into()).max(1)),
            },
        });
        Ok(json!({"metadata": self.0["metadata"], "spec": spec}))
    }
}

fn variable(name: &str, value: impl ToString) -> Value {
    json!({"name": name, "value": value.to_string()})
}

/// Returns a variable that holds the pod's index within its Job.
fn rank_variable(name: &str) -> Value {
    let field_path = "metadata.annotations['batch.kubernetes.io/job-completion-index']";
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field_path}}})
}

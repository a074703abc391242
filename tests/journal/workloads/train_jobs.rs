//! Kubeflow Trainer's TrainJobs, and the MPI operator's MPIJobs, as which some of them run.

use std::collections::BTreeMap;

use muster_model::JobId;
use muster_workloads::member::mpi;

use super::Rig;
use super::manifests::{CONTAINER, training_job};

const VERSION: &str = "apiVersion: trainer.kubeflow.org/v1alpha1";

/// Returns a replicated job of a runtime. `step` may be empty.
fn replicated(name: &str, step: &str, container: &str, fields: &str) -> String {
    format!(
        "{{name: {name}, template: {{metadata: {{labels: {{trainer.kubeflow.org/trainjob-ancestor-step: '{step}'}}}}, \
         spec: {{template: {{spec: {{containers: [{{{}, env: [{{name: A, value: runtime}}]}}]}}}}}}}}, {fields}}}",
        CONTAINER.replace("main", container)
    )
}

fn runtime(policy: &str, jobs: &[String]) -> String {
    format!(
        "{{{VERSION}, kind: ClusterTrainingRuntime, metadata: {{name: r}}, \
         spec: {{mlPolicy: {{{policy}}}, template: {{spec: {{replicatedJobs: [{}]}}}}}}}}",
        jobs.join(", ")
    )
}

fn train_job(spec: &str) -> String {
    format!("{{{VERSION}, kind: TrainJob, metadata: {{name: t}}, spec: {{runtimeRef: {{name: r}}, {spec}}}}}")
}

fn variables(rig: &Rig, member: JobId) -> BTreeMap<String, String> {
    rig.pod(member).containers[0].env.iter().map(|it| (it.name().into(), it.value().into())).collect()
}

#[test]
fn a_train_job_fills_its_runtime_in_and_runs_its_steps_in_order() {
    let mut rig = Rig::new(&[("east", 8)]);
    let patch = "{replicatedJobs: [{name: node, template: {spec: {template: {spec: {serviceAccountName: sa}}}}}]}";
    rig.apply(&train_job(&format!(
        "initializer: {{dataset: {{storageUri: 'hf://d'}}}}, \
         trainer: {{numNodes: 3, image: mine, env: [{{name: A, value: job}}], resourcesPerNode: {{requests: {{cpu: 2}}}}}}, \
         runtimePatches: [{{manager: m, trainingRuntimeSpec: {{template: {{spec: {patch}}}}}}}]"
    )));
    assert_eq!(rig.conditions(), "RuntimeNotFound");
    let data = replicated("data", "dataset-initializer", "dataset-initializer", "");
    let node = replicated("node", "trainer", "node", "dependsOn: [{name: data, status: Complete}]");
    rig.apply_other(&runtime("numNodes: 1, torch: {}", &[data, node]));
    rig.on("jobs/t-data-0", |rig| {
        assert_eq!(variables(rig, rig.members()[0])["STORAGE_URI"], "hf://d");
        rig.exit_all(0);
    });
    rig.on("jobs/t-node-0", |rig| {
        let pod = rig.pod(rig.member("2"));
        assert_eq!((pod.containers[0].image(), pod.service_account_name()), ("mine", "sa"));
        let found = variables(rig, rig.member("2"));
        let names = ["A", "PET_NNODES", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "PET_MASTER_PORT"];
        assert_eq!(names.map(|name| &*found[name]), ["job", "3", "2", "t-node-0-0.t", "29500"]);
        rig.exit_all(0);
    });
    assert_eq!((rig.conditions(), &rig.status()["jobsStatus"][1]["succeeded"]), ("AllJobsCompleted".into(), &1.into()));
    rig.delete();
    assert_eq!([rig.names("jobsets"), rig.names("jobs")], ["", ""]);
}

#[test]
fn a_train_job_starts_whole_and_heeds_suspension_and_its_deadline() {
    let mut rig = Rig::new(&[("east", 2)]);
    rig.apply(&runtime("jax: {}", &[replicated("node", "trainer", "node", "")]));
    rig.apply(&train_job("trainer: {numNodes: 3}, activeDeadlineSeconds: 60"));
    let letters = |rig: &mut Rig| rig.on("jobs/t-node-0", |rig| rig.world.letters(&rig.members()));
    assert_eq!(letters(&mut rig), "qqq");
    rig.patch("{suspend: true}");
    rig.add_cluster("west", 3);
    rig.wait(100);
    assert_eq!((letters(&mut rig), rig.conditions()), (String::new(), "Suspended".into()));
    rig.patch("{suspend: false}");
    assert_eq!(letters(&mut rig), "rrr");
    rig.wait(61);
    assert_eq!((rig.conditions(), rig.names("jobs")), ("DeadlineExceeded".into(), String::new()));
}

#[test]
fn a_train_job_with_an_mpi_runtime_runs_as_an_mpi_job() {
    let mut rig = Rig::new(&[("east", 8)]);
    let jobs = [replicated("node", "", "node", ""), replicated("launcher", "trainer", "node", "")];
    rig.apply(&runtime("mpi: {numProcPerNode: 2, runLauncherAsNode: true}", &jobs));
    rig.apply(&train_job("trainer: {numNodes: 3, command: [mpirun, x]}"));
    rig.on("mpijobs/t", |rig| {
        let membership = rig.spec(rig.member("launcher-0")).membership.unwrap();
        assert_eq!(mpi::hostfile(&membership), "t-launcher slots=2\nt-worker-0 slots=2\nt-worker-1 slots=2\n");
        rig.exit(rig.member("launcher-0"), 0);
    });
    assert_eq!(rig.conditions(), "AllJobsCompleted");
}

#[test]
fn an_mpi_job_of_the_mpi_operator_needs_no_ssh_and_tries_its_launcher_again() {
    let spec = "mpiImplementation: MPICH, launcherCreationPolicy: WaitForWorkersReady, runPolicy: {backoffLimit: 1}";
    let manifest = training_job("MPIJob", "Launcher:1:Never Worker:2", spec).replace("org/v1", "org/v2beta1");
    let mut rig = Rig::with_workload(&manifest.replace("image: i", "image: i, args: [/usr/sbin/sshd, -De]"));
    assert_eq!(rig.member_names(), "worker-0 worker-1");
    assert_eq!(rig.pod(rig.member("worker-0")).containers[0].command, ["sleep"]);
    rig.run_all();
    let launcher = rig.member("launcher-0");
    assert_eq!(mpi::hostfile(&rig.spec(launcher).membership.unwrap()), "j-worker-0:1\nj-worker-1:1\n");
    assert_eq!(variables(&rig, launcher)["HYDRA_HOST_FILE"], "/etc/mpi/hostfile");
    rig.exit(launcher, 1);
    rig.exit(rig.member("launcher-0"), 1);
    assert_eq!(rig.conditions(), "MPIJobCreated MPIJobFailed");
}

#[test]
fn each_worker_of_a_jax_job_knows_its_coordinator() {
    let rig = Rig::with_workload(&training_job("JAXJob", "Worker:2", ""));
    let found = variables(&rig, rig.member("worker-1"));
    let names = ["COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID"];
    assert_eq!(names.map(|name| &*found[name]), ["j-worker-0", "6666", "2", "1"]);
}

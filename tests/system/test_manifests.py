"""A manifest means here what it means to Kubernetes, Kueue and Kubeflow, through the command line and kubectl.

The rules of each kind are tested in tests/journal/workloads. These tests add the real controller and real executors.
"""

import json
import sys

import pytest

from harness import Server
from manifests import (
    Kubectl,
    apply,
    cluster_queue,
    conditions,
    ending,
    job,
    kueue,
    manifest,
    outputs,
    pod_spec,
    training,
)
from rig import eventually

LONG = ("sleep", "600")
IN_TEAM = {"kueue.x-k8s.io/queue-name": "team"}
TRAINER = "trainer.kubeflow.org/v1alpha1"

# The trainer of rank 0 adds up the ranks that reach it.
GATHER = """
import os, socket, time
rank, nodes = int(os.environ["PET_NODE_RANK"]), int(os.environ["PET_NNODES"])
address = os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"])
if rank == 0:
    with socket.create_server(address) as listener:
        print("sum", sum(listener.accept()[0].recv(1)[0] for _ in range(nodes - 1)))
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    peer.send(bytes([rank]))
"""


def simulate(server, cpu=8, count=None):
    nodes = server.data.parent / "nodes"
    group = {"name": "node", "allocatable": {"cpu": cpu, "memory": "64Gi"}, **({"count": count} if count else {})}
    nodes.write_text(json.dumps({"nodes": [group]}))
    server.spawn("executor", "simulated", "--nodes", nodes)


def give_quota(server, cpu):
    """Each pod of these tests asks for half a core."""
    local = kueue("LocalQueue", "team", {"clusterQueue": "team"})
    apply(server, kueue("ResourceFlavor", "any", {}), cluster_queue("team", cpu), local)


def states(server, name):
    return sorted(each["state"] for each in server.json("jobs") if each["jobSet"].endswith(f"/default/{name}"))


def wait_for_states(server, name, *expected):
    eventually(lambda: states(server, name) == list(expected), f"{name} to have members that are {expected}")


def top_level(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def workloads(kubectl):
    """The rows of `kubectl get workloads`, by the name of the Job."""
    rows = [line.split() for line in kubectl("get", "workloads").splitlines()[1:]]
    return {name.split("-")[1]: cells[:-1] for name, *cells in rows}


def test_a_suspended_job_in_a_local_queue_is_admitted_whole_and_kubectl_shows_that(server):
    simulate(server)
    give_quota(server, "1500m")
    kubectl = Kubectl(server)
    apply(server, job("holder", *LONG, labels=IN_TEAM, suspend=True), job("parked", *LONG, suspend=True))
    wait_for_states(server, "holder", "RUNNING")
    apply(server, job("trio", "true", labels=IN_TEAM, suspend=True, parallelism=3, completions=3))
    eventually(lambda: workloads(kubectl) == {"holder": ["team", "team", "True"], "trio": ["team"]}, "both Workloads")
    assert states(server, "trio") == ["QUEUED"] * 3 and not states(server, "parked")

    (holder,) = (name for name in kubectl("get", "workloads", "-o", "name").split() if "holder" in name)
    kubectl("patch", holder, "--type=merge", "-p", '{"spec": {"active": false}}')
    assert ending(server, "job/trio") == "Complete"
    assert conditions(server, "job/trio") == ["SuccessCriteriaMet", "Complete"]
    assert "only spec.active" in kubectl("patch", holder, "--type=merge", "-p", '{"spec": {"priority": 9}}', status=1)
    server.run("delete", "job", "holder")
    eventually(lambda: workloads(kubectl) == {"trio": ["team", "team", "True", "True"]}, "one finished Workload")


def test_a_queue_label_on_the_pods_alone_counts_and_a_workload_shows_how_many_are_admitted(server):
    simulate(server)
    give_quota(server, "1500m")
    sent = job("part", *LONG, parallelism=5)
    sent["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    sent["spec"]["template"]["metadata"] = {"labels": IN_TEAM}
    apply(server, sent, job("other", *LONG, labels=IN_TEAM, parallelism=9))
    wait_for_states(server, "part", *["QUEUED"] * 2, *["RUNNING"] * 3)

    def admitted():
        admissions = (each["status"].get("admission", {}) for each in server.json("get", "workloads"))
        return [part["count"] for admission in admissions for part in admission.get("podSetAssignments", [])]

    eventually(lambda: admitted() == [3], "three admitted pods")
    # The Workloads go with their Jobs, before their own turn comes.
    server.run("delete", "all", "--all")


def test_placement_sees_the_labels_that_a_job_and_an_mpi_job_give_their_pods(server):
    simulate(server, count=3)

    def keep_apart(pod, **term):
        required = [{"topologyKey": "kubernetes.io/hostname", **term}]
        pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}

    jobs = [job(name, *LONG, parallelism=3) for name in ("one", "two")]
    for each in jobs:
        of_a_job = {"matchExpressions": [{"key": "job-name", "operator": "Exists"}]}
        own = ["batch.kubernetes.io/controller-uid"]
        keep_apart(each["spec"]["template"]["spec"], labelSelector=of_a_job, matchLabelKeys=own)
    mpi = {**training("MPIJob", "mpi", Launcher=(1, LONG), Worker=(3, LONG)), "apiVersion": "kubeflow.org/v2beta1"}
    workers = {"matchLabels": {"training.kubeflow.org/job-role": "worker"}}
    keep_apart(mpi["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"], labelSelector=workers)
    apply(server, *jobs, mpi)
    for name, count in (("one", 3), ("two", 3), ("mpi", 4)):
        wait_for_states(server, name, *["RUNNING"] * count)
        assert len({each["node"] for each in server.json("jobs") if each["jobSet"].endswith(name)}) == 3, name


def test_a_plain_machine_has_the_label_of_its_system(up):
    sent = job("linux", "true")
    sent["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/os": "linux"}
    apply(up, sent)
    assert ending(up, "job/linux") == "Complete"


def test_a_job_is_stopped_at_its_maximum_execution_time_and_fails_at_its_deadline(server):
    simulate(server)
    give_quota(server, 4)
    capped = job("capped", *LONG, labels={**IN_TEAM, "kueue.x-k8s.io/max-exec-time-seconds": "1"})
    apply(server, capped, job("late", *LONG, activeDeadlineSeconds=1))
    eventually(lambda: conditions(server, "job/capped") == ["Suspended"], "it to be deactivated")
    eventually(lambda: conditions(server, "job/late") == ["FailureTarget", "Failed"], "the other to fail")
    assert states(server, "capped") == ["CANCELLED"]


@pytest.mark.parametrize("kind", ["PriorityClass", "WorkloadPriorityClass"])
def test_the_job_of_the_higher_class_goes_first(server, kind):
    give_quota(server, "500m")
    for name, value in (("routine", 10), ("urgent", 100_000)):
        if kind == "PriorityClass":
            sent = job(name, *LONG)
            sent["spec"]["template"]["spec"]["priorityClassName"] = name
        else:
            sent = job(name, *LONG, labels={**IN_TEAM, "kueue.x-k8s.io/priority-class": name})
        assert f'There is no {kind} "{name}"' in apply(server, sent).stderr
        version = "scheduling.k8s.io/v1" if kind == "PriorityClass" else "kueue.x-k8s.io/v1beta2"
        apply(server, top_level(version, kind, name, value=value))
        wait_for_states(server, name, "QUEUED")
    simulate(server, "500m")
    wait_for_states(server, "urgent", "RUNNING")
    assert states(server, "routine") == ["QUEUED"]


def test_an_elastic_pytorch_job_starts_with_its_minimum_and_grows(server):
    simulate(server, 2)
    apply(server, job("holder", *LONG, parallelism=2))
    wait_for_states(server, "holder", "RUNNING", "RUNNING")
    sent = training("PyTorchJob", "stretchy", Worker=(4, LONG))
    sent["spec"]["elasticPolicy"] = {"minReplicas": 2, "maxReplicas": 4}
    apply(server, sent)
    wait_for_states(server, "stretchy", "QUEUED", "QUEUED", "RUNNING", "RUNNING")
    server.run("delete", "job", "holder")
    wait_for_states(server, "stretchy", *["RUNNING"] * 4)


@pytest.mark.parametrize("tool", ["muster", "kubectl"])
def test_a_file_with_companions_applies_twice_and_is_deleted(server, tool):
    simulate(server)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    documents = [
        top_level("v1", "Namespace", "lab"),
        top_level("v1", "ServiceAccount", "runner"),
        top_level("v1", "ConfigMap", "settings", data={"epochs": "3"}),
        manifest("v1", "Service", "peers", {"selector": {"job-name": "main"}, "ports": [{"port": 80}]}),
        manifest("v1", "PersistentVolumeClaim", "data", claim),
        job("main", "true"),
    ]
    text = "\n---\n".join(map(json.dumps, documents))

    def send(verb):
        return (
            Kubectl(server)(verb, "-f", "-", text=text)
            if tool == "kubectl"
            else server.run(verb, "-f", "-", input=text).stdout
        )

    send("apply")
    assert ending(server, "job/main") == "Complete"
    assert send("apply").count(" unchanged") == len(documents)
    assert send("delete").count(" deleted") == len(documents)


def test_a_job_set_runs_every_pod_of_its_jobs_and_they_find_each_other_by_name(up):
    template = job(
        "", "sh", "-c", "echo $JOB_COMPLETION_INDEX calls shards-shard-0-0.shards:80", parallelism=2, completions=2
    )
    spec = {"replicatedJobs": [{"name": "shard", "replicas": 2, "template": {"spec": template["spec"]}}]}
    apply(up, manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "shards", spec))
    eventually(lambda: conditions(up, "jobsets.jobset.x-k8s.io/shards") == ["Completed"], "it to complete")
    for name in ("shards-shard-0", "shards-shard-1"):
        assert sorted(outputs(up, f"jobs/default/{name}").splitlines()) == [f"{it} calls 127.0.0.1:80" for it in (0, 1)]
    up.run("delete", "jobset", "shards")
    eventually(lambda: not up.json("get", "jobs") and not up.json("get", "services"), "its children to go")


def test_two_train_jobs_on_one_machine_run_as_many_nodes_as_they_ask_of_their_runtime(tmp_path):
    step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    template = {"metadata": {"labels": step}, "spec": {"template": {"spec": pod_spec(name="node")}}}
    jobs = {"replicatedJobs": [{"name": "node", "template": template}]}
    runtime = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": jobs}}
    with Server(tmp_path / "data", "embedded", "--resource", "cpu=4", command="up") as server:
        apply(server, manifest(TRAINER, "ClusterTrainingRuntime", "torch", runtime))
        for name, nodes in [("small", 3), ("large", 4)]:
            trainer = {"numNodes": nodes, "command": [sys.executable, "-c", GATHER]}
            apply(server, manifest(TRAINER, "TrainJob", name, {"runtimeRef": {"name": "torch"}, "trainer": trainer}))
        for name, total in [("small", 3), ("large", 6)]:
            assert ending(server, f"trainjob/{name}") == "Complete"
            assert outputs(server, f"jobs/default/{name}-node-0") == f"sum {total}\n"


def test_an_mpi_job_of_the_mpi_operator_runs_real_mpi_without_ssh(up):
    launch = "mpirun --allow-run-as-root -np 2 -bind-to none printenv OMPI_COMM_WORLD_RANK".split()
    sent = training("MPIJob", "ring", "256Mi", Launcher=(1, launch), Worker=(2, ["/usr/sbin/sshd", "-De"]))
    kubectl = Kubectl(up)
    kubectl("apply", "-f", "-", text={**sent, "apiVersion": "kubeflow.org/v2beta1"})
    assert ending(up, "mpijob/ring") == "Succeeded"
    assert {"0", "1"} <= set(outputs(up, "mpijobs/default/ring").splitlines())
    shown = kubectl(
        "get", "mpijobs.v2beta1.kubeflow.org", "ring", "-o", "jsonpath={.apiVersion} {.spec.mpiImplementation}"
    )
    assert shown == "kubeflow.org/v2beta1 OpenMPI"


def test_a_cron_job_is_kept_for_its_time_and_can_be_run_at_once(server):
    simulate(server)
    spec = {"schedule": "17 3 29 2 *", "jobTemplate": {"spec": job("", "true")["spec"]}}
    apply(server, manifest("batch/v1", "CronJob", "leap", spec))
    Kubectl(server)("create", "job", "now", "--from=cronjob/leap")
    assert ending(server, "job/now") == "Complete"
    assert len(server.json("jobs")) == 1
    server.run("delete", "cronjob", "leap")
    eventually(lambda: not server.json("get", "jobs"), "the Job to go with its CronJob")

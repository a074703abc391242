"""Each kind of work, on a real kubelet."""

import json

import pytest

from harness import submit
from manifests import apply, conditions, ending, manifest, members, outputs
from real_node import IDLE, PATIENCE, event, guest, job_of, kubectl, printed, shell, soon

pytestmark = pytest.mark.usefixtures("executor")


def role(container):
    return {"replicas": 1, "template": {"spec": {"containers": [container]}}}


def batch_job(name, container, labels=None, **pod):
    template = {
        "metadata": {"labels": labels or {}},
        "spec": {"restartPolicy": "Never", "containers": [container], **pod},
    }
    return manifest("batch/v1", "Job", name, {"backoffLimit": 0, "template": template})


def test_a_job_reads_a_secret(server):
    server.run("secret", "create", "db", "--from-literal", "token=private")
    uses = {"envFrom": [{"secretRef": {"name": "db"}}], "volumeMounts": [{"name": "db", "mountPath": "/db"}]}
    volumes = [{"name": "db", "secret": {"secretName": "db"}}]
    (job,) = submit(server, job_of(shell('echo "$token $(cat /db/token)"', **uses), volumes=volumes))
    event(server, job, "succeeded")
    assert server.run("logs", job).stdout == "private private\n"
    soon(lambda: not kubectl("get", "secrets", "--output=name"), "the secret's copy to go")


def test_a_gang(server):
    gang = {"armadaproject.io/gangId": "pair", "armadaproject.io/gangCardinality": "2"}
    for job in submit(server, *[{**job_of(shell("echo $ARMADA_GANG_CARDINALITY")), "annotations": gang}] * 2):
        event(server, job, "succeeded")
        assert server.run("logs", job).stdout == "2\n"


def test_a_request_is_no_limit(server):
    hungry = shell("dd if=/dev/zero of=/dev/null bs=40M count=1 2>&- && cat /sys/fs/cgroup/memory.max")
    apply(server, batch_job("bursty", {**hungry, "resources": {"requests": {"memory": "16Mi"}}}))
    whole = {"limits": {"memory": "96Mi"}}
    apply(server, batch_job("whole", {**hungry, "resources": {}}, resources=whole))
    for name, limit in [("bursty", "max"), ("whole", str(96 << 20))]:
        assert ending(server, f"job/{name}", PATIENCE) == "Complete"
        assert outputs(server, f"jobs/default/{name}") == f"{limit}\n"


@pytest.mark.usefixtures("helper_image")
def test_a_pytorch_job_keeps_the_output_of_a_worker_that_outlasts_its_master(server):
    master = shell("nc -l -p $MASTER_PORT -e echo greetings; sleep 5", "pytorch", "64Mi")
    calling = "until nc $MASTER_ADDR $MASTER_PORT </dev/null 2>&- | grep greetings; do sleep 1; done"
    roles = {"Master": role(master), "Worker": role(shell(f"{calling}; echo rank $RANK; {IDLE}", "pytorch", "64Mi"))}
    apply(server, manifest("kubeflow.org/v1", "PyTorchJob", "torch", {"pytorchReplicaSpecs": roles}))
    assert ending(server, "pytorchjob/torch", PATIENCE) == "Succeeded"
    soon(lambda: "torch-worker" not in kubectl("get", "pods"), "the worker's pod to go")
    assert outputs(server, "pytorchjobs/default/torch") == "greetings\nrank 1\n"


@pytest.mark.usefixtures("helper_image")
@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_an_mpi_launcher_reaches_its_worker_and_kubectl_does_not_count_against_its_storage(server, version):
    # The kubelet needs up to 15 s to notice a pod that is over its limit.
    script = "$OMPI_MCA_plm_rsh_agent $(cut -d ' ' -f 1 $OMPI_MCA_orte_default_hostfile) hostname; sleep 20"
    roles = {"Launcher": role(shell(script, "mpi", "192Mi", "10Mi")), "Worker": role(shell(IDLE, "mpi"))}
    apply(server, manifest(f"kubeflow.org/{version}", "MPIJob", version, {"mpiReplicaSpecs": roles}))
    assert ending(server, f"mpijob/{version}", 600) == "Succeeded"
    assert outputs(server, f"mpijobs/default/{version}") == f"{version}-worker-0\n"


def test_the_pods_of_a_job_set_find_each_other_by_name(server):
    calling = "until nc pair-peer-0-0.pair 80 </dev/null 2>&- | grep reached; do sleep 1; done"
    peer = shell(f"if [ $JOB_COMPLETION_INDEX = 0 ]; then nc -l -p 80 -e echo reached; else {calling}; fi")
    each = {**batch_job("", peer)["spec"], "parallelism": 2, "completions": 2}
    spec = {"replicatedJobs": [{"name": "peer", "template": {"spec": each}}]}
    apply(server, manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "pair", spec))
    soon(lambda: "Completed" in conditions(server, "jobset/pair"), "both pods to succeed")


def test_a_job_has_the_service_and_the_claim_from_its_file_and_only_the_claim_outlasts_it(server):
    size = {"storage": "1Mi"}
    disk = {"accessModes": ["ReadWriteOnce"], "capacity": size, "hostPath": {"path": "/tmp/disk"}}
    kubectl("apply", "-f", "-", text=json.dumps(manifest("v1", "PersistentVolume", "disk", disk)))
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", wanted)
    service = manifest("v1", "Service", "peers", {"selector": {"app": "echo"}, "ports": [{"port": 80}]})
    calling = "until nc peers 80 </dev/null 2>&- | grep reached; do sleep 1; done"
    script = f"echo kept >/data/file; nc -ll -p 80 -e echo reached & {calling}; {IDLE}"
    container = shell(script, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    apply(server, service, claim, batch_job("echo", container, {"app": "echo"}, volumes=volumes))
    (member,) = soon(lambda: members(server, "jobs/default/echo"), "its member")
    printed(server, member["jobId"], "reached")
    server.run("delete", "job", "echo")
    soon(lambda: "peers" not in kubectl("get", "services"), "the service to go")
    assert "Bound" in kubectl("get", "pvc", "data") and guest("cat /tmp/disk/file") == "kept"

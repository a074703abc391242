"""Training jobs on the Kubernetes executor, on a real API server and under the shipped access rules."""

import json
import subprocess

import pytest

from cluster import TOOLS
from harness import Server
from kubelet import Kubelet, exited
from manifests import apply, conditions, ending, training
from rig import eventually


@pytest.fixture
def parts(cluster, tmp_path):
    with Server(tmp_path / "data") as server, Kubelet(cluster) as node:
        node.start_executor(server, "--cluster-domain", "example", "--helper-image", "helper")
        yield server, node


def get(cluster, name):
    return json.loads(eventually(lambda: cluster.kubectl("get", name, "-o", "json", "--ignore-not-found"), name))


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def test_a_restarted_replica_has_the_same_pod_name_and_service(cluster, parts):
    server, node = parts
    apply(server, training("PyTorchJob", "torch", Master=(1, ["work"]), Worker=(1, ["work"])))
    master = node.run("pods/torch-master-0")
    worker = node.run("pods/torch-worker-0")
    assert (variables(worker)["MASTER_ADDR"], variables(worker)["RANK"]) == ("torch-master-0", "1")
    (waiter,) = worker["spec"]["initContainers"]
    assert waiter["image"] == "helper" and "torch-master-0" in waiter["command"][-1]
    assert "initContainers" not in master["spec"]

    def selected_job():
        service = get(cluster, "service/torch-worker-0")["spec"]
        assert (service["clusterIP"], [each["port"] for each in service["ports"]]) == ("None", [23456])
        return service["selector"]["armada_job_id"]

    assert selected_job() == worker["metadata"]["labels"]["armada_job_id"]
    node.status("pods/torch-worker-0", "Failed", exited(137, name="pytorch"))
    eventually(lambda: node.pod("pods/torch-worker-0")["metadata"]["uid"] != worker["metadata"]["uid"], "another pod")
    assert conditions(server, "pytorchjob/torch")[-1] == "Restarting"
    again = node.run("pods/torch-worker-0")
    eventually(lambda: selected_job() == again["metadata"]["labels"]["armada_job_id"], "another service")
    node.succeed("pods/torch-master-0")
    assert ending(server, "pytorchjob/torch") == "Succeeded"
    node.terminate("pods/torch-worker-0")
    eventually(lambda: "torch" not in cluster.kubectl("get", "services"), "the end of the services")


def test_the_cluster_domain_and_a_name_that_a_live_job_has(parts):
    server, node = parts
    apply(server, training("TFJob", "same", Worker=(2, ["work"])))
    first = node.run("pods/same-worker-0")
    addresses = json.loads(variables(first)["TF_CONFIG"])["cluster"]["worker"]
    assert addresses == [f"same-worker-{index}.default.svc.example:2222" for index in (0, 1)]
    apply(server, training("PyTorchJob", "same", Worker=(1, ["work"])))
    (waiting,) = eventually(lambda: server.json("jobs", "default", "pytorchjobs/default/same"), "its member")
    eventually(lambda: "has the pod same-worker-0" in server.run("explain", waiting["jobId"]).stdout, "the reason")
    assert node.pod("pods/same-worker-0")["metadata"]["uid"] == first["metadata"]["uid"]


def test_an_mpi_launcher_gets_its_files_and_may_enter_its_own_workers_only(cluster, parts):
    server, node = parts
    apply(server, training("MPIJob", "mpi", Launcher=(1, ["mpirun"]), Worker=(2, [])))
    launcher = node.run("pods/mpi-launcher")["spec"]
    worker = node.run("pods/mpi-worker-1")["spec"]
    files = get(cluster, "configmap/mpi-config")["data"]
    assert files["hostfile"] == "mpi-worker-0 slots=1\nmpi-worker-1 slots=1\n"
    assert [each["mountPath"] for each in launcher["containers"][0]["volumeMounts"]] == ["/etc/mpi", "/opt/kube"]
    assert [each["key"] for each in worker["volumes"][0]["configMap"]["items"]] == ["kubexec.sh"]
    storage = [amounts["ephemeral-storage"] for amounts in launcher["initContainers"][0]["resources"].values()]
    assert storage == ["129Mi", "0"], "the copy of kubectl has room beside the launcher's own 1Mi"
    assert launcher["serviceAccountName"] == "mpi-launcher"
    user = {"Impersonate-User": "system:serviceaccount:default:mpi-launcher"}
    for pod, is_allowed in [("mpi-worker-0", True), ("mpi-launcher", False), ("other", False)]:
        asked = {"namespace": "default", "verb": "create", "resource": "pods", "subresource": "exec", "name": pod}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = cluster.call("POST", path, {"spec": {"resourceAttributes": asked}}, **user).json()
        assert review["status"]["allowed"] == is_allowed

    kubeconfig = node.kubeconfig(cluster.kubectl("create", "token", "mpi-launcher"))
    script = files["discover_hosts.sh"].replace("/opt/kube/kubectl", f"{TOOLS / 'kubectl'} --kubeconfig={kubeconfig}")
    found = subprocess.run(["sh", "-c", script], env={"HOME": str(cluster.directory)}, capture_output=True, text=True)
    assert found.stdout == "mpi-worker-1:1\n", found.stderr
    node.succeed("pods/mpi-launcher")
    assert ending(server, "mpijob/mpi") == "Succeeded"
    kinds = "configmaps,serviceaccounts,roles,rolebindings"
    eventually(lambda: "mpi-" not in cluster.kubectl("get", kinds), "the end of the launcher's objects")

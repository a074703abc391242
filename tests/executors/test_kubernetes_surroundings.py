"""The Kubernetes executor among what real clusters have: proxies, odd names, sliced GPUs and shared objects."""

import json
import re

import pytest

from harness import Server, submit
from kubelet import job
from manifests import apply, manifest, members
from manifests import job as batch_job
from relay import Proxy
from rig import eventually


@pytest.mark.parametrize(("exempt", "proxied"), [("", {"muster.test", "127.0.0.1"}), ("127.0.0.0/8", {"muster.test"})])
def test_it_takes_the_proxy_to_its_cluster_and_to_its_server(cluster, node, tmp_path, exempt, proxied):
    certificate, key = cluster.authority.issue("muster", "/CN=muster")
    flags = "--tls-cert", certificate, "--tls-key", key, "--allow-unauthenticated"
    with Server(tmp_path / "data", "embedded", *flags) as server, Proxy() as proxy:
        server.client_flags = ["--ca-cert", cluster.authority.certificate]
        variables = {"HTTPS_PROXY": f"http://{proxy.address}", "NO_PROXY": exempt}
        node.start_executor(server, via=server.address.replace("127.0.0.1", "muster.test"), env=variables)
        assert proxy.hosts == proxied


def test_a_queue_may_have_a_name_that_no_label_can_hold(server, node):
    node.start_executor(server)
    server.run("queue", "create", "ml/vision team")
    pod = node.pod(*submit(server, job(), queue="ml/vision team"))
    assert re.fullmatch("ml-vision-team-[0-9a-f]{16}", pod["metadata"]["labels"]["armada_queue_id"])
    assert {"name": "ARMADA_QUEUE", "value": "ml/vision team"} in pod["spec"]["containers"][0]["env"]


def test_a_job_gets_a_slice_of_a_gpu(server, node):
    slices = {"nvidia.com/mig-1g.5gb": "1"}
    node.send("PATCH", f"/api/v1/nodes/{node.name}/status", {"status": {"allocatable": slices, "capacity": slices}})
    node.send(
        "PATCH", f"/api/v1/nodes/{node.name}", {"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}}
    )
    node.start_executor(server)
    sent = job()
    sent["podSpec"]["containers"][0]["resources"]["requests"] |= slices
    first, second = submit(server, sent, sent)
    assert slices.items() <= node.run(first)["spec"]["containers"][0]["resources"]["limits"].items()
    assert server.events(second)[-1][0] == "queued"
    node.succeed(first)
    node.pod(second)


def test_a_files_service_belongs_to_its_pods_and_its_claim_stays(cluster, server, node):
    def get(name):
        return json.loads(cluster.kubectl("get", name, "--output=json"))

    def run(name, port):
        sent = batch_job(name, "work", parallelism=2)
        sent["spec"]["template"]["metadata"] = {"labels": {"app": "peer"}}
        sent["spec"]["template"]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        services = [
            manifest("v1", "Service", each, {"selector": {"app": "peer"}, "ports": [{"port": port}]})
            for each in ("peers", "theirs")
        ]
        apply(server, *services, manifest("v1", "PersistentVolumeClaim", "data", claim), sent)
        ids = eventually(lambda: [each["jobId"] for each in members(server, f"jobs/default/{name}")], "its members")
        for job_id in ids:
            eventually(
                lambda it=job_id: "executor.muster/exposed" in node.pod(it)["metadata"]["annotations"], "the pod"
            )
        return {node.pod(job_id)["metadata"]["uid"] for job_id in ids}

    cluster.kubectl("create", "service", "clusterip", "theirs", "--tcp=1")
    theirs = get("service/theirs")
    node.start_executor(server, "--keep-succeeded", "1s")
    pods = run("first", 80) | run("second", 81)
    service = get("service/peers")
    assert {each["uid"] for each in service["metadata"]["ownerReferences"]} == pods and len(pods) == 4
    assert service["spec"]["selector"] == {"app": "peer", "armada_queue_id": "default"}
    assert [each["port"] for each in service["spec"]["ports"]] == [81]
    assert get("service/theirs") == theirs

    done = members(server, "jobs/default/first")[0]["jobId"]
    node.run(done)
    node.succeed(done)
    eventually(lambda: not node.find(done), "the pod to go")
    assert get("service/peers") and "ownerReferences" not in get("pvc/data")["metadata"]

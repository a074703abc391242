"""The Kubernetes executor among what real clusters have: proxies, odd names, sliced GPUs and shared objects."""

import re

import pytest

from harness import Server, submit
from kubelet import job
from relay import Proxy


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

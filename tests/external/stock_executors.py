"""Has Armada's own fakeexecutor and executor run jobs for Muster, the latter on a real API server.

    export PYTHONPATH=tests/support
    target/venv/bin/python tests/external/stock_executors.py PROGRAMS CHECKOUT

PROGRAMS is a directory with those two, and CHECKOUT is Armada's source. Their metrics listen on every interface, so run
this in a network namespace of its own.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cluster import ADMIN_TOKEN, Cluster
from harness import Server, command_job, lasting_address, submit
from kubelet import Kubelet, exited, install
from rig import eventually

QUICKLY = {"jobLeaseRenewalInterval": "200ms", "allocateSpareClusterCapacityInterval": "200ms"}


@contextlib.contextmanager
def serving(
    program: Path, checkout: Path, scratch: Path, settings: dict[str, Any], **variables: str
) -> Iterator[Server]:
    with Server(scratch / program.name) as server:
        metrics, health = (int(lasting_address().split(":")[1]) for _ in range(2))
        connection = {"armadaUrl": server.address, "forceNoTls": True}
        given = {"executorApiConnection": connection, "metric": {"port": metrics}, "httpPort": health, "task": QUICKLY}
        (file := scratch / f"{program.name}.yaml").write_text(json.dumps({**given, **settings}))
        with (scratch / f"{program.name}.log").open("w") as log:
            options: Any = {
                "cwd": checkout,
                "env": {**os.environ, **variables},
                "stdout": log,
                "stderr": log,
                "text": True,
            }
            server.children.append(subprocess.Popen([program, "--config", file], **options))
        try:
            eventually(lambda: server.json("nodes"), "the nodes")
            yield server
        except AssertionError:
            print(Path(log.name).read_text()[-4000:])
            raise


def job(**fields: Any) -> Any:
    return {**command_job("work", container={"image": "alpine", "ports": [{"containerPort": 80}]}), **fields}


def on_fake_nodes(programs: Path, checkout: Path, scratch: Path) -> None:
    with serving(programs / "fakeexecutor", checkout, scratch, {}) as server:
        submit(server, *[job()] * 1000, flags=["--wait"])
        print("fakeexecutor: 1000 jobs succeeded")


def on_a_cluster(programs: Path, checkout: Path, scratch: Path) -> None:
    with Cluster(scratch / "cluster") as cluster, Kubelet(install(cluster)) as node:
        # Armada's executor selects a node by the label's value, so that must be the node's name.
        node.relabel(node.name)
        kubeconfig = str(node.kubeconfig(ADMIN_TOKEN))
        with serving(programs / "executor", checkout, scratch, {}, KUBECONFIG=kubeconfig) as server:
            exposed = job(services=[{"type": "NodePort", "ports": [80]}])
            succeeding, starved, cancelled = submit(server, exposed, job(), job())
            for job_id in succeeding, starved, cancelled:
                node.run(job_id)
                server.wait_for(job_id, "running")
            assert server.wait_for(succeeding, "ingress-info")["ingressAddresses"]["80"].startswith("127.0.0.1:")
            node.succeed(succeeding)
            node.status(starved, "Failed", exited(137, "OOMKilled"))
            server.run("cancel", cancelled)
            node.terminate(cancelled)
            server.wait_for(succeeding, "succeeded")
            assert server.wait_for(starved, "failed")["cause"] == "OOM"
            print("executor: a job with a service succeeded, one ran out of memory, and one was cancelled")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for check in on_fake_nodes, on_a_cluster:
            check(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), Path(directory))

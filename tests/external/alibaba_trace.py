"""Runs the pods of Alibaba's GPU trace on its nodes, through a real server, Kafka and the simulated executor.

    export PYTHONPATH=tests/support
    scripts/kafka.sh with target/venv/bin/python tests/external/alibaba_trace.py NODES.csv PODS.csv

The files are in the `cluster-trace-gpu-v2023` folder of Alibaba's `clusterdata` repository.
"""

import csv
import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from harness import Server, submit

RUN_SECONDS = (3, 8)


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def requests_of(pod: dict[str, str]) -> Counter[str]:
    """A part of a GPU is rounded up to the whole, and no memory to the least that a job may ask for."""
    return Counter(cpu_milli=int(pod["cpu_milli"]), memory_mib=max(1, int(pod["memory_mib"])), gpu=int(pod["num_gpu"]))


def job_of(index: int, wanted: Counter[str]) -> dict[str, Any]:
    amounts = {"cpu": f"{wanted['cpu_milli']}m", "memory": f"{wanted['memory_mib']}Mi", "nvidia.com/gpu": wanted["gpu"]}
    seconds = RUN_SECONDS[0] + index % (RUN_SECONDS[1] - RUN_SECONDS[0] + 1)
    main = {"name": "main", "command": ["sleep", str(seconds)], "resources": {"requests": amounts}}
    return {"podSpec": {"containers": [main]}}


def run(nodes_path: Path, pods_path: Path, data: Path) -> dict[str, float]:
    nodes = {node["sn"]: node for node in read(nodes_path)}
    pods = [requests_of(pod) for pod in read(pods_path)]
    with Server(data, "kafka") as server:
        executor = server.spawn("executor", "simulated", "--nodes", nodes_path)
        while len(server.json("nodes")) < len(nodes):
            assert executor.poll() is None, "the executor has ended"
            time.sleep(0.1)
        start = time.monotonic()
        ids = submit(server, *(job_of(*each) for each in enumerate(pods)), flags=["--wait"])
        seconds = time.monotonic() - start
        events = server.json("watch", "default", "set", "--no-follow")

    wanted = dict(zip(ids, pods, strict=True))
    node_of = {each["jobId"]: each["message"]["running"]["nodeName"] for each in events if each["kind"] == "running"}
    used: dict[str, Counter[str]] = defaultdict(Counter)
    succeeded: list[str] = []
    waited = 0
    for event in events:
        job_id = event["jobId"]
        node = node_of[event["jobId"]]
        if event["kind"] == "leased":
            waited += bool(succeeded)
            used[node] += wanted[job_id]
            assert all(amount <= int(nodes[node][name]) for name, amount in used[node].items()), f"{node} is overfull"
        elif event["kind"] == "succeeded":
            succeeded.append(job_id)
            used[node] -= wanted[job_id]
    assert sorted(succeeded) == sorted(ids)
    return {"nodes": len(nodes), "succeeded": len(succeeded), "waited": waited, "seconds": round(seconds, 1)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(run(Path(sys.argv[1]), Path(sys.argv[2]), Path(directory))))

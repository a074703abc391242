"""Kubeflow's own SDKs, unchanged, against real processes."""

import json
import os
import subprocess

from harness import ROOT, Server
from manifests import apply, manifest

PROGRAMS = ROOT / "target" / "venv-kubeflow" / "bin"


def tour(server, sdk):
    words = [PROGRAMS / "python", ROOT / "tests/clients/kubeflow_tour.py", sdk]
    done = subprocess.run([*words, f"http://{server.address}"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_training_operators_sdk_finds_pods_and_reads_their_logs(up):
    seen = tour(up, "operator")
    assert seen["pods"] == ["pair-master-0", "pair-worker-0"]
    assert seen["followed"] == {"pair-master-0": "rank 0done"}
    assert seen["worker"]["pair-worker-0"].startswith("rank 1\n")


def test_trainers_sdk_runs_a_function_and_reads_each_nodes_logs(tmp_path):
    node = {"name": "node", "image": "python", "resources": {"limits": {"cpu": "100m", "memory": "256Mi"}}}
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    part = {"name": "node", "template": {"metadata": step, "spec": {"template": {"spec": {"containers": [node]}}}}}
    spec = {"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": [part]}}}
    labels = {"trainer.kubeflow.org/framework": "plain"}
    # The SDK starts its function with `python`.
    path = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    with Server(tmp_path / "data", "embedded", command="up", env=path) as server:
        apply(server, manifest("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "plain", spec, labels=labels))
        assert tour(server, "trainer") == {
            "steps": {"node-0": "Succeeded", "node-1": "Succeeded"},
            "first": ["node 0"],
            "second": ["node 1"],
            "left": [],
        }

"""Kubeflow's own SDKs, unchanged, against real processes."""

import json
import subprocess

from harness import ROOT


def tour(server, sdk):
    words = [ROOT / "target/venv-kubeflow/bin/python", ROOT / "tests/clients/kubeflow_tour.py", sdk]
    done = subprocess.run([*words, f"http://{server.address}"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_training_operators_sdk_finds_pods_and_reads_their_logs(up):
    seen = tour(up, "operator")
    assert seen["pods"] == ["pair-master-0", "pair-worker-0"]
    assert seen["followed"] == {"pair-master-0": "rank 0done"}
    assert seen["worker"]["pair-worker-0"].startswith("rank 1\n")

"""Writes what this version stores to tests/fixtures/NAME.tar.gz, which every later version must open.

Run it with a name, once for each release that changes a format. A fixture is never changed or removed.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from harness import ROOT, Server, command_job, muster, submit
from rig import eventually

FIXTURES = ROOT / "tests" / "fixtures"
EXAMPLES = ROOT / "examples"

# What a user can see of the stored state. Nothing in the answers depends on when they are asked for.
QUESTIONS = [
    "jobs --limit 0",
    "job-sets",
    "queue list",
    "retry-policy list",
    "config history",
    "get jobs",
    "get pytorchjobs",
    "get clusterqueues",
]


def answers(server: Server) -> dict[str, Any]:
    watches = [f"watch {each['queue']} {each['jobSet']} --no-follow" for each in server.json("job-sets")]
    return {question: server.json(*question.split()) for question in QUESTIONS + watches}


def unpack(path: Path, folder: Path) -> Path:
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return folder


def live_a_little(server: Server) -> None:
    for queue in ["default", "waiting"]:
        server.run("queue", "create", queue)
    server.run("queue", "cordon", "waiting")
    server.run("retry-policy", "create", "--file", EXAMPLES / "retry-policy.yaml")
    server.run("config", "apply", "-f", EXAMPLES / "config.yaml")
    # Pruning would take the jobs away two weeks from now.
    server.run("config", "apply", "-f", "-", input="finishedJobRetentionSeconds: 0")
    executor = server.spawn("executor", "simulated", "--name", "east", "--nodes", EXAMPLES / "nodes.yaml")
    server.run("submit", "--wait", EXAMPLES / "gang.yaml")
    for name in ["manifests.yaml", "quotas.yaml"]:
        server.run("apply", "-f", EXAMPLES / name)
    array = {**command_job("true"), "annotations": {"muster/array": "1-70"}}
    submit(server, array)
    lasting = command_job("sleep", "infinity", priorityClassName="armada-preemptible")
    cancelled, preempted = submit(server, lasting, {**lasting, "clientId": "kept"})
    server.wait_for(preempted, "running")
    server.run("cancel", cancelled, "--reason", "not needed")
    server.run("preempt", preempted)
    submit(server, command_job("true"), command_job("true"), queue="waiting")

    def is_done() -> bool:
        objects = server.json("get", "jobs") + server.json("get", "pytorchjobs")
        return all("completionTime" in each["status"] for each in objects) and server.status()["jobs"]["queued"] == 2

    eventually(is_done, "the workloads to end")
    executor.terminate()
    executor.wait()


def keep(name: str, folder: Path) -> None:
    with Server(folder / "data") as server:
        live_a_little(server)
    flags = ["--checkpoints", str(folder / "checkpoints"), "--checkpoint-interval", "1s", "--checkpoints-kept", "1"]
    with Server(folder / "data", "embedded", *flags, "--archive", folder / "archive") as server:
        eventually(lambda: list(folder.glob("checkpoints/*.checkpoint")), "a checkpoint")
        (folder / "answers.json").write_text(json.dumps(answers(server)))
        middle = server.status()["position"] // 2
    muster("log", "copy", *server.storage, "--to", "embedded", "--to-data", folder / "archived", "--from", middle)

    def impersonal(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        """RocksDB's diagnostics name paths, and nothing reads them."""
        is_diagnostic = Path(member.name).name.startswith("LOG")
        return None if is_diagnostic else member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    FIXTURES.mkdir(exist_ok=True)
    with tarfile.open(FIXTURES / f"{name}.tar.gz", "x:gz") as archive:
        archive.add(folder, ".", filter=impersonal)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(sys.argv[1], Path(scratch))

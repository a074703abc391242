"""The cluster of scripts/node.sh, whose one node is a virtual machine with a real kubelet."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from harness import ROOT, Server, Word
from rig import eventually, unique

IMAGE = "localhost/busybox:1"
# The guest is emulated, and slow.
PATIENCE = 240
# A container's first process ignores SIGTERM unless it has a handler.
IDLE = "trap exit TERM; sleep 3000 & wait"


def shell(script: str, name: str = "main", memory: str = "24Mi", storage: str = "64Mi", **fields: Any) -> Any:
    """A container. Kubernetes would read `$(NAME)` and `$$` in the script, so its dollars are doubled."""
    amounts = {"cpu": "10m", "memory": memory, "ephemeral-storage": storage}
    command = ["sh", "-c", script.replace("$", "$$")]
    return {"name": name, "image": IMAGE, "command": command, "resources": {"limits": amounts}, **fields}


def job_of(*containers: Any, **pod: Any) -> Any:
    return {"podSpec": {"containers": containers, **pod}}


def run(*words: Word, text: str = "") -> str:
    done = subprocess.run(list(map(str, words)), input=text, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def kubectl(*words: Word, text: str = "") -> str:
    assert "MUSTER_NODE_FORWARDED" in os.environ, "no node: run the tests under scripts/node.sh with"
    return run("kubectl", *words, text=text)


def rig(*words: Word) -> str:
    return run(ROOT / "scripts" / "node.sh", *words)


def guest(line: str) -> str:
    """Runs a line of shell in the guest, and gives both of its outputs. Its exit status is lost."""
    return rig("guest", line)


def soon(probe: Any, what: str) -> Any:
    return eventually(probe, what, PATIENCE)


def event(server: Server, job: str, kind: str) -> Any:
    """Waits for a job's event, and fails at once if the job has ended without it."""

    def find() -> Any:
        events = dict(server.events(job))
        assert kind in events or not {"succeeded", "failed", "cancelled"} & set(events), list(events.items())[-1]
        return events.get(kind)

    return soon(find, f"the {kind} event")


def printed(server: Server, job: str, text: str) -> None:
    soon(lambda: text in server.run("logs", job).stdout, f"the job to print {text}")


class RealExecutor:
    """The Kubernetes executor, under the shipped service account."""

    def __init__(self, server: Server, folder: Path) -> None:
        self.server = server
        self.name = unique("cluster")
        self._kubeconfig = folder / "kubeconfig"
        config = json.loads(kubectl("config", "view", "--flatten", "--output=json"))
        config["users"][0]["user"] = {"token": kubectl("create", "token", "muster-executor", "--namespace=muster")}
        self._kubeconfig.write_text(json.dumps(config))
        self.start()

    def start(self, *flags: Word) -> None:
        own: list[Word] = [
            "--name",
            self.name,
            "--kubeconfig",
            self._kubeconfig,
            "--helper-image",
            "localhost/helper:1",
        ]
        self._process = self.server.spawn("executor", "kubernetes", *own, *flags)
        soon(lambda: self.server.json("nodes"), "the node")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def restart(self, *flags: Word) -> None:
        self.kill()
        self.start(*flags)

"""Plays the scheduler and the kubelet of one node, by writing what they would."""

import collections
import datetime
import json
import subprocess
import threading
from pathlib import Path
from typing import Any, Self

import flask
from werkzeug.serving import make_server

from cluster import Cluster
from harness import ROOT, Server, Word, command_job
from rig import HOSTNAME, eventually, unique

MANIFEST = ROOT / "deploy" / "kubernetes" / "executor" / "executor.yaml"
MERGE = {"Content-Type": "application/merge-patch+json"}


def now(seconds: float = 0) -> str:
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def container(name: str = "main", **state: Any) -> dict[str, Any]:
    return {"name": name, "image": "alpine", "imageID": "", "ready": False, "restartCount": 0, "state": state}


def exited(code: int, reason: str = "Error", name: str = "main") -> dict[str, Any]:
    return container(name, terminated={"exitCode": code, "reason": reason, "finishedAt": now()})


def running(name: str = "main", **fields: Any) -> dict[str, Any]:
    return {**container(name, running={"startedAt": now()}), **fields}


def waiting(reason: str, message: str = "", name: str = "main") -> dict[str, Any]:
    return container(name, waiting={"reason": reason, "message": message})


def job(cpu: str = "100m", container: dict[str, Any] | None = None, **fields: Any) -> Any:
    pod = {
        name: fields.pop(name) for name in list(fields) if name.endswith(("Seconds", "Containers", "Selector", "Name"))
    }
    return {**command_job("work", cpu=cpu, container={"image": "alpine", **(container or {})}, **pod), **fields}


def another(name: str, **fields: Any) -> Any:
    """A container to put beside a job's own."""
    return {**job()["podSpec"]["containers"][0], "name": name, **fields}


def install(cluster: Cluster) -> Cluster:
    cluster.kubectl("apply", "-f", MANIFEST)
    return cluster


class Kubelet:
    def __init__(self, cluster: Cluster, cpu: str = "8", **labels: str) -> None:
        self.cluster = cluster
        self.name = unique("node")
        # By container: each line's time and text.
        self.logs: dict[str, list[tuple[str, str]]] = {}
        # By container: the very answer to give instead of those lines.
        self.answers: dict[str, str | tuple[str, int]] = {}
        # How often each container's log has been asked for.
        self.reads: collections.Counter[str] = collections.Counter()
        app = flask.Flask(__name__)
        app.get("/containerLogs/<namespace>/<pod>/<name>")(self._log)
        certificate, key = cluster.authority.issue(self.name, "/CN=kubelet")
        self._server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=(str(certificate), str(key)))
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        amounts = {"cpu": cpu, "memory": "16Gi", "ephemeral-storage": "1Ti", "pods": "110"}
        status = {
            "allocatable": amounts,
            "capacity": amounts,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.port}},
        }
        # The host name differs from the node's name, as it does in some clouds.
        self.host_name = f"host-of-{self.name}"
        metadata = {"name": self.name, "labels": {HOSTNAME: self.host_name, **labels}}
        self.send("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _log(self, name: str, **_: str) -> str | tuple[str, int]:
        since = flask.request.args.get("sinceTime", "")[:19]
        assert flask.request.args["timestamps"] == "true"
        lines = "".join(f"{time} {text}\n" for time, text in self.logs.get(name, []) if time >= since)
        answer = self.answers.get(name, lines)
        self.reads[name] += 1
        return answer

    def send(self, verb: str, path: str, body: Any = None) -> Any:
        answer = self.cluster.call(verb, path, body, **(MERGE if verb == "PATCH" else {}))
        assert answer.ok, answer.text
        return answer.json()

    def relabel(self, host_name: str) -> None:
        self.host_name = host_name
        self.send("PATCH", f"/api/v1/nodes/{self.name}", {"metadata": {"labels": {HOSTNAME: host_name}}})

    def kubeconfig(self, token: str, api: str = "") -> Path:
        authority = str(self.cluster.authority.certificate)
        config = {
            "clusters": [
                {
                    "name": "it",
                    "cluster": {"server": f"https://{api or self.cluster.address}", "certificate-authority": authority},
                }
            ],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (file := self.cluster.directory / f"{self.name}.kubeconfig").write_text(json.dumps(config))
        return file

    def start_executor(self, server: Server, *flags: Word, api: str = "", **options: Any) -> subprocess.Popen[str]:
        """Under the shipped service account, for this node alone. It has the node's name."""
        file = self.kubeconfig(self.cluster.kubectl("create", "token", "muster-executor", "--namespace", "muster"), api)
        chosen = f"{HOSTNAME}={self.host_name}"
        words = "executor", "kubernetes", "--name", self.name, "--kubeconfig", file, "--node-selector", chosen
        process = server.spawn(*words, *flags, **options)
        eventually(lambda: [each for each in server.json("nodes") if each["executor"] == self.name], "the node")
        return process

    @staticmethod
    def path(job: str, namespace: str = "default") -> str:
        """A training job's member goes by `pods/NAME`."""
        return f"/api/v1/namespaces/{namespace}/{job if job.startswith('pods/') else f'pods/armada-{job}-0'}"

    def find(self, job: str) -> Any:
        answer = self.cluster.call("GET", self.path(job))
        return answer.json() if answer.ok else None

    def pod(self, job: str) -> Any:
        return eventually(lambda: self.find(job), f"the pod of {job}")

    def bind(self, job: str) -> Any:
        pod = self.pod(job)
        assert pod["spec"]["nodeSelector"][HOSTNAME] == self.host_name
        self.send(
            "POST",
            self.path(job) + "/binding",
            {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": self.name}},
        )
        return pod

    def status(self, job: str, phase: str, *containers: Any, **fields: Any) -> None:
        status = {"phase": phase, "containerStatuses": containers or None, "hostIP": "127.0.0.1", **fields}
        self.send("PATCH", self.path(job) + "/status", {"status": status})

    def run(self, job: str, **fields: Any) -> Any:
        pod = self.bind(job)
        self.status(job, "Running", container(running={"startedAt": now()}), **{"startTime": now(), **fields})
        return pod

    def record_event(self, job: str, kind: str, reason: str, message: str = "") -> None:
        about = {"kind": "Pod", **{key: self.pod(job)["metadata"][key] for key in ["name", "namespace", "uid"]}}
        event = {"type": kind, "reason": reason, "message": message, "involvedObject": about, "lastTimestamp": now()}
        self.send("POST", "/api/v1/namespaces/default/events", {"metadata": {"generateName": "event-"}, **event})

    def evict(self, job: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": f"armada-{job}-0"}}
        self.send("POST", self.path(job) + "/eviction", eviction)

    def succeed(self, job: str) -> None:
        self.status(job, "Succeeded", exited(0, "Completed"))

    def terminate(self, job: str, code: int = 143) -> Any:
        """Waits until the pod is being deleted, and then ends it."""
        pod = eventually(lambda: (found := self.pod(job))["metadata"].get("deletionTimestamp") and found, "a deletion")
        self.status(job, "Failed" if code else "Succeeded", exited(code))
        self.cluster.call("DELETE", self.path(job), {"gracePeriodSeconds": 0})
        return pod

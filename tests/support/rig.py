"""A client and a scripted executor that drive any server of Armada's protocol from outside."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc

import wire

PATIENCE = 30.0
QUIET = 2.0  # how long nothing must happen before "it does not happen" is believed
DEFAULT = "armada-default"
PREEMPTIBLE = "armada-preemptible"
HOSTNAME = "kubernetes.io/hostname"


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def eventually(probe: Callable[[], Any], what: str, patience: float = PATIENCE) -> Any:
    """A probe often starts a process, so a long wait asks less and less often."""
    start = time.monotonic()
    while not (value := probe()):
        waited = time.monotonic() - start
        assert waited < patience, f"timed out waiting for {what}"
        time.sleep(min(0.25, 0.02 + waited / 10))
    return value


def is_alive(pid: int | str) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def quantities(amounts: dict[str, Any]) -> dict[str, Any]:
    return {name: {"string": str(amount)} for name, amount in amounts.items()}


def container(cpu: Any = 1, memory: str = "64Mi", more: dict[str, Any] | None = None, **fields: Any) -> dict[str, Any]:
    amounts = quantities({"cpu": cpu, "memory": memory, "ephemeral-storage": "1Mi", **(more or {})})
    resources = {"requests": amounts, "limits": amounts}
    return {"name": "main", "image": "alpine:3.20", "command": ["true"], "resources": resources, **fields}


def job(
    cpu: Any = 1,
    memory: str = "64Mi",
    more: dict[str, Any] | None = None,
    kind: str = DEFAULT,
    pod: dict[str, Any] | None = None,
    **fields: Any,
) -> dict[str, Any]:
    spec = {"containers": [container(cpu, memory, more)], "priorityClassName": kind, **(pod or {})}
    return {"namespace": "default", "pod_spec": spec, **fields}


def gang(size: int, label: str = "", **fields: Any) -> list[dict[str, Any]]:
    annotations = {"armadaproject.io/gangId": unique("gang"), "armadaproject.io/gangCardinality": str(size)}
    if label:
        annotations["armadaproject.io/gangNodeUniformityLabel"] = label
    return [job(annotations=annotations, **fields) for _ in range(size)]


def node(
    name: str, cpu: Any, memory: str = "256Gi", more: dict[str, Any] | None = None, **fields: Any
) -> dict[str, Any]:
    total = quantities({"cpu": cpu, "memory": memory, "ephemeral-storage": "1Ti", **(more or {})})
    labels = {HOSTNAME: name, **fields.pop("labels", {})}
    return {"name": name, "pool": "default", "total_resources": total, "labels": labels, **fields}


class JobSet:
    def __init__(self, call: wire.Connection, queue: str, name: str = "") -> None:
        self.call = call
        self.queue = queue
        self.name = name or unique("set")
        self.key = {"queue": self.queue, "job_set_id": self.name}

    def submit(self, *jobs: dict[str, Any]) -> list[str]:
        reply = self.call("api.Submit/SubmitJobs", job_request_items=jobs, **self.key)
        return [item.job_id for item in reply.job_response_items]

    def stream(self, deadline: float = PATIENCE, **fields: Any) -> Any:
        return self.call("api.Event/GetJobSetEvents", deadline, queue=self.queue, id=self.name, **fields)

    def events(self, job_id: str = "") -> list[tuple[str, Any]]:
        return [(kind, body) for kind, body in map(unwrap, self.stream()) if job_id in ("", body.job_id)]

    def kinds(self, job_id: str) -> list[str]:
        return [kind for kind, _ in self.events(job_id)]

    def having(self, kind: str) -> set[str]:
        return {body.job_id for each, body in self.events() if each == kind}

    def wait(self, job_id: str, kind: str) -> Any:
        found = eventually(lambda: [body for each, body in self.events(job_id) if each == kind], f"a {kind} event")
        return found[-1]

    def settle(self, kind: str, count: int) -> set[str]:
        """The jobs with an event of this kind, once there are `count` of them and no more arrive."""
        eventually(lambda: len(self.having(kind)) >= count, f"{count} jobs to be {kind}")
        time.sleep(QUIET)
        jobs = self.having(kind)
        assert len(jobs) == count, f"{len(jobs)} jobs were {kind}, not {count}"
        return jobs


def unwrap(item: Any) -> tuple[str, Any]:
    kind = item.message.WhichOneof("events")
    return kind, getattr(item.message, kind)


class Executor:
    """Polls as Armada's stock executor does. Runs move only when a test says so."""

    def __init__(self, call: wire.Connection, nodes: list[dict[str, Any]], interval: float = 0.1) -> None:
        self.call = call
        self.nodes = nodes
        self.name = unique("cluster")
        self.interval = interval
        self.leases: list[Any] = []
        self.held: dict[str, Any] = {}
        self.cancelled: set[str] = set()
        self.error: grpc.RpcError | None = None
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self.exchange()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def _poll(self) -> None:
        while not self._stop.wait(self.interval):
            try:
                self.exchange()
            except grpc.RpcError as error:
                self.error = error

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def exchange(self, max_jobs: int = 100_000) -> list[Any]:
        stub, request = self.call.stub("executorapi.ExecutorApi/LeaseJobRuns")
        answered = threading.Event()
        with self._lock:
            runs: dict[str, dict[str, str]] = {}
            for run, lease in self.held.items():
                runs.setdefault(node_of(lease), {})[run] = "RUNNING"
            nodes = [{**each, "run_ids_by_state": runs.pop(each["name"], {})} for each in self.nodes]
            first = request(
                executor_id=self.name,
                pool="default",
                nodes=nodes,
                unassigned_job_run_ids=[run for rest in runs.values() for run in rest],
                max_jobs_to_lease=max_jobs,
            )

            def never_half_closes() -> Iterator[Any]:
                yield first
                answered.wait()

            try:
                replies = list(stub(never_half_closes(), timeout=PATIENCE))
            finally:
                answered.set()
            assert replies[-1].WhichOneof("event") == "end"
            for reply in replies:
                if reply.HasField("lease") and reply.lease.job_run_id not in self.held:
                    self.held[reply.lease.job_run_id] = reply.lease
                    self.leases.append(reply.lease)
                for run in reply.cancel_runs.job_run_ids_to_cancel:
                    self.held.pop(run, None)
                    self.cancelled.add(run)
            return replies

    def lease(self, job_id: str, attempt: int = 0) -> Any:
        def probe() -> list[Any]:
            return [each for each in self.leases if each.job.job_id == job_id][attempt:]

        return eventually(probe, f"lease {attempt} of {job_id}")[0]

    def sequence(self, lease: Any, *steps: str, **details: Any) -> dict[str, Any]:
        """Steps are assigned, running, succeeded, failed and returned."""
        ids = {"job_id": lease.job.job_id, "run_id": lease.job_run_id}
        meta = {
            "executor_id": self.name,
            "namespace": lease.job.objectMeta.namespace,
            "name": f"armada-{lease.job.job_id}-0",
            "kubernetes_id": lease.job_run_id,
        }
        placed = {**ids, "resourceInfos": [{"objectMeta": meta, "podInfo": {"node_name": node_of(lease)}}]}

        def error(**reason: Any) -> dict[str, Any]:
            return {"jobRunErrors": {**ids, "errors": [{"terminal": True, **reason}]}}

        bodies = {
            "assigned": {"jobRunAssigned": {**placed, "pool": "default"}},
            "running": {"jobRunRunning": {**placed, "pool": "default"}},
            "succeeded": {"jobRunSucceeded": placed},
            "failed": error(podError={"objectMeta": meta, "node_name": node_of(lease), **details}),
            "returned": error(podLeaseReturned={"objectMeta": meta, **details}),
        }
        seconds, nanos = divmod(time.time_ns(), 10**9)
        events = [{"created": {"seconds": seconds, "nanos": nanos}, **bodies[step]} for step in steps]
        return {"queue": lease.queue, "job_set_name": lease.jobset, "events": events}

    def report(self, lease: Any, *steps: str, **details: Any) -> None:
        self.call("executorapi.ExecutorApi/ReportEvents", events=[self.sequence(lease, *steps, **details)])

    def start(self, job_id: str, attempt: int = 0) -> Any:
        lease = self.lease(job_id, attempt)
        self.report(lease, "assigned", "running")
        return lease


def node_of(lease: Any) -> str:
    return lease.job.mainObject.pod_spec.pod_spec.nodeSelector[HOSTNAME]

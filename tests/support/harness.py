"""Starts the real binary for tests."""

import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import requests

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("MUSTER_BINARY", str(ROOT / "target" / "debug" / "muster"))
LOGS = ["embedded", "kafka"]
NEWEST_LEVEL = 2

# No job outlives its test, however its executor ends. A test of adoption passes KEEPS_JOBS as `env`.
os.environ["MUSTER_STOP_JOBS"] = "true"
KEEPS_JOBS = {"MUSTER_STOP_JOBS": "false"}

Word = str | int | Path


def log_location(kind: str) -> str:
    """A log of this kind that nothing has used."""
    if kind == "embedded":
        return kind
    assert "MUSTER_KAFKA" in os.environ, "no broker: run the tests under scripts/kafka.sh with"
    return f"kafka://{os.environ['MUSTER_KAFKA']}/test-{uuid.uuid4().hex}"


def _ports() -> Iterator[int]:
    """Each of pytest's workers has its own, since a port is free between its choice and its server's start."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + worker, 20_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


PORTS = _ports()


def lasting_address() -> str:
    """A free port below the ephemeral range, which no outgoing connection takes while its server is down."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", next(PORTS)))
            except OSError:
                continue
            return f"127.0.0.1:{probe.getsockname()[1]}"


def muster(*words: Word, status: int | tuple[int, ...] = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    """`status` is the exit status that it must have, or several. `env` adds to this process's environment."""
    options["env"] = {**os.environ, **options.get("env", {})}
    done = subprocess.run([BINARY, *map(str, words)], capture_output=True, text=True, timeout=240, **options)
    allowed = status if isinstance(status, tuple) else (status,)
    assert done.returncode in allowed, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return done


def json_lines(*words: Word, **options: Any) -> list[Any]:
    return [json.loads(line) for line in muster("--output", "json", *words, **options).stdout.splitlines()]


def web() -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    return session


class NoStart(Exception):
    pass


class Server:
    """`muster serve` or `muster up`. Leaving the block ends it and whatever it started, and audits its journal."""

    def __init__(self, data: Path, log: str = "embedded", *flags: Word, command: str = "serve", **options: Any) -> None:
        """`options` are for `Popen`. `env` adds to this process's environment, and `through` starts the binary."""
        self._through = options.pop("through", [])
        self.data = data
        self.command = command
        self.flags = flags
        self._options = {**options, "env": {**os.environ, **options.get("env", {})}}
        self.storage: list[Word] = ["--data", data, "--log", log_location(log) if log in LOGS else log]
        self.address = lasting_address()
        self.children: list[subprocess.Popen[str]] = []
        self.is_audited = True
        self.client_flags: list[Word] = []
        self._errors = tempfile.NamedTemporaryFile("a")
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for child in self.children:
            child.terminate()
            child.wait()
        try:
            self.stop()
        finally:
            print(self.errors(), file=sys.stderr)
        if self.is_audited and not failure:
            muster("audit", *self.storage)

    def errors(self) -> str:
        """What it has written to standard error, over all of its starts."""
        return Path(self._errors.name).read_text()

    def start(self) -> None:
        words = [*self._through, BINARY, self.command, "--listen", self.address, *self.storage, *self.flags]
        options = {"stdout": subprocess.PIPE, "stderr": self._errors, **self._options}
        self.process = subprocess.Popen(list(map(str, words)), text=True, **options)
        assert self.process.stdout
        if self.process.stdout.readline() != f"listening on {self.address}\n":
            raise NoStart(f"exit {self.process.wait()}: {self.errors()}")

    def kill(self) -> None:
        assert self.process.poll() is None, "the server had already ended"
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, "the server did not stop cleanly"

    def run(self, *words: Word, **options: Any) -> subprocess.CompletedProcess[str]:
        return muster("--server", self.address, *self.client_flags, *words, **options)

    def json(self, *words: Word, **options: Any) -> list[Any]:
        return json_lines("--server", self.address, *self.client_flags, *words, **options)

    def rest(self, verb: str, path: str, body: Any = None, **options: Any) -> requests.Response:
        return web().request(verb, f"http://{self.address}{path}", json=body, timeout=60, **options)

    def spawn(self, *words: Word, **options: Any) -> subprocess.Popen[str]:
        """`through` is a command that the binary's own is appended to."""
        options["env"] = {**os.environ, **options.get("env", {})}
        program = *options.pop("through", []), BINARY
        words = (*program, "--server", options.pop("via", self.address), *self.client_flags, *words)
        child = subprocess.Popen(list(map(str, words)), text=True, **options)
        self.children.append(child)
        return child

    def status(self, *words: Word) -> Any:
        return self.json("status", *words)[0]

    def history(self, queue: str = "default", job_set: str = "set") -> list[Any]:
        return self.json("watch", queue, job_set, "--no-follow")

    def events(self, job: str) -> list[tuple[str, Any]]:
        """The kind and the body of each event of a job in the default set."""
        return [(each["kind"], *each["message"].values()) for each in self.history() if each["jobId"] == job]

    def wait_for(self, job: str, kind: str) -> Any:
        deadline = time.monotonic() + 60
        while not (found := [body for each, body in self.events(job) if each == kind]):
            assert time.monotonic() < deadline, f"no {kind} event came, but {self.events(job)[1:]}"
            time.sleep(0.1)
        return found[-1]

    def replay(self, *words: Word) -> Any:
        return json_lines("replay", *self.storage, *words)[0]


def configured(folder: Path, settings: Any, log: str = "kafka", command: str = "up") -> Server:
    (folder / "config.json").write_text(json.dumps(settings))
    return Server(folder / "data", log, "--config", folder / "config.json", command=command)


def command_job(*command: str, cpu: str = "100m", container: dict[str, Any] | None = None, **pod: Any) -> Any:
    """A job as a job file has it."""
    amounts = {"cpu": cpu, "memory": "16Mi", "ephemeral-storage": "1Mi"}
    main = {"name": "main", "command": list(command), "resources": {"requests": amounts}, **(container or {})}
    return {"podSpec": {"containers": [main], **pod}}


def submit(server: Server, *jobs: Any, queue: str = "default", job_set: str = "set", **options: Any) -> list[str]:
    text = json.dumps({"queue": queue, "jobSetId": job_set, "jobs": jobs})
    return server.run("submit", "-", *options.pop("flags", []), input=text, **options).stdout.split()


def post(
    server: Server, *jobs: Any, job_set: str = "set", session: requests.Session | None = None
) -> requests.Response:
    """Submits to the default queue over REST, and gives the answer whatever it is."""
    body = {"queue": "default", "jobSetId": job_set, "jobRequestItems": jobs or [command_job("true")]}
    return (session or web()).post(f"http://{server.address}/v1/job/submit", json=body, timeout=60)


def count(server: Server, **filters: str) -> int:
    answer = server.rest("GET", "/v1/muster/jobs/count", params=filters)
    assert answer.ok, answer.text
    return int(answer.json().get("total", 0))

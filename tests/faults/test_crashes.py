"""kill -9 under load, and what a lost state directory costs."""

import json
import random
import shutil
import threading
import time
from collections import Counter, defaultdict

import grpc
import pytest

import wire
from harness import ROOT, Server, command_job, muster, submit
from rig import JobSet, container, eventually, job

LIFE = ["submitted", "queued", "leased", "pending", "running", "succeeded"]
KILLS = 6


class Submitter(threading.Thread):
    """Half of its requests have client ids and are sent until they are answered. The others are sent once."""

    def __init__(self, address, seed):
        super().__init__(daemon=True)
        self.address = address
        self.random = random.Random(seed)
        self.acknowledged = []
        self.client_ids = []
        self.done = threading.Event()

    def run(self):
        jobs = JobSet(wire.Connection(self.address), "q", "load")
        while not self.done.wait(0.01):
            pod = {"containers": [container(command=["sleep", self.random.choice(["0", "0.05", "0.4"])])]}
            count = self.random.randint(1, 80)
            repeatable = self.random.random() < 0.5
            ids = [f"job-{len(self.client_ids) + index}" if repeatable else "" for index in range(count)]
            self.client_ids += filter(None, ids)
            while True:
                try:
                    self.acknowledged += jobs.submit(*(job(pod=pod, client_id=each) for each in ids))
                    break
                except grpc.RpcError:
                    time.sleep(0.05)
                    if not repeatable:
                        break


def unfinished(server):
    return server.json("jobs", "--state", "queued,leased,pending,running", "--limit", 1)


@pytest.mark.parametrize("seed", [1, 2])
def test_no_acknowledged_job_is_lost_or_doubled(tmp_path, log, seed):
    moments = random.Random(seed)
    watched = tmp_path / "watched"
    with Server(tmp_path / "data", log) as server, watched.open("w") as file:
        server.run("queue", "create", "q")
        server.spawn("executor", "simulated", "--nodes", ROOT / "examples" / "nodes.yaml")
        server.spawn("--output", "json", "watch", "q", "load", stdout=file)
        submitter = Submitter(server.address, seed)
        submitter.start()
        eventually(lambda: watched.stat().st_size, "the watcher to start")
        for _ in range(KILLS):
            before = len(submitter.acknowledged)
            eventually(lambda before=before: len(submitter.acknowledged) > before, "load")
            time.sleep(moments.uniform(0, 0.5))
            # Stopping cleanly flushes the state, so that some kills meet a state that is partly on disk.
            server.stop() if moments.random() < 0.2 else server.kill()
            server.start()
        submitter.done.set()
        submitter.join()
        eventually(lambda: not unfinished(server), "every job to end", 120)
        events = server.json("watch", "q", "load", "--no-follow")
        eventually(lambda: watched.read_bytes().count(b"\n") >= len(events), "the watcher to catch up", 120)
        assert [json.loads(line) for line in watched.read_text().splitlines()] == events
        assert server.replay()["jobs"]["succeeded"] * len(LIFE) == len(events)

    lives = defaultdict(list)
    for event in events:
        lives[event["jobId"]].append(event["kind"])
    assert all(life == LIFE for life in lives.values())
    assert len(set(submitter.acknowledged)) == len(submitter.acknowledged) > 0
    assert set(submitter.acknowledged) <= set(lives)
    submitted = (event["message"]["submitted"]["job"] for event in events if event["kind"] == "submitted")
    assert Counter(each["clientId"] for each in submitted if "clientId" in each) == Counter(submitter.client_ids)


def test_the_journal_alone_gives_the_same_state_and_event_ids(tmp_path, log):
    with Server(tmp_path, log, command="up") as server:
        ids = submit(server, command_job("true"), command_job("false"), command_job("sleep", "600"))
        server.run("reprioritize", "--priority", 3, ids[2])
        eventually(lambda: server.json("jobs", "--state", "running"), "the sleeper")
        server.run("cancel", ids[2])
        events = server.json("watch", "default", "set", "--exit-if-inactive")
        beside_the_server = server.replay()
        server.stop()
        shutil.rmtree(tmp_path / "state")

        # The executor's word that the cancelled run has stopped may come after the last event.
        assert server.replay("--at", beside_the_server["position"]) == beside_the_server
        whole = server.replay()
        assert {state for state, count in whole["jobs"].items() if count == 1} == {"succeeded", "failed", "cancelled"}
        assert server.replay("--at", whole["position"] - 1)["digest"] != whole["digest"]
        server.start()
        assert server.json("watch", "default", "set", "--no-follow") == events
        assert server.replay("--at", whole["position"]) == whole
        assert server.replay("--at", whole["time"]) == whole


def test_state_from_another_journal_is_refused(tmp_path, log):
    with Server(tmp_path / "one", log) as one, Server(tmp_path / "other", log) as other:
        one.run("queue", "create", "a")
        for name in "bc":
            other.run("queue", "create", name)
    for ours, theirs in [(one, other), (other, one)]:
        shutil.copytree(ours.data, mixed := tmp_path / f"mixed-{ours.data.name}", ignore=lambda *_: ["state"])
        shutil.copytree(theirs.data / "state", mixed / "state")
        refusal = muster("serve", "--listen", "127.0.0.1:0", "--data", mixed, *ours.storage[2:], status=1)
        assert "another journal" in refusal.stderr


def test_a_job_outlives_a_restart_of_its_server(tmp_path, log):
    with Server(tmp_path / "data", log) as server:
        server.spawn("executor", "local", "--data", tmp_path / "executor")
        script = f"echo started; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
        (job_id,) = submit(server, command_job("sh", "-c", script))
        eventually(lambda: server.json("jobs", "--state", "running"), "the job to run")
        server.kill()
        (tmp_path / "go").touch()
        server.start()
        assert [each["kind"] for each in server.json("watch", "default", "set", "--exit-if-inactive")] == LIFE
        assert server.run("logs", job_id).stdout == "started\n"


def test_a_job_that_its_executor_lost_runs_again(up, tmp_path):
    (job_id,) = submit(up, command_job("sh", "-c", f"[ -e {tmp_path}/once ] || (touch {tmp_path}/once; sleep 600)"))
    eventually(lambda: (tmp_path / "once").exists() and up.json("jobs", "--state", "running"), "the first run")
    up.stop()
    up.start()
    kinds = [each["kind"] for each in up.json("watch", "default", "set", "--exit-if-inactive")]
    assert kinds == [*LIFE[:5], "lease-returned", *LIFE[2:]]
    assert [(each["jobId"], each["runs"]) for each in up.json("jobs")] == [(job_id, 2)]

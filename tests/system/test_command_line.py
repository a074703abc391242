"""The commands that users type, against a real server."""

import json
import signal
import subprocess

import pytest

from harness import BINARY, ROOT, Server, command_job, json_lines, lasting_address, log_location, muster, submit
from rig import eventually

EXAMPLES = ROOT / "examples"


def test_the_demo_runs_jobs_and_shows_their_output():
    shown = subprocess.run([ROOT / "scripts" / "demo.sh", BINARY], capture_output=True, text=True, check=True).stdout
    assert "Hello from job" in shown and "9592 primes below 100000" in shown


def test_output_larger_than_one_piece_arrives_whole(up):
    expected = "é" + "→" * 1_000_000
    script = "printf é; yes → | tr -d '\\n' | head -c 3000000"
    assert up.run("run", "--", "sh", "-c", script).stdout == expected
    (job,) = up.json("jobs")
    assert "".join(piece["output"] for piece in up.json("logs", job["jobId"])) == expected


def test_interrupting_run_cancels_its_job(up):
    running = up.spawn("run", "--", "sleep", "600")
    eventually(lambda: up.json("jobs", "--state", "running"), "the job to run")
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == -signal.SIGINT
    assert [job["state"] for job in up.json("jobs")] == ["CANCELLED"]


def test_queues_are_managed(up):
    up.run("queue", "create", "--file", EXAMPLES / "queue.yaml")
    assert "already exists" in up.run("queue", "create", "research", status=1).stderr
    up.run("queue", "update", "research", "--label", "site=b")
    up.run("queue", "cordon", "research")
    (queue,) = up.json("queue", "get", "research")
    assert (queue["priorityFactor"], queue["labels"], queue["cordoned"]) == (2, {"team": "vision", "site": "b"}, True)
    assert [each["name"] for each in up.json("queue", "list")] == ["default", "research"]
    up.run("queue", "delete", "research")
    assert "could not find queue" in up.run("queue", "update", "research", status=1).stderr


def test_jobs_are_listed_across_pages_and_filters(up):
    up.run("queue", "cordon", "default")
    first = submit(up, *[command_job("true")] * 10_050, job_set="a")
    second = submit(up, *[command_job("true")] * 3, job_set="b")
    up.run("cancel", first[70], second[1])
    assert [job["jobId"] for job in up.json("jobs", "--limit", 0)] == first + second
    assert [job["jobId"] for job in up.json("jobs", "--state", "cancelled")] == [first[70], second[1]]
    assert [job["jobId"] for job in up.json("jobs", "default", "b")] == second
    assert "first 2 jobs" in up.run("jobs", "--limit", 2).stderr
    up.run("cancel", "--job-set", "a")
    assert [job["jobId"] for job in up.json("jobs", "--state", "queued")] == [second[0], second[2]]


def test_waiting_follows_a_repeat_into_its_own_job_set(up):
    job = {**command_job("true"), "clientId": "once"}
    assert submit(up, job, job_set="a") == submit(up, job, job_set="b", flags=["--wait"])


def test_an_urgent_job_preempts_a_spare_one(tmp_path):
    flags = ["--config", EXAMPLES / "config.yaml", "--resource", "cpu=1"]
    with Server(tmp_path, "embedded", *flags, command="up") as server:
        submit(server, command_job("sleep", "600", cpu="1", priorityClassName="spare"))
        eventually(lambda: server.json("jobs", "--state", "running"), "the spare job to run")
        (urgent,) = submit(server, command_job("true"), job_set="urgent", flags=["--wait"])
        *_, preempted, failed = server.json("watch", "default", "set", "--no-follow")
        assert (preempted["message"]["preempted"]["preemptingJobId"], failed["kind"]) == (urgent, "failed")

        # The configuration lives in the journal.
        server.stop()
        server.flags = ()
        server.start()
        submit(server, command_job("true", priorityClassName="spare"), flags=["--wait"])


def test_users_text_cannot_steer_the_terminal(up):
    hostile = "a\x1b[2J\nb"
    (job_id,) = submit(up, command_job("sleep", "600"), job_set=hostile)
    up.run("cancel", job_id, "--reason", hostile)
    for words in (["jobs"], ["watch", "default", hostile, "--no-follow"]):
        shown = up.run(*words).stdout
        assert "\x1b" not in shown and "[2J\\nb" in shown


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no jobs"),
        ("jobSetId: a\njobs: [{podSpec: {contaners: []}}]", 'did you mean "containers"'),
        ("jobs: [{}]", "jobSetId is missing"),
        ("jobSetId: a\njobs: [{}]", "job 0: it has no podSpec"),
        (json.dumps({"queue": "absent", "jobSetId": "a", "jobs": [command_job("true")]}), "could not find queue"),
        (json.dumps({"jobSetId": "a", "jobs": [command_job("true", cpu="two")]}), '"two"'),
    ],
)
def test_a_bad_job_file_is_refused_with_its_cause(up, text, cause):
    assert cause in up.run("submit", "-", input=text, status=1).stderr
    assert up.json("jobs") == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    saved = tmp_path / "jobs.yaml"
    saved.write_text((EXAMPLES / "jobs.yaml").read_text(), encoding=encoding, newline="\r\n")
    assert muster("submit", "--dry-run", saved).stdout == muster("submit", "--dry-run", EXAMPLES / "jobs.yaml").stdout


def test_mistakes_have_their_exit_status_and_cause(up):
    assert "cannot reach a server" in muster("--server", lasting_address(), "jobs", status=1).stderr
    assert "could not find job" in up.run("cancel", "01arz3ndektsv4rrffq69g5fav", status=1).stderr
    assert "could not find job set" in up.run("cancel", "--job-set", "absent", status=1).stderr
    assert "not a job id" in up.run("cancel", "12", status=2).stderr
    assert "HOST:PORT" in muster("serve", "--log", "kafka://nowhere/x", status=2).stderr
    assert "another server" in muster("serve", "--listen", "127.0.0.1:0", *up.storage, status=1).stderr


@pytest.mark.parametrize(
    "workload",
    [
        "burst",
        "burst-armada",
        "burst-varied",
        "latency",
        "backlog",
        "idle",
        "replay",
        "audit-again",
        "history",
        "export",
        "processes",
        "array",
        "chain",
        "window",
        "load-jobs",
        "load-nodes",
        "load-queues",
        "load-shapes",
        "load-gang",
        "load-watchers",
        "load-cancel",
        "round-fill",
        "round-steady",
        "round-reclaim",
    ],
)
def test_each_benchmark_passes_its_own_check(workload):
    usual = 120 if workload.startswith("load-") else 2600
    count = {"latency": 3, "idle": 1, "processes": 100, "chain": 30}.get(workload, usual)
    report = json_lines(
        "bench", workload, "--count", count, "--runs", 1, "--config", ROOT / "tools" / "benches" / "everything.yaml"
    )[0]
    assert report["workload"] == workload and len(report) > 3


def test_the_soak_prunes_and_loses_no_job():
    (report,) = json_lines("bench", "soak", "--count", 3, "--runs", 1)
    assert report["jobs"] == 6000 and report["jobs_pruned"] > 0


@pytest.mark.parametrize("workload", ["burst-armada", "kafka", "kafka-single", "kafka-sets", "failover"])
def test_each_benchmark_on_kafka_passes_its_own_check(workload):
    words = "--count", 1500, "--runs", 1, "--log", log_location("kafka")
    assert json_lines("bench", workload, *words)[0]["jobs"] == 1500


def test_the_latency_on_kafka_is_measured_beside_its_floor():
    (report,) = json_lines("bench", "kafka-latency", "--count", 1, "--runs", 1, "--log", log_location("kafka"))
    assert report["idle_median_over_floor"] > 0 and report["loaded_median_over_floor"] > 0

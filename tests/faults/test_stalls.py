"""Whatever holds a cell up shows in readiness or an alert, and work goes on without a restart once it is gone."""

import os
import resource
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest
import requests

import wire
from harness import Server, command_job, count, log_location, post, submit, web
from machine import REPORTED_WITHIN, Alerts, Clock, Disk, is_ready, peak_memory
from reflection import Reflected
from rig import Executor, JobSet, eventually, job, node
from topics import Topics, request

MB = 1_000_000


def bulky():
    return command_job("true", os.urandom(25_000).hex())


def connect(server):
    host, port = server.address.split(":")
    return socket.create_connection((host, int(port)), timeout=20)


@pytest.mark.parametrize("largest_file", [0, 20_000])
def test_the_embedded_log_outlives_a_full_disk(tmp_path, largest_file):
    # SIGXFSZ stays ignored, as Python has it, so a write past the limit just fails.
    with Server(tmp_path, restore_signals=False, stderr=subprocess.DEVNULL) as server:
        assert post(server, bulky(), job_set="earlier").ok
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
        assert post(server, bulky()).status_code == 503
        for _ in range(3):
            answers = [server.rest("GET", path).status_code for path in ["/health", "/readyz", "/livez"]]
            assert answers == [503, 503, 204] and count(server, queue="default", jobSet="earlier") == 1
            time.sleep(1)
        check = Reflected(server.address)
        assert check("grpc.health.v1.Health/Check", {}) == check("api.Submit/Health", {}) == [{"status": "NOT_SERVING"}]
        assert "cannot append" in server.run("doctor", *server.storage, status=1).stdout

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        eventually(lambda: is_ready(server), "readiness, with no call to prompt it", REPORTED_WITHIN)
        assert post(server, bulky(), job_set="later").ok
        server.kill()
        server.start()
        assert [count(server, queue="default", jobSet=name) for name in ["earlier", "later"]] == [1, 1]


def test_idle_connections_take_neither_the_logs_descriptors_nor_a_newcomers_place(tmp_path):
    with Server(tmp_path, through=["prlimit", "--nofile=256"]) as server:
        alerts = Alerts(server)
        user = web()
        assert post(server, session=user).ok
        with ExitStack() as idle:
            for _ in range(300):
                idle.enter_context(connect(server))
            # Enough for the log to need another file.
            for _ in range(12):
                assert post(server, *(bulky() for _ in range(70)), session=user).ok
            assert post(server).ok
            alerts.wait_for("MusterTurningAway", cause="connections")


def test_a_leader_whose_disk_hangs_is_replaced_and_comes_back(tmp_path):
    disk = Disk(tmp_path, tmp_path / "one" / "state")
    log = log_location("kafka")
    with Server(tmp_path / "one", log, env=disk.env) as one, Server(tmp_path / "two", log, command="up") as two:
        alerts = Alerts(one)
        disk.hanging.touch()
        try:
            eventually(lambda: not is_ready(one), "readiness to fail", REPORTED_WITHIN)
            assert alerts.holding("MusterReplicaNotReady") and one.rest("GET", "/livez").ok
            eventually(lambda: {it["address"] for it in two.status()["leaders"].values()} == {two.address}, "takeovers")
            submit(two, command_job("true"), flags=["--wait"])
        finally:
            disk.hanging.unlink()
        eventually(lambda: is_ready(one), "readiness")
        submit(one, command_job("true"), flags=["--wait"])


@pytest.mark.parametrize("jump", ["+1d", "-1d"])
def test_a_jump_of_the_clock_neither_fires_deadlines_nor_stops_them(tmp_path, jump):
    clock = Clock(tmp_path)
    (tmp_path / "config").write_text("finishedJobRetentionSeconds: 600")
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "config", env=clock.env) as server:

        def expires(when):
            submit(server, {"queueTtlSeconds": 1, **command_job("true")}, job_set=when)
            eventually(lambda: count(server, queue="default", jobSet=when, states="CANCELLED"), f"a TTL {when}", 10)

        submit(server, {"queueTtlSeconds": 3600, **command_job("true")}, job_set="patient")
        alerts = Alerts(server)
        expires("before")
        assert not alerts.holding("MusterClockJumped")
        clock.set(jump)
        expires("during")
        alerts.wait_for("MusterClockJumped")
        clock.set("+0")
        expires("after")
        assert not alerts.holding("MusterClockJumped") and (count(server), count(server, states="QUEUED")) == (4, 1)
        assert server.replay("--at", f"@{int(time.time()) + 5}")["jobs"]["cancelled"] == 3


def test_leases_of_a_stopped_executor_go_elsewhere_and_run_once(server, tmp_path):
    def executor(name):
        flags = ["--name", name, "--data", tmp_path / name, "--resource", "cpu=2", "--no-limits"]
        process = server.spawn("executor", "local", *flags)
        eventually(lambda: any(it["executor"] == name for it in server.json("nodes")), f"the node of {name}")
        return process

    def run(job_set):
        marked = [command_job("sh", "-c", f"echo {job_set}{index} >> {runs}", cpu="1") for index in range(2)]
        failing_fast = {"annotations": {"armadaproject.io/failFast": "true"}}
        return submit(server, *({**it, **failing_fast} for it in marked), job_set=job_set)

    stopped = executor("stopped")
    alerts = Alerts(server)
    runs = tmp_path / "runs"
    stopped.send_signal(signal.SIGSTOP)
    try:
        run("early")
        eventually(lambda: count(server, states="LEASED") == 2, "the leases")
        healthy = executor("healthy")
        alerts.wait_for("MusterExecutorSilent")
        run("late")
        eventually(lambda: count(server, states="SUCCEEDED") == 4, "the jobs")
        assert [it["kind"] for it in server.history(job_set="late")].count("leased") == 2
    finally:
        stopped.send_signal(signal.SIGCONT)
    eventually(lambda: not alerts.holding("MusterExecutorSilent"), "the executor's return")
    healthy.terminate()
    server.run("nodes", "cordon", "--executor", "healthy", *{it["node"]["name"] for it in server.json("nodes")})
    run("back")
    server.run("wait", "default", "back")
    assert sorted(runs.read_text().split()) == ["back0", "back1", "early0", "early1", "late0", "late1"]


def test_an_armada_executor_loses_only_the_leases_that_it_has_not_fetched(server):
    call = wire.Connection(server.address)
    jobs = JobSet(call, "default")
    executor = Executor(call, [node("n", 2)], interval=600)
    ids = jobs.submit(job(), job())
    jobs.wait(ids[1], "leased")
    executor.exchange(max_jobs=1)
    assert not jobs.wait(ids[1], "lease_returned").run_attempted and jobs.having("lease_returned") == {ids[1]}
    eventually(lambda: executor.exchange() and len(executor.leases) == 2, "the job to be leased again")
    executor.stop()


def test_a_job_that_fails_at_once_is_retried_after_longer_and_longer_pauses(up, tmp_path):
    (tmp_path / "policy").write_text("{name: always, retryLimit: 3, defaultAction: Retry}")
    up.run("retry-policy", "create", "--file", tmp_path / "policy")
    up.run("queue", "update", "default", "--retry-policy", "always")
    alerts = Alerts(up)
    up.run("run", "--", "sh", "-c", f"date +%s.%N >> {tmp_path}/starts; exit 1", status=1)
    starts = list(map(float, (tmp_path / "starts").read_text().split()))
    assert len(starts) == 4 and all(starts[index + 1] - starts[index] > 0.95 * 2**index for index in range(3))
    assert alerts.holding("MusterJobsRetrying")


def test_stalled_uploads_take_bounded_memory_and_time(server):
    def stall(connection):
        with suppress(OSError):
            connection.sendall(b"POST /v1/job/submit HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 31000000\r\n\r\n")
            connection.sendall(b" " * 30 * MB)

    def answer(connection):
        with suppress(OSError):
            return connection.recv(12)

    before = peak_memory(server)
    alerts = Alerts(server)
    with ExitStack() as stack, ThreadPoolExecutor(40) as pool:
        connections = [stack.enter_context(connect(server)) for _ in range(40)]
        list(pool.map(stall, connections))
        assert post(server).ok and peak_memory(server) - before < 300 * MB
        alerts.wait_for("MusterTurningAway", cause="request_memory")
        assert b"HTTP/1.1 408" in set(pool.map(answer, connections))
    eventually(lambda: post(server, {**bulky(), "ignored": " " * 30 * MB}).ok, "a large request to have room")


def test_small_grpc_requests_count_as_what_they_inflate_to(server):
    call = wire.Connection(server.address)
    stub, message = call.stub("api.Submit/SubmitJobs")
    bomb = message(queue="absent", job_set_id=" " * 30 * MB)
    answers = [stub.future(bomb, timeout=60) for _ in range(24)]
    assert {it.exception().code() for it in answers} <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.PERMISSION_DENIED}
    assert peak_memory(server) < 500 * MB and len(JobSet(call, "default").submit(job())) == 1


@pytest.mark.parametrize(
    ("media", "body"),
    [
        ("yaml", "l0: &l0 {a: b}\n" + "".join(f"l{n}: &l{n} [{f'*l{n - 1},' * 9}]\n" for n in range(1, 10))),
        ("yaml", f"a: &a {'x' * MB}\nb: [{'*a,' * 1000}]"),
        ("json", f"[{'{},' * MB}0]"),
    ],
    ids=["nested aliases", "a long text many times", "many small values"],
)
def test_a_manifest_that_grows_when_it_is_read_is_refused_in_little_memory(server, media, body):
    headers = {"Content-Type": f"application/{media}"}
    # The pages of the program that a first request touches count as memory too.
    server.rest("POST", "/apis/batch/v1/namespaces/default/jobs", data=body[:60], headers=headers)
    before = peak_memory(server)
    answer = server.rest("POST", "/apis/batch/v1/namespaces/default/jobs", data=body, headers=headers)
    assert 400 <= answer.status_code < 500 and peak_memory(server) - before < 64 * MB


def test_a_missing_intake_or_publisher_shows_everywhere_with_how_far_behind_it_is(tmp_path):
    (tmp_path / "config").write_text("finishedJobRetentionSeconds: 1")
    flags = ["--config", tmp_path / "config", "--roles"]
    with Server(tmp_path / "one", "kafka", *flags, "api,executor-api,scheduler") as one:
        with Server(tmp_path / "two", one.storage[3], *flags, "intake,publisher") as two:
            alerts = Alerts(one)
            topics = Topics(one)
            assert not alerts.holding("MusterRoleVacant")
            two.kill()
            topics.send(request(), request(), request())
            one.run("cancel", *submit(one, command_job("true")))
            for role in ["intake", "publisher"]:
                alerts.wait_for("MusterRoleVacant", role=role)
            alerts.wait_for("MusterPruningHeldBack", waits_for="publisher")
            for role in ["intake", "publisher"]:
                alerts.wait_for("MusterRoleBehind", role=role)
            status = one.status()
            said = one.json("doctor", *one.storage, status=1)
            assert status["roles"]["intake"]["behindRecords"] == 3 and status["roles"]["publisher"]["behindRecords"] > 1
            assert status["pruning"]["waitsFor"] == "publisher" and is_ready(one)
            assert {it["check"] for it in said if it["verdict"] == "failed"} == {"intake", "publisher", "executors"}

            two.start()
            topics.receipts(3)
            for alert in ["MusterRoleVacant", "MusterRoleBehind", "MusterPruningHeldBack"]:
                eventually(lambda alert=alert: not alerts.holding(alert), f"{alert} to end")


def test_a_replica_with_no_duty_sees_who_serves_executors(tmp_path):
    with Server(tmp_path / "one", "kafka", "--roles", "api") as one:
        assert one.status()["roles"]["executor-api"]["replicas"] == []
        with Server(tmp_path / "two", one.storage[3], "--roles", "executor-api") as two:
            eventually(lambda: one.status()["roles"]["executor-api"]["replicas"] == [two.address], "the other replica")
        with pytest.raises(requests.ConnectionError):
            is_ready(two)
        eventually(lambda: one.status()["roles"]["executor-api"]["replicas"] == [], "its silence", REPORTED_WITHIN)

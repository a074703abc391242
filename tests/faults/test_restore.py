"""A journal that is put back to an earlier point runs nothing twice by itself, and repeats no event and no event id."""

import json
import shutil

import pytest

import wire
from harness import Server, command_job, count, log_location, muster, submit
from machine import Alerts
from rig import Executor, JobSet, eventually, job, node
from topics import Topics, request


def back_up(server, tmp_path):
    muster("log", "copy", *server.storage, "--live", "--to", "embedded", "--to-data", tmp_path / "backup")


def restore(server, tmp_path):
    server.kill()
    shutil.rmtree(server.data)
    if server.storage[3] != "embedded":
        Topics(server).delete("journal")
    muster("log", "copy", "--data", tmp_path / "backup", "--to", server.storage[3], "--to-data", server.data)
    server.start()


def recovery(server):
    return server.json("recovery")[0]


def published(topics, total):
    """Each event's id and kind, by job set."""
    sets = {}
    for message in topics.read("events", total):
        headers = dict(message.headers())
        event = wire.message("api.EventStreamMessage").FromString(message.value())
        sets.setdefault(headers["job-set"].decode(), []).append((event.id, headers["kind"].decode()))
    return sets


def test_the_events_topic_tells_what_ended_and_what_is_lost(tmp_path):
    with Server(tmp_path / "data", "kafka") as server:
        topics = Topics(server)
        submit(server, command_job("true"), job_set="ran")
        waiting = {name: submit(server, command_job("true", cpu="2"), job_set=name) for name in ["cancelled", "waits"]}
        back_up(server, tmp_path)
        (tmp_path / "nodes").write_text(
            "nodes: [{name: n, allocatable: {cpu: 1, memory: 1Gi, ephemeral-storage: 1Gi}}]"
        )
        executor = server.spawn("executor", "simulated", "--nodes", tmp_path / "nodes")
        server.run("cancel", "--job-set", "cancelled")
        for action in ["create", "cordon"]:
            server.run("queue", action, "closed")
        submit(server, command_job("true"), queue="closed", job_set="lost")
        topics.send(request(job_set="sent"), request(queue="absent"))
        receipt, _ = topics.receipts(2)
        before = published(topics, 2 * 6 + 4 + 2 + 2)
        executor.kill()
        restore(server, tmp_path)

        found = recovery(server)
        alerts = Alerts(server)
        assert (found["jobsEnded"], [it["jobSet"] for it in found["lost"]]) == (3, ["lost"])
        assert found["inDoubt"] == [{"queue": "default", "jobSet": "waits", "jobs": 1}]
        assert [it["jobId"] for it in server.json("jobs", "default", "sent")] == receipt["jobIds"]
        assert (
            alerts.holding("MusterRecovering") and "muster recovery" in server.run("explain", *waiting["waits"]).stdout
        )
        assert (
            "restore has lost" in server.run("watch", "default", "ran", "--from", before["ran"][-1][0], status=1).stderr
        )

        server.stop()
        server.start()
        server.run("recovery", "resume")
        server.run("cancel", "--job-set", "waits")
        after = published(topics, 2 * 6 + 4 + 2 + 4)
        assert {**after, "waits": after["waits"][:2]} == before and len(topics.receipts(2)) == 2
        numbers = [int(id_.split(":")[0]) for events in before.values() for id_, _ in events]
        assert int(after["waits"][2][0].split(":")[0]) > max(numbers) and not alerts.holding("MusterRecovering")


def test_an_executor_tells_what_it_has_run_and_keeps_what_it_still_runs(tmp_path, log):
    def marked(name, then):
        return submit(server, command_job("sh", "-c", f"echo {name} >> {tmp_path}/runs; {then}"), job_set=name)[0]

    with Server(tmp_path / "data", log, "--roles", "api,executor-api,scheduler") as server:
        marked("done", "true")
        marked("failed", "false")
        running = marked("running", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
        back_up(server, tmp_path)
        server.spawn("executor", "local", "--name", "own", "--data", tmp_path / "executor", "--no-limits")
        marked("lost", "true")
        eventually(lambda: [count(server, states=it) for it in ["SUCCEEDED", "FAILED", "RUNNING"]] == [2, 1, 1], "runs")
        restore(server, tmp_path)

        eventually(lambda: recovery(server).get("runsAdopted") == 1, "the executor's word")
        found = recovery(server)
        assert (found["jobsEnded"], found["unknownRuns"], found.get("jobsInDoubt")) == (2, {"own": 1}, None)
        marked("new", "true")
        assert "Cancel any job" in server.run("recovery").stdout and count(server, states="QUEUED") == 1
        server.run("recovery", "resume")
        (tmp_path / "go").touch()
        for name in ["running", "new"]:
            server.run("wait", "default", name)
        assert sorted((tmp_path / "runs").read_text().split()) == ["done", "failed", "lost", "new", "running"]
        assert "lost" in server.run("explain", running).stdout


def test_an_armada_executor_keeps_its_pods_and_is_not_sent_a_lease_again(tmp_path):
    with Server(tmp_path / "data") as server:
        call = wire.Connection(server.address)
        jobs = JobSet(call, "default")
        executor = Executor(call, [node("n", 1)])
        first, second = jobs.submit(job(), job())
        lease = executor.lease(first)
        back_up(server, tmp_path)
        executor.report(lease, "succeeded")
        executor.start(second)
        eventually(lambda: lease.job_run_id in executor.cancelled, "the first pod to go")
        restore(server, tmp_path)
        eventually(lambda: recovery(server).get("runsAdopted") == 1, "the executor's word")
        assert recovery(server)["jobsInDoubt"] == 1 and (len(executor.leases), len(executor.held)) == (2, 1)
        executor.stop()


def test_a_copy_that_has_gone_stale_is_found_out_by_the_publishers_cursor(tmp_path):
    with Server(tmp_path / "data", "kafka") as server:
        server.stop()
        muster("log", "copy", *server.storage, "--to", "embedded", "--to-data", tmp_path / "backup")
        for lost in [1, 2]:
            server.start() if lost == 1 else server.run("recovery", "resume")
            submit(server, command_job("true"))
            events = published(Topics(server), 2 * lost)["set"]
            restore(server, tmp_path)
            assert recovery(server)["jobsLost"] == lost
        assert len({id_ for id_, _ in events}) == 4


def test_a_restore_with_nothing_in_doubt_needs_no_operator(tmp_path, log):
    with Server(tmp_path / "data", log, command="up") as server:
        submit(server, command_job("true"), flags=["--wait"])
        back_up(server, tmp_path)
        restore(server, tmp_path)
        submit(server, command_job("true"), flags=["--wait"])
        assert json.loads(server.run("-o", "json", "recovery", "resume").stdout) == {"recovering": False}


def test_a_backup_of_an_idle_cell_still_waits_for_what_its_executors_ran_since(tmp_path):
    with Server(tmp_path / "data") as server:
        server.spawn("executor", "local", "--name", "own", "--data", tmp_path / "executor", "--no-limits")
        submit(server, command_job("true"), flags=["--wait"])
        back_up(server, tmp_path)
        submit(server, command_job("true"), job_set="lost", flags=["--wait"])
        restore(server, tmp_path)
        eventually(lambda: recovery(server).get("unknownRuns") == {"own": 1}, "the executor's word")
        assert recovery(server)["recovering"]


@pytest.mark.parametrize("roles", ["api", "intake"])
@pytest.mark.parametrize("flags", [[], ["--from", "1"]])
def test_a_copy_that_would_leave_a_running_replica_behind_is_refused(tmp_path, roles, flags):
    with Server(tmp_path, "kafka", "--roles", roles) as server:
        copy = ["log", "copy", *server.storage, *flags, "--to", log_location("kafka")]
        assert f"the replica at {server.address} is running" in muster(*copy, status=1).stderr
        server.stop()
        muster(*copy)

"""Closing a job set, learning that it is finished, and holding jobs back until a time."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import wire
from harness import Server, command_job, configured, muster, post, submit
from reflection import Reflected
from rig import eventually, unwrap
from topics import Topics, headers

CLOSERS = {
    "command line": lambda server: server.run("close", "default", "set"),
    "rest": lambda server: server.rest("POST", "/v1/muster/job-sets/default/set/close", {}).raise_for_status(),
    "grpc": lambda server: Reflected(server.address)(
        "muster.v1.JobSets/CloseJobSet", {"queue": "default", "jobSetId": "set"}
    ),
}


def starting_at(time):
    return {**command_job("true"), "annotations": {"muster/not-before": time}}


@pytest.mark.parametrize("way", CLOSERS)
def test_a_closed_set_takes_no_more_jobs(server, way):
    once = {**command_job("true"), "clientId": "once"}
    first = submit(server, once)
    for _ in range(2):
        CLOSERS[way](server)
    refusal = post(server)
    assert refusal.status_code == 400 and "closed" in refusal.text
    assert submit(server, once) == first, "a producer that sends again after a crash still learns its job's id"
    assert post(server, job_set="another").ok
    server.stop()
    assert muster("history", "job-set", "default", "set", *server.storage).stdout.count("closed") == 1
    server.start()
    assert "closed" in post(server).text


def test_watches_and_waits_end_when_a_closed_sets_last_job_does(up):
    submit(up, command_job("true"), flags=["--wait"])
    watch = up.spawn("--output", "json", "watch", "default", "set", stdout=subprocess.PIPE)
    wait = up.spawn("wait", "default", "set", "--until-closed")
    stream = wire.Connection(up.address)("api.Event/GetJobSetEvents", 120, queue="default", id="set", watch=True)
    assert json.loads(watch.stdout.readline())["kind"] == "submitted"
    (last,) = submit(up, command_job("sleep", "600"))
    up.run("close", "default", "set")
    up.wait_for(last, "running")
    assert (watch.poll(), wait.poll()) == (None, None)

    up.run("cancel", last)
    assert json.loads(watch.stdout.readlines()[-1])["kind"] == "cancelled"
    assert [unwrap(each)[0] for each in stream][-1] == "cancelled"
    assert (watch.wait(60), wait.wait(60)) == (0, 1)


def test_closing_ends_a_watch_of_a_set_whose_jobs_have_ended_or_that_has_none(up):
    submit(up, command_job("true"), flags=["--wait"])
    watch = up.spawn("watch", "default", "set", stdout=subprocess.PIPE)
    assert watch.stdout.readline()
    up.run("close", "default", "set")
    assert watch.wait(60) == 0
    up.run("close", "default", "empty")
    up.run("wait", "default", "empty", "--until-closed")
    assert up.run("watch", "default", "empty").stdout == ""
    assert {each["jobSet"]: each["closed"] for each in up.json("job-sets", "default")} == {"set": True, "empty": True}


def test_the_job_sets_topic_has_each_sets_latest_progress(tmp_path):
    settings = {"kafka": {"eventFormat": "json"}, "finishedJobRetentionSeconds": 1}
    with configured(tmp_path, settings) as server:
        topics = Topics(server)

        def progress(state, **counts):
            def latest():
                message = topics.read("job-sets", None)[-1]
                assert message.key() == b"default/set"
                value = json.loads(message.value())
                return headers(message)["state"] == state and value.items() >= counts.items() and value

            return eventually(latest, f"a set that is {state} with {counts}", 90)

        (held,) = submit(server, starting_at("2999-01-01T00:00:00Z"))
        submit(server, command_job("true"), command_job("false"))
        progress("open", total=3, succeeded=1, failed=1, queued=1, closed=False, finished=False)
        eventually(lambda: server.status()["jobsPruned"] == 2, "pruning", 60)
        server.run("close", "default", "set")
        progress("closed", total=3, succeeded=1, failed=1, queued=1, closed=True, finished=False)
        server.run("cancel", held)
        last = progress("finished", total=3, cancelled=1, queued=0, finished=True)
        assert json.loads(topics.read("events", 6 + 6 + 4)[-1].value())["id"] == last["lastEventId"]


def test_a_job_waits_for_its_earliest_start_across_a_restart(tmp_path, log):
    with Server(tmp_path, log, command="up") as server:
        start = datetime.now(UTC) + timedelta(seconds=4)
        soon, past = submit(server, starting_at(start.isoformat()), starting_at("2001-01-01T00:00:00Z"))
        flags = "--detach", "--job-set", "set", "--begin", "2999-01-01T00:00:00+02:00"
        (never,) = server.run("run", *flags, "true").stdout.split()
        server.wait_for(past, "succeeded")
        server.stop()
        server.start()
        assert datetime.fromisoformat(server.wait_for(soon, "leased")["created"]) >= start - timedelta(milliseconds=1)
        assert [kind for kind, _ in server.events(never)] == ["submitted", "queued"]
        assert "2998-12-31" in server.run("explain", never).stdout


def test_annotations_under_musters_prefix_are_checked(server):
    for time in ["tomorrow", "2030-01-01", "2030-01-01T00:00:00", ""]:
        assert "muster/not-before" in post(server, starting_at(time)).json()["message"]
    misspelt = {**command_job("true"), "annotations": {"muster/notbefore": "2030-01-01T00:00:00Z"}}
    assert "muster/notbefore" in post(server, misspelt).json()["message"]
    assert server.json("jobs") == []

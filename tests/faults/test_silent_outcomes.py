"""Input is honoured or refused, and an answer is whole or says that it is not."""

import json
import subprocess

import pytest
from confluent_kafka.admin import NewTopic

from harness import Server, command_job, count, log_location, muster, post, submit
from rig import eventually
from topics import Topics


def test_a_client_id_that_comes_with_other_work_is_reported(server):
    january, february = ({"clientId": "report", **command_job("report", month)} for month in ["january", "february"])
    (first,) = submit(server, january)
    assert submit(server, {**january, "priority": 5}, job_set="other") == [first]
    (item,) = post(server, february).json()["jobResponseItems"]
    assert item["jobId"] == first and 'clientId "report" belongs to' in item["error"]

    file = json.dumps({"jobSetId": "set", "jobs": [february, command_job("true")]})
    assert "belongs to" in server.run("submit", "-", "--dry-run=server", input=file, status=1).stdout
    done = server.run("submit", "-", input=file, status=1)
    assert f'job 0: clientId "report" belongs to job {first}' in done.stderr
    assert len(done.stdout.split()) == 1 and first not in done.stdout and count(server) == 2


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity"])
def test_a_number_that_is_not_finite_is_refused(server, number):
    (job,) = submit(server, {"priority": 5, **command_job("true")})
    answers = [
        post(server, {"priority": number, **command_job("true")}),
        server.rest("POST", "/v1/job/reprioritize", {"jobIds": [job], "newPriority": number}),
        server.rest("POST", "/v1/queue", {"name": "q", "priorityFactor": number}),
        server.rest("POST", "/v1/queue", {"name": "q", "priorityFactor": 1, "resourceLimits": {"cpu": number}}),
    ]
    assert [it.status_code for it in answers] == [400] * 4 and "priority" in answers[0].text
    assert [it["priority"] for it in server.json("jobs")] == [5]
    server.run("config", "apply", "-f", "-", input=f"maximumSchedulingRate: '{number}'", status=1)


def test_applying_one_setting_leaves_the_others_unless_it_is_to_replace_them(server):
    def apply(text, *flags):
        server.run("config", "apply", "-f", "-", *flags, input=text)
        (settings,) = server.json("config", "get", "--effective")
        return settings["finishedJobRetentionSeconds"], settings["maxRetries"]

    assert apply("finishedJobRetentionSeconds: 99000000") == (99_000_000, 3)
    assert apply("maxRetries: 7") == (99_000_000, 7)
    assert apply("maxRetries: 8", "--replace") == (1_209_600, 8)


def test_a_watch_that_resumes_before_pruned_events_fails_and_one_from_the_beginning_goes_on(tmp_path):
    (tmp_path / "config").write_text("finishedJobRetentionSeconds: 1")
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "config", command="up") as server:
        server.wait_for(*submit(server, command_job("sleep", "600")), "running")
        seen = server.history()[-1]["id"]
        submit(server, command_job("true"))
        eventually(lambda: count(server) == 1, "the second job to end and be pruned")
        assert "pruned" in server.run("watch", "default", "set", "--from", seen, "--no-follow", status=1).stderr
        assert "no event" in server.run("watch", "default", "set", "--from", "99999:0:0", status=1).stderr

        watch = server.spawn("watch", "default", "set", "--exit-if-inactive", stdout=subprocess.PIPE)
        kinds = [watch.stdout.readline().split()[2] for _ in range(5)]
        server.run("cancel", "--job-set", "set")
        kinds += [line.split()[2] for line in watch.stdout]
        assert kinds[4:] == ["running", "cancelling", "cancelled"] and watch.wait() == 0


def test_a_history_or_a_dump_that_reaches_before_a_shortened_copy_says_so(up, tmp_path):
    (old,) = submit(up, command_job("true"), flags=["--wait"])
    position = up.status()["position"]
    (new,) = submit(up, command_job("true"), flags=["--wait"])
    up.stop()
    muster("log", "copy", *up.storage, "--to", "embedded", "--to-data", tmp_path / "cut", "--from", position)
    history = ["history", "--data", tmp_path / "cut"]
    assert "made from" in muster(*history, "job", old, status=1).stderr
    assert "succeeded" in muster(*history, "job", new).stdout
    partial = muster(*history, "job-set", "default", "set", status=1)
    assert new in partial.stdout and f"--since {position + 1}" in partial.stderr
    assert muster(*history, "job-set", "default", "set", "--since", position + 1).stdout == partial.stdout
    assert "made from" in muster("log", "dump", "--data", tmp_path / "cut", "--since", 1, status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--since", "6"], ["--until", "6"], ["--kind", "claim"]])
def test_a_dump_of_a_journal_that_was_altered_fails(tmp_path, flags):
    with Server(tmp_path, "kafka", "--roles", "api") as server:
        for index in range(6):
            submit(server, command_job("true"), job_set=f"set-{index}")
        server.stop()
        muster("log", "dump", *server.storage, *flags)
        messages = Topics(server).read("journal", server.replay()["position"])
        copy = Topics(server)
        location = log_location("kafka")
        copy.prefix = location.rsplit("/", 1)[1]
        made = NewTopic(copy.name("journal"), 1, config={"message.timestamp.type": "LogAppendTime"})
        copy.admin.create_topics([made])[copy.name("journal")].result()
        # Even without the changed byte, the records would have other times than their writers had seen.
        copy.send(*(it.value().replace(b"set-3", b"set-X") for it in messages), topic="journal")
        done = muster("log", "dump", "--log", location, *flags, status=1)
        assert "altered" in done.stderr and ("set-X" in done.stdout or flags)

"""The audit, past moments, histories, the dump, usage and what-if, through the binary."""

import csv
import json
import os
import random
import re
import subprocess
import time

import pytest
from confluent_kafka.admin import NewTopic

from harness import Server, command_job, json_lines, log_location, muster, submit
from rig import eventually
from topics import Topics

CLASSES = {"priorityClasses": {"urgent": {"priority": 2000}}}
LOW = {"priorityClassName": "armada-preemptible"}


def cell(tmp_path, log, *flags, **settings):
    (tmp_path / "config.json").write_text(json.dumps({**CLASSES, **settings}))
    (tmp_path / "nodes.yaml").write_text("nodes: [{name: n, allocatable: {cpu: 2, memory: 1Gi}}]")
    server = Server(tmp_path / "data", log, "--config", tmp_path / "config.json", *flags)
    server.spawn("executor", "simulated", "--nodes", tmp_path / "nodes.yaml")
    return server


@pytest.mark.parametrize("seed", [1, 2])
def test_at_gives_what_the_server_answered_then(tmp_path, log, seed):
    chance = random.Random(seed)
    ids = []
    answers = {}
    flags = ("--checkpoints", tmp_path / "checkpoints", "--checkpoint-interval", "1s") if seed == 1 else ()
    with cell(tmp_path, log, *flags, finishedJobRetentionSeconds=2) as server:

        def ask(job_id, *at):
            questions = [("jobs",), ("nodes",), ("queue", "list"), ("queue", "get", "default"), ("explain", job_id)]
            done = (server.spawn("-o", "json", *each, *at, stdout=subprocess.PIPE) for each in questions)
            return [each.communicate()[0] for each in list(done)]

        while len(answers) < 8:
            pod = chance.choice([{}, LOW, {"priorityClassName": "urgent"}])
            ids += submit(server, command_job("sleep", chance.choice(["0", "1", "600"]), cpu="1", **pod))
            server.run("queue", "update", "default", "--priority-factor", chance.randint(1, 9))
            server.spawn("cancel", chance.choice(ids)).wait()
            before = server.status()
            job_id = chance.choice(ids[-3:])
            answer = ask(job_id)
            assert all(answer[2:4])
            if server.status()["position"] == before["position"]:
                answers[before["position"]] = before["time"], job_id, answer
            time.sleep(0.3)

        assert server.status()["jobsPruned"] > 0 and len({tuple(each[2]) for each in answers.values()}) == len(answers)
        assert any(all(answer) for *_, answer in answers.values())
        for position, (moment, job_id, answer) in chance.sample(sorted(answers.items()), len(answers)):
            assert ask(job_id, "--at", chance.choice([position, moment])) == answer
        assert ("starting from the checkpoint" in server.errors()) == bool(flags)


def test_a_moment_that_cannot_be_answered_is_named(up):
    assert "as of" in (now := up.run("queue", "list", "--at", "now")).stderr and "default" in now.stdout
    early = up.run("-o", "json", "queue", "list", "--at", "-2h")
    assert "before the journal's first record" in early.stderr and early.stdout == ""
    assert "the journal ends at position" in up.run("jobs", "--at", 1794922200, status=1).stderr
    assert "could be 2020-01-02 or 2020-02-01" in up.run("nodes", "--at", "01/02/2020", status=2).stderr
    assert "in the future" in up.run("jobs", "--at", "2999-01-01", status=2).stderr
    assert "cannot be changed" in up.run("queue", "delete", "default", "--at", 3, status=2).stderr
    repeated = up.run("jobs", "--at", "2020-11-01 01:30", status=2, env={**os.environ, "TZ": "America/New_York"})
    assert "twice that day" in repeated.stderr


def test_why_a_job_was_preempted_and_whether_that_was_fair(tmp_path, log, monkeypatch):
    """The steps of docs/guides/auditing/past.md."""
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("USER", "operator")
    with cell(tmp_path, log) as server:
        server.run("queue", "create", "other")
        low = submit(server, *[command_job("sleep", "600", cpu="1", **LOW)] * 2)
        eventually(lambda: len(server.json("jobs", "--state", "running")) == 2, "both to run")
        (claimant,) = submit(server, command_job("sleep", "0.2", cpu="1", **LOW), queue="other", flags=["--wait"])
        (victim,) = (each["jobId"] for each in server.json("jobs", "--state", "preempted"))
        (tmp_path / "config.json").write_text(json.dumps({**CLASSES, "maxRetries": 9}))
        server.stop()
        server.start()
        server.run("cancel", *low)

        *earlier, preempted = json_lines("history", "job", victim, *server.storage)
        executor = "executor simulated"
        assert [each["who"] for each in earlier] == ["anonymous", "scheduler", executor, executor]
        assert (preempted["action"], preempted["who"], preempted["forJob"]) == ("preempted", "scheduler", claimant)
        assert f"scheduler: preempted {victim} on n (" in muster("history", "node", "n", *server.storage).stdout
        (changed,) = (
            it for it in json_lines("history", "queue", "other", *server.storage) if it["action"] == "configured"
        )
        assert (changed["who"], changed["detail"]) == (f"operator@{server.address}", "maxRetries: 3 to 9")

        at = preempted["position"]
        (round_,) = json_lines("log", "dump", "--since", at, "--until", at, *server.storage)
        decided = round_["record"]["round"]
        assert decided["decisions"][0]["preemption"]["forJob"] == decided["decisions"][1]["lease"]["job"] == claimant
        then = "--at", decided["positionRead"]
        assert "can start now" in server.run("explain", claimant, *then).stdout
        shares = [re.findall(r"[\d.]+(?=%)", it["text"]) for it in server.json("queue", "shares", *then)]
        assert [list(map(float, each)) for each in shares] == [[100, 50], [0, 50]]
        (audit,) = json_lines("audit", *server.storage)
        assert audit["passed"] and audit["roundsDecidedAgain"] >= 2

        lost = {it["queue"]: it["lostHours"] for it in json_lines("usage", *server.storage) if it["resource"] == "cpu"}
        assert lost["default"] > 0 == lost["other"]
        (tmp_path / "gentle.yaml").write_text("minimumRunTimeSeconds: 600")
        words = "--config", tmp_path / "gentle.yaml", "--report", tmp_path / "report.html"
        outcomes = json_lines("simulate", "--from-log", *server.storage, *words)
        assert [(it["policy"], it["units"], it["preemptions"]) for it in outcomes] == [
            ("recorded", 3, 1),
            ("what-if", 3, 0),
        ]
        assert (tmp_path / "report.html").read_text().count("<svg") >= 4


def test_the_audit_fails_on_a_topic_that_was_tampered_with_and_on_a_wrong_anchor(tmp_path):
    with cell(tmp_path, "kafka") as server:
        submit(server, command_job("true"), flags=["--wait"])
        server.stop()
        done = muster("-o", "json", "audit", *server.storage)
        head = json.loads(done.stdout)["head"]
        topics = Topics(server)
        end = int(head.split(":")[0])
        assert "No later record seals" in done.stderr
        assert json_lines("audit", *server.storage, "--expect", head)[0]["unsealedRecords"] == 0
        assert "cut short" in muster("audit", *server.storage, "--expect", f"9{head}", status=1).stderr
        assert "was expected" in muster("audit", *server.storage, "--expect", f"3:{'0' * 64}", status=1).stderr
        assert "64 hexadecimal digits" in muster("audit", "--expect", "3:abc", status=2).stderr

        # A copy keeps its records' times in a header, so only the record that is left out differs.
        muster("log", "copy", *server.storage, "--to", (whole := log_location("kafka")))
        muster("audit", "--log", whole, "--expect", head)
        topics.prefix = whole.rsplit("/", 1)[1]
        producer = topics.producer()
        # The copy added one record, with which it asked whether any replica was running.
        messages = topics.read("journal", end + 2)
        forged = f"{topics.prefix}-forged"
        new = NewTopic(f"{forged}.journal", 1, config={"message.timestamp.type": "LogAppendTime"})
        topics.admin.create_topics([new])[new.topic].result()
        for message in messages[:4] + messages[5:] + messages[-1:]:
            producer.produce(new.topic, message.value(), headers=message.headers() or [])
        producer.flush()
        failed = muster("-o", "json", "audit", "--log", f"kafka://{topics.brokers}/{forged}", status=1)
        difference = json.loads(failed.stdout)["difference"]
        assert difference["check"] == "chain" and difference["first"] <= 4 <= difference["last"]


def test_an_audit_over_two_policies_is_incomplete_and_that_of_the_newer_span_passes(tmp_path):
    with cell(tmp_path, "kafka") as server:
        status = server.status()
        server.is_audited = False
        read = status["position"]
        epoch = status["leaders"]["scheduler"]["epoch"]
        record_id = b"\x09" + b"\x01" * 8
        round_ = bytes([0x08, epoch, 0x10, read, 0x18, 99])
        record = bytes([0x08, 1, 0x12, len(record_id), *record_id, 0x18, read, 0xC2, 0x01, len(round_), *round_])
        position = Topics(server).send(record, topic="journal")
        submit(server, command_job("true"), flags=["--wait"])
        release = muster("--version").stdout.split()[1]

        done = muster("-o", "json", "audit", *server.storage, status=3)
        whole = json.loads(done.stdout)
        assert (whole["verdict"], whole["passed"], whole["roundsDecidedAgain"]) == ("incomplete", False, 1)
        span = {"first": position, "last": position, "rounds": 1, "otherDecisions": 0}
        assert whole["notDecidedAgain"] == [{**span, "cause": "policy", "policyVersion": 99, "release": release}]
        assert f"Muster {release} with policy version 99 can decide that span again" in done.stderr
        assert re.match(r"verdict +incomplete\npassed +false", muster("audit", *server.storage, status=3).stdout)
        muster("audit", "--strict", *server.storage, status=1)

        (newer,) = json_lines("audit", "--strict", "--since", position + 1, *server.storage)
        assert (newer["verdict"], newer["since"], newer["roundsDecidedAgain"]) == ("passed", position + 1, 1)
        (older,) = json_lines("audit", "--since", "1h ago", "--until", position - 1, *server.storage)
        assert (older["verdict"], older["since"], older["until"]) == ("passed", 1, position - 1)
        assert "no record in that span" in muster("audit", "--until", "1h ago", *server.storage, status=1).stderr


def test_the_dump_filters_follows_and_hides_environment_values(tmp_path, log):
    with cell(tmp_path, log) as server:
        server.run("queue", "create", "other")
        secret = command_job("true", container={"env": [{"name": "TOKEN", "value": "hunter2"}]})
        (ours,) = submit(server, secret, flags=["--wait"])
        follower = server.spawn("log", "dump", *server.storage, "--follow", "--kind", "submit", stdout=subprocess.PIPE)
        assert json.loads(follower.stdout.readline())["record"]["submit"]["jobs"][0]["id"] == ours
        (theirs,) = submit(server, command_job("true"), queue="other", flags=["--wait"])
        assert theirs in follower.stdout.readline()
        server.stop()

        def dump(*words):
            return muster("log", "dump", *server.storage, *words).stdout

        assert [json.loads(line)["position"] for line in dump().splitlines()] == [
            *range(1, server.replay()["position"] + 1)
        ]
        assert "TOKEN" in dump() and "hunter2" not in dump() and "hunter2" in dump("--show-environment")
        assert {json.loads(line)["kind"] for line in dump("--job", ours).splitlines()} == {
            "submit",
            "round",
            "runReports",
        }
        assert dump("--queue", "other").splitlines()[1:] == dump("--job", theirs).splitlines()
        assert (
            dump("--principal", "anonymous", "--kind", "put-queue").count("\n") == 1 and dump("--job-set", "none") == ""
        )
        assert "the kinds are" in muster("log", "dump", "--kind", "nonsense", status=2).stderr


def test_names_stay_text_in_csv_and_on_a_terminal(up):
    names = ["=1+1", " @SUM(A1)", "-2", 'a;=cmd|"x",b', "line\nbreak\x1b[2J", "ünï"]
    for name in names:
        submit(up, command_job("sleep", "0.01"), job_set=name, flags=["--wait"])
    header, *rows = csv.reader(muster("usage", "--by", "job-set,user", "-o", "csv", *up.storage).stdout.splitlines())
    assert header == ["queue", "jobSet", "user", "resource", "unit", "hours", "lostHours"]
    assert {row[1] for row in rows} == {"'=1+1", "' @SUM(A1)", "'-2", 'a;\'=cmd|"x",b', r"line\nbreak\u{1b}[2J", "ünï"}
    assert {each["jobSet"] for each in json_lines("usage", "--by", "job-set", *up.storage)} == set(names)
    assert "'=1+1" in muster("history", "queue", "default", "-o", "csv", *up.storage).stdout
    assert "\x1b" not in muster("usage", "--by", "job-set", *up.storage).stdout

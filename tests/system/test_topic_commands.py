"""Commands on a submit topic: cancel, reprioritize, preempt and close-job-set."""

import json
import subprocess

import pytest

import wire
from harness import Server, command_job, submit
from rig import eventually
from topics import Message, Topics, command, request


@pytest.fixture
def idle(tmp_path):
    """A cell without an executor, in which jobs wait."""
    with Server(tmp_path / "data", "kafka") as server:
        yield server, Topics(server)


def named(*client_ids, words=("true",)):
    return [{**command_job(*words), "clientId": each} for each in client_ids]


def states(server):
    return {each["jobId"]: each["state"].lower() for each in server.json("jobs")}


def test_a_job_sets_whole_life_with_kcat_alone(cell):
    _, topics = cell

    def kcat(*words, **options):
        words = "kcat", "-b", topics.brokers, *words
        return subprocess.run(words, check=True, capture_output=True, text=True, timeout=90, **options).stdout

    def send(body, *header):
        text = json.dumps({"queue": "default", "jobSetId": "night", **body})
        kcat("-P", "-t", topics.name("submit"), "-k", "default/night", *header, input=text)

    def read(topic, form):
        return kcat("-C", "-t", topics.name(topic), "-e", "-f", form + "\\n").splitlines()

    send({"jobs": [*named("quick"), *named("endless", words=["sleep", "600"])]})
    send({"clientId": "endless", "newPriority": 7}, "-H", "type=reprioritize")
    send({"clientId": "endless", "reason": "superseded"}, "-H", "type=cancel")
    send({}, "-H", "type=close-job-set")
    eventually(lambda: any("state=finished" in each for each in read("job-sets", "%h")), "the set to finish", 90)

    receipts = [json.loads(each) for each in read("receipts", "%s")]
    (_, endless) = receipts[0]["jobIds"]
    assert [(each.get("error"), each.get("jobIds")) for each in receipts[1:]] == [(None, [endless])] * 2 + [
        (None, None)
    ]
    events = [dict(pair.split("=", 1) for pair in each.split(",")) for each in read("events", "%h")]
    kinds = {name: [each["kind"] for each in events if each["client-id"] == name] for name in ["quick", "endless"]}
    assert (kinds["quick"][-1], kinds["endless"][-1]) == ("succeeded", "cancelled")
    assert kinds["endless"].count("reprioritized") == 1


def test_commands_follow_their_partitions_submissions_without_a_wait(idle):
    server, topics = idle
    server.stop()
    topics.send(
        command("cancel", clientId="a"),
        request(*named("a", "b")),
        command("reprioritize", clientIds=["a", "b"], newPriority=3),
        command("cancel", clientId="a", reason="superseded"),
        command("cancel", clientIds=["b", "a"], jobSetId="set"),
        request(*named("c")),
        command("cancel", jobSetId="set"),
        request(*named("d")),
        command("close-job-set", jobSetId="set"),
        request(*named("e")),
    )
    server.start()
    early, first, raised, one, both, second, whole, third, closed, late = topics.receipts(10)
    a, b = first["jobIds"]
    assert '"a"' in early["error"] and "closed" in late["error"]
    assert (raised["jobIds"], one["jobIds"], both["jobIds"], both["unchanged"]) == ([a, b], [a], [b, a], [1])
    assert "error" not in whole and "error" not in closed
    assert states(server) == {**dict.fromkeys([a, b, *second["jobIds"]], "cancelled"), third["jobIds"][0]: "queued"}
    assert dict(server.events(a))["cancelled"]["reason"] == "superseded"
    assert dict(server.events(b))["reprioritized"]["newPriority"] == 3


def test_a_command_that_cannot_be_carried_out_whole_is_refused_by_its_cause(idle):
    server, topics = idle
    server.run("queue", "create", "other")
    (job,) = submit(server, *named("mine"))
    (foreign,) = submit(server, *named("foreign"), queue="other")
    refused = [
        (command("cancell", jobId=job), "cancell"),
        (command("cancel", jobId=job, newPriority=1), "newPriority"),
        (command("cancel", jobIds=[job, "nonsense"]), "nonsense"),
        (command("cancel", jobIds=[job, foreign]), foreign),
        (command("cancel", clientIds=["mine", "foreign"]), "foreign"),
        (command("cancel", jobId=job, jobSetId="elsewhere"), job),
        (command("cancel"), "job set"),
        (command("cancel", jobSetId="set", jobId=""), "jobId is empty"),
        (command("cancel", jobSetId="set", client_ids=[]), "client_ids is empty"),
        (command("reprioritize", jobSetId="set", jobIds=None, newPriority=1), "jobIds is empty"),
        (command("cancel", queue="absent", jobSetId="set"), "absent"),
        (command("reprioritize", jobId=job, newPriority="NaN"), "NaN"),
        (command("preempt", jobSetId="set"), "job"),
        (command("close-job-set"), "job set"),
        (Message(request(), {"type": "cancel"}), "jobs"),
        (command("cancel", jobId=job).value, "cancel"),
        (command("reprioritize", jobIds=[job], newPriority=2).value, "reprioritize"),
    ]
    topics.send(*(message for message, _ in refused))
    for receipt, (_, cause) in zip(topics.receipts(len(refused)), refused, strict=True):
        assert cause in receipt["error"].replace("jobSetId", "job set") and "jobIds" not in receipt
    assert set(states(server).values()) == {"queued"} and len(server.history()) == 2


def test_armadas_requests_in_protobuf_are_commands_only_with_the_header(idle):
    server, topics = idle
    (job,) = submit(server, command_job("true"))
    cancel = wire.message("api.JobCancelRequest")(job_id=job, job_set_id="set", queue="default").SerializeToString()
    fields = {"job_ids": [job], "job_set_id": "set", "queue": "default", "new_priority": 4}
    reprioritize = wire.message("api.JobReprioritizeRequest")(**fields).SerializeToString()
    without_queue = wire.message("api.JobCancelRequest")(job_id=job, job_set_id="set").SerializeToString()
    topics.send(cancel, without_queue, reprioritize, key=b"mine")
    for receipt, kind in zip(topics.read("receipts", 3), [b"cancel", b"cancel", b"reprioritize"], strict=True):
        assert kind in receipt.value() and b"header" in receipt.value()
    assert len(server.history()) == 2

    topics.send(Message(reprioritize, {"type": "reprioritize"}), Message(cancel, {"type": "cancel"}))
    server.wait_for(job, "cancelled")
    assert dict(server.events(job))["reprioritized"]["newPriority"] == 4


def test_preempt_ends_a_running_job_and_tells_which_it_left(cell):
    server, topics = cell
    preemptible = command_job("sleep", "600", priorityClassName="armada-preemptible")
    running, ended = submit(server, preemptible, command_job("true"))
    server.wait_for(running, "running")
    server.wait_for(ended, "succeeded")
    topics.send(command("preempt", jobIds=[running, ended], reason="maintenance"))
    assert topics.receipts(1)[0]["unchanged"] == [1]
    assert "maintenance" in server.wait_for(running, "preempted")["reason"]

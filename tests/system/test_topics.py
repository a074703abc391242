"""Submissions on a topic, and their receipts."""

import json
import os

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

import wire
from harness import Server, command_job, configured, log_location, muster
from rig import eventually, job
from topics import Message, Topics, request

Request = wire.message("api.JobSubmitRequest")


def test_each_message_gets_one_receipt_and_none_blocks_the_next(cell):
    server, topics = cell
    once = {**command_job("true"), "clientId": "once"}
    large = [command_job("true", f"{index:060000}") for index in range(150)]
    refused = [
        (request({"podSpek": {}}), 'unknown field "podSpek"'),
        (request({**command_job("true"), "annotations": {"muster/dependOn": "x"}}), '"muster/dependOn" is unknown'),
        (request(queue="absent"), 'could not find queue "absent"'),
        (request(command_job("true"), {}), "job 1: it has no podSpec"),
        (request()[:-1], "the JSON cannot be read"),
        (b"queue: default", "neither"),
        (None, "empty"),
        (request(*large), "the limit is 8388608"),
    ]
    topics.send(request(once), *(payload for payload, _ in refused), request(*large[:30], once), key=b"mine")
    receipts = first, *refusals, last = topics.receipts(len(refused) + 2)
    assert [(each["topic"], each["partition"], each["offset"]) for each in receipts] == [
        (topics.name("submit"), 0, offset) for offset in range(len(receipts))
    ]
    for receipt, (_, cause) in zip(refusals, refused, strict=True):
        assert cause in receipt["error"] and "jobIds" not in receipt
    assert (last["duplicates"], last["jobIds"][30:]) == ([30], first["jobIds"])
    assert [each["jobId"] for each in server.json("jobs")] == first["jobIds"] + last["jobIds"][:30]
    assert {each.key() for each in topics.read("receipts", len(receipts))} == {b"mine"}


def test_protobuf_is_answered_in_protobuf_and_only_committed_messages_count(cell):
    server, topics = cell
    producer = topics.producer(**{"transactional.id": topics.name("test")})
    producer.init_transactions(60)
    for job_set, end in [("aborted", producer.abort_transaction), ("set", producer.commit_transaction)]:
        producer.begin_transaction()
        payload = Request(queue="default", job_set_id=job_set, job_request_items=[job(cpu="100m")]).SerializeToString()
        producer.produce(topics.name("submit"), payload, partition=3)
        producer.flush()
        end()
    (receipt,) = topics.read("receipts", 1)
    (listed,) = server.json("jobs")
    assert receipt.headers() == [("content-type", b"application/x-protobuf")]
    assert listed["jobSet"] == "set" and b"\x22\x1a" + listed["jobId"].encode() in receipt.value()


def test_messages_count_once_across_kills_new_partitions_and_a_new_topic(tmp_path):
    with Server(tmp_path, "kafka") as server:
        topics = Topics(server)
        for partition in range(4):
            topics.send(*[request()] * 50, partition=partition)
            server.kill()
            server.start()
        topics.admin.create_partitions([NewPartitions(topics.name("submit"), 9)])[topics.name("submit")].result()
        eventually(lambda: topics.partitions("submit") == 9, "the broker to learn of the partitions")
        topics.send(request(), partition=8)
        topics.receipts(201)

        server.stop()
        topics.delete("submit")
        with Server(tmp_path / "maker", server.storage[3], "--roles", "intake"):
            pass
        topics.send(*[request()] * 60)
        server.start()
        ids = [each["jobIds"][0] for each in topics.receipts(261)]
        assert sorted(ids) == sorted(each["jobId"] for each in server.json("jobs"))


def test_a_further_topic_has_its_own_principal(tmp_path):
    log = log_location("kafka")
    prefix = log.rsplit("/", 1)[1]
    robot = {"topic": f"{prefix}.robot", "principal": "robot", "groups": ["machines"]}
    with configured(tmp_path, {"kafka": {"submitTopics": [robot]}}, log) as server:
        topics = Topics(server)
        eventually(lambda: topics.exists("robot"), "the topic")
        topics.send(request(job_set="robot"), topic="robot")
        topics.send(request())
        topics.receipts(2)
        jobs = [server.history(job_set=name)[0]["message"]["submitted"]["job"] for name in ["robot", "set"]]
        owners = [(each["owner"], each["queueOwnershipUserGroups"]) for each in jobs]
        assert owners == [("robot", ["machines", "everyone"]), ("anonymous", ["everyone"])]
    own = json.dumps({"kafka": {"submitTopics": [{**robot, "topic": f"{prefix}.receipts"}]}})
    refusal = muster("serve", "--listen", "127.0.0.1:0", *server.storage, "--config", "-", input=own, status=1)
    assert "Muster writes itself" in refusal.stderr


def test_small_messages_share_records_and_keep_their_own_receipts_and_traces(tmp_path):
    with Server(tmp_path, "kafka") as server:
        topics = Topics(server)
        server.stop()
        jobs = [{**command_job("true", str(index % 3)), "clientId": f"job-{index % 150}"} for index in range(200)]
        messages = [request(each) for each in jobs]
        messages[7] = request({"podSpek": {}})
        messages[8] = Message(messages[8], {"traceparent": "00-" + "1" * 32 + "-" + "2" * 16 + "-01"})
        topics.send(*messages)
        server.start()

        receipts = sorted(topics.receipts(200), key=lambda it: it["offset"])
        assert len({each["position"] for each in receipts[:150]}) < 20
        assert [each["offset"] for each in receipts if "error" in each] == [7]
        assert [each["offset"] for each in receipts if "duplicates" in each] == [*range(150, 157), *range(158, 200)]
        events = server.history()
        stored = {it["jobId"]: it["message"]["submitted"]["job"] for it in events if it["kind"] == "submitted"}
        for receipt, sent in zip(receipts, jobs, strict=True):
            for found in map(stored.get, receipt.get("jobIds", [])):
                assert found["clientId"] == sent["clientId"]
                assert found["podSpec"]["containers"][0]["command"] == sent["podSpec"]["containers"][0]["command"]
        traced = [each for each in topics.read("receipts", 200) if "traceparent" in dict(each.headers())]
        assert [json.loads(each.value())["offset"] for each in traced] == [8]


@pytest.mark.parametrize("cap", [1 << 20, 8 << 20])
def test_records_and_receipts_fit_topics_with_smaller_messages(tmp_path, cap):
    log = log_location("kafka")
    brokers, prefix = log.removeprefix("kafka://").split("/")
    durable = {"retention.ms": "-1", "message.timestamp.type": "LogAppendTime", "flush.messages": "1"}
    compact = {"cleanup.policy": "compact"}
    settings = {"journal": durable, "receipts": {}, "events": {}, "cursor": compact, "leaders": {}}
    admin = AdminClient({"bootstrap.servers": brokers})
    capped = {"max.message.bytes": str(cap)}
    for made in admin.create_topics(
        [NewTopic(f"{prefix}.{name}", 1, 1, config=its | capped) for name, its in settings.items()]
    ).values():
        made.result()
    with Server(tmp_path, log, command="up") as server:
        topics = Topics(server)
        large = [command_job("true", os.urandom(30000).hex()) for _ in range(cap // 60000 + 1)]
        topics.send(request(*large, job_set="large"), request())
        refusal, receipt = topics.receipts(2)
        assert f"the limit is {cap - (64 << 10)}" in refusal["error"]
        server.wait_for(receipt["jobIds"][0], "succeeded")

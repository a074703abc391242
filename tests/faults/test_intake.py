"""The intake takes each message once, whatever happens to its topic, and nobody's messages hold up another's."""

import json
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from harness import Server, command_job, count, log_location, muster
from machine import Alerts
from rig import eventually
from topics import PATIENCE, Topics, request

MB = 1_000_000


@pytest.fixture
def cell(tmp_path):
    with Server(tmp_path / "data", "kafka") as server:
        yield server, Topics(server)


def produce(topics, messages, topic="submit", **settings):
    """Each message is the arguments of `produce`."""
    producer = topics.producer(**settings)
    for message in messages:
        producer.produce(topics.name(topic), **{"partition": 0, **message})
    assert producer.flush(PATIENCE) == 0


def receipts_by_key(topics, total):
    return {each.key(): json.loads(each.value()) for each in topics.read("receipts", total)}


def roomy(compression):
    return {"compression.type": compression, "message.max.bytes": 1000 * MB, "batch.size": 999 * MB, "linger.ms": 500}


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_a_message_that_inflates_past_the_limit_gets_its_receipt_and_holds_up_nothing(cell, compression):
    server, topics = cell
    alerts = Alerts(server)
    values = {"before": request(), "huge": b"{" + b" " * 120 * MB, "beside": request()}
    produce(topics, ({"key": key, "value": value} for key, value in values.items()), **roomy(compression))
    alerts.wait_for("MusterTurningAway", cause="message_size")
    server.kill()
    server.start()
    topics.send(request(), key=b"later")
    receipts = receipts_by_key(topics, 4)
    assert "the limit is 33554432" in receipts.pop(b"huge")["error"] and count(server) == 3
    assert all(len(receipt["jobIds"]) == 1 for receipt in receipts.values())


def test_a_message_that_cannot_be_inflated_at_all_gets_a_receipt_by_its_offset(cell):
    server, topics = cell
    produce(topics, [{"key": "huge", "value": bytes(900 * MB)}], **roomy("zstd"))
    (refusal,) = topics.receipts(1)
    assert refusal["offset"] == 0 and ("too large" in refusal["error"] or "the limit" in refusal["error"])
    server.stop()
    server.start()
    topics.send(request())
    assert topics.receipts(2)[1]["jobIds"]


def refill(topics, messages):
    topics.delete("submit")
    topics.admin.create_topics([NewTopic(topics.name("submit"), 8)])[topics.name("submit")].result()
    eventually(lambda: topics.exists("submit"), "the topic")
    produce(topics, messages)


@pytest.mark.parametrize("how", ["shortened", "grown again", "with other times", "shifted", "while running"])
def test_a_topic_that_loses_messages_makes_no_job_twice(cell, how):
    server, topics = cell
    start = int(time.time() * 1000)
    # Some are exactly alike, and are submissions of their own all the same.
    topics.send(*(request(job_set=f"set-{index // 2}") for index in range(50)))
    topics.receipts(50)
    old = [{"value": it.value(), "timestamp": it.timestamp()[1]} for it in topics.read("submit", 50)]
    new = [{"value": request(job_set="new")}] * (20 if how == "grown again" else 1)
    left = {
        "shifted": old[10:45],
        "with other times": [{**it, "timestamp": start - 1000 + index} for index, it in enumerate(old[:-1])],
    }
    if how != "while running":
        server.stop()
    refill(topics, left.get(how, old[:-5]) + new)
    if how != "while running":
        server.start()
    topics.receipts(50 + len(new))
    server.kill()
    server.start()
    topics.send(request(job_set="new"))
    topics.receipts(51 + len(new))
    assert (count(server), count(server, queue="default", jobSet="new")) == (51 + len(new), 1 + len(new))


def test_a_shortened_topic_is_refused_loudly_where_only_the_earlier_journal_could_tell(tmp_path, cell):
    server, topics = cell
    topics.send(*(request(job_set=f"set-{index}") for index in range(3)))
    topics.receipts(3)
    old = [{"value": it.value(), "timestamp": it.timestamp()[1]} for it in topics.read("submit", 3)]
    position = server.status()["position"]
    server.stop()
    muster("log", "copy", *server.storage, "--from", position, "--to", "embedded", "--to-data", tmp_path / "cut")
    topics.delete("journal")
    muster("log", "copy", "--data", tmp_path / "cut", "--to", server.storage[3])
    refill(topics, [*old[:2], {"value": request(job_set="new")}])
    server.start()
    assert ["journal began" in it.get("error", "") for it in topics.receipts(6)[3:]] == [True, True, False]
    assert count(server) == 4


def test_messages_that_were_deleted_unread_get_a_receipt(cell):
    server, topics = cell
    topics.send(request())
    topics.receipts(1)
    server.stop()
    topics.send(*[request()] * 10)
    (deleted,) = topics.admin.delete_records([TopicPartition(topics.name("submit"), 0, 10)]).values()
    deleted.result()
    server.start()
    assert "offsets 1 to 9 were deleted" in topics.receipts(3)[1]["error"] and count(server) == 2


@pytest.mark.parametrize("topic", ["submit", "other"])
def test_a_backlog_does_not_hold_up_a_message_on_another_partition_or_topic(tmp_path, topic):
    log = log_location("kafka")
    settings = {"kafka": {"submitTopics": [{"topic": f"{log.rsplit('/', 1)[1]}.other", "principal": "other"}]}}
    (tmp_path / "config").write_text(json.dumps(settings))
    with Server(tmp_path / "data", log, "--config", tmp_path / "config", "--roles", "api,intake") as server:
        server.is_audited = False
        topics = Topics(server)
        eventually(lambda: topics.exists("other"), "the further topic")
        server.stop()
        # The backlog looks as old as it would be after an outage.
        refill(topics, [{"value": request(job_set="backlog"), "timestamp": int(time.time() - 60) * 1000}] * 60_000)
        server.start()
        alerts = Alerts(server)
        eventually(lambda: count(server), "the intake to begin")
        topics.send(request(job_set="lone"), topic=topic, partition=1)
        sent = count(server)
        eventually(lambda: count(server, queue="default", jobSet="lone"), "the lone job")
        assert count(server) - sent < 10_000
        alerts.wait_for("MusterRoleBehind", role="intake")


def test_a_client_id_that_comes_with_other_work_refuses_its_whole_message(cell):
    server, topics = cell
    january, february = ({"clientId": "report", **command_job("report", month)} for month in ["january", "february"])
    topics.send(request(january), request(january), request(command_job("true"), february))
    first, repeat, other = topics.receipts(3)
    assert repeat["jobIds"] == first["jobIds"] and "jobIds" not in other and count(server) == 1
    assert f'job 1: clientId "report" belongs to job {first["jobIds"][0]}' in other["error"]

"""Prints a job set's events until its jobs have ended: consume.py HOST:PORT PREFIX QUEUE JOBSET

Needs confluent-kafka, and armada-client for the protobuf classes.
"""

import sys
import uuid

from armada_client.armada.event_pb2 import EventStreamMessage
from confluent_kafka import Consumer

brokers, prefix, queue, job_set = sys.argv[1:]
# Only under read_committed does each event come exactly once.
settings = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest", "isolation.level": "read_committed"}
consumer = Consumer({"bootstrap.servers": brokers, **settings})
consumer.subscribe([f"{prefix}.events"])

has_ended: dict[str, bool] = {}
while not has_ended or not all(has_ended.values()):
    message = consumer.poll(1)
    if message and message.error():
        print(message.error(), file=sys.stderr)
    elif message and message.key() == f"{queue}/{job_set}".encode():
        event = EventStreamMessage.FromString(message.value() or b"")
        kind = event.message.WhichOneof("events") or ""
        body = getattr(event.message, kind)
        print(event.id, body.job_id, kind, flush=True)
        has_ended[body.job_id] = kind in ("succeeded", "cancelled") or (kind == "failed" and not body.retryable)
consumer.close()

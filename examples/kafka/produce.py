"""Submits a command and prints its receipt: produce.py HOST:PORT PREFIX QUEUE JOBSET COMMAND...

Needs confluent-kafka. A JSON message gets a JSON receipt, so nothing else is needed.
"""

import json
import sys
import uuid

from confluent_kafka import Consumer, Producer

brokers, prefix, queue, job_set, *command = sys.argv[1:]
resources = {"requests": {"cpu": "100m", "memory": "16Mi", "ephemeral-storage": "1Mi"}}
container = {"name": "main", "image": "alpine:3.20", "command": command, "resources": resources}
# With a client id, sending the message again cannot make a second job.
key = uuid.uuid4().hex
request = {"queue": queue, "jobSetId": job_set, "jobs": [{"clientId": key, "podSpec": {"containers": [container]}}]}

producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
failures: list[object] = []
producer.produce(f"{prefix}.submit", json.dumps(request), key, on_delivery=lambda error, _: failures.append(error))
if producer.flush(60) or any(failures):
    sys.exit(f"Kafka did not take the message: {failures}")

settings = {"group.id": key, "auto.offset.reset": "earliest", "isolation.level": "read_committed"}
consumer = Consumer({"bootstrap.servers": brokers, **settings})
consumer.subscribe([f"{prefix}.receipts"])
while message := consumer.poll(60):
    if not message.error() and message.key() == key.encode():
        receipt = json.loads(message.value() or b"")
        consumer.close()
        print(json.dumps(receipt))
        sys.exit(receipt.get("error"))
sys.exit("no receipt came; is a server running?")

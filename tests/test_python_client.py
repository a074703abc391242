"""Armada's own Python client, unchanged, against real processes."""

import grpc
from armada_client.client import ArmadaClient
from armada_client.event import Event
from armada_client.k8s.io.api.core.v1 import generated_pb2 as core

from harness import Server
from rig import container

RAN = ["submitted", "queued", "leased", "pending", "running"]


def test_create_submit_watch_reprioritise_and_cancel(tmp_path, log):
    with Server(tmp_path, log, "--resource", "cpu=1", command="up") as server:
        client = ArmadaClient(grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]))
        client.create_queue(client.create_queue_request(name="lab", priority_factor=2))
        assert client.get_queue("lab").priority_factor == 2

        def item(priority, *command):
            pod = core.PodSpec(containers=[container(command=command)])
            return client.create_job_request_item(priority=priority, namespace="default", pod_spec=pod)

        reply = client.submit_jobs("lab", "set", [item(0, "sleep", "600"), item(5, "true"), item(6, "true")])
        blocker, first, second = (each.job_id for each in reply.job_response_items)
        stream, seen = client.get_job_events_stream("lab", "set"), []

        def read_until(job_id, kind):
            while (job_id, kind) not in seen:
                event = Event(next(stream))
                seen.append((event.message.job_id, event.type.name))

        read_until(blocker, "running")
        client.reprioritize_jobs(new_priority=1, job_ids=[second], job_set_id="set", queue="lab")
        client.cancel_jobs(queue="lab", job_set_id="set", job_id=blocker)
        read_until(first, "succeeded")
        client.unwatch_events(stream)

        assert [kind for job_id, kind in seen if job_id == blocker] == [*RAN, "cancelling", "cancelled"]
        assert (second, "reprioritized") in seen
        assert [job_id for job_id, kind in seen if kind == "leased"] == [blocker, second, first]

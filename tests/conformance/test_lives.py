"""What a watcher and the Jobs service see as a job lives and ends."""

import time

import grpc
import pytest
from armada_client.client import ArmadaClient
from armada_client.event import Event
from armada_client.k8s.io.api.core.v1 import generated_pb2 as core

import wire
from rig import PREEMPTIBLE, QUIET, JobSet, eventually, job, unwrap

QUEUED = ["submitted", "queued"]
RAN = [*QUEUED, "leased", "pending", "running"]


def state_becomes(call, job_id, state):
    def probe():
        return call("api.Jobs/GetJobStatus", job_ids=[job_id]).job_states[job_id] == wire.number("api.JobState", state)

    return eventually(probe, f"state {state}")


def started(jobs, executor, **fields):
    (job_id,) = jobs.submit(job(**fields))
    lease = executor.start(job_id)
    jobs.wait(job_id, "running")
    return job_id, lease


def test_success(call, jobs, executor):
    job_id, lease = started(jobs, executor)
    executor.report(lease, "succeeded")
    jobs.wait(job_id, "succeeded")
    assert jobs.kinds(job_id) == [*RAN, "succeeded"]
    events = dict(jobs.events(job_id))
    assert (events["leased"].cluster_id, events["leased"].pool) == (executor.name, "default")
    assert (events["running"].node_name, events["running"].pod_name) == ("n1", f"armada-{job_id}-0")
    times = [body.created.ToNanoseconds() for body in events.values()]
    assert times == sorted(times) and abs(times[0] / 1e9 - time.time()) < 120

    state_becomes(call, job_id, "SUCCEEDED")
    details = call("api.Jobs/GetJobDetails", job_ids=[job_id], expand_job_run=True, expand_job_spec=True).job_details[
        job_id
    ]
    assert (details.queue, details.jobset, details.latest_run_id) == (jobs.queue, jobs.name, lease.job_run_id)
    assert details.job_spec.pod_spec.containers[0].image == "alpine:3.20"
    assert [(run.cluster, run.node) for run in details.job_runs] == [(executor.name, "n1")]
    assert call("api.Jobs/GetJobErrors", job_ids=[job_id]).job_errors[job_id] == ""


def test_failure(call, jobs, executor):
    job_id, lease = started(jobs, executor)
    killed = {"objectMeta": {"name": "main"}, "exit_code": 137, "kubernetes_reason": "OOM"}
    executor.report(lease, "failed", message="out of memory", kubernetes_reason="OOM", containerErrors=[killed])
    failure = jobs.wait(job_id, "failed")
    assert jobs.kinds(job_id) == [*RAN, "failed"]
    assert "out of memory" in failure.reason and failure.cause == wire.number("api.Cause", "OOM")
    assert [(each.name, each.exitCode) for each in failure.container_statuses] == [("main", 137)]
    state_becomes(call, job_id, "FAILED")
    assert eventually(
        lambda: "out of memory" in call("api.Jobs/GetJobErrors", job_ids=[job_id]).job_errors[job_id], "the error"
    )


def test_cancelling_a_running_job_stops_its_run(call, jobs, executor):
    job_id, lease = started(jobs, executor)
    assert call("api.Submit/CancelJobs", job_id=job_id, **jobs.key).cancelled_ids == [job_id]
    jobs.wait(job_id, "cancelled")
    assert jobs.kinds(job_id) == [*RAN, "cancelling", "cancelled"]
    eventually(lambda: lease.job_run_id in executor.cancelled, "the executor to be told")
    state_becomes(call, job_id, "CANCELLED")


def test_cancelling_a_sets_queued_jobs_spares_the_running(call, jobs, executor):
    started(jobs, executor, cpu=8)
    waiting = jobs.submit(job(), job())
    jobs.wait(waiting[1], "queued")
    call("api.Submit/CancelJobSet", filter={"states": ["QUEUED"]}, **jobs.key)
    assert jobs.settle("cancelled", 2) == set(waiting)
    assert jobs.kinds(waiting[0]) == [*QUEUED, "cancelling", "cancelled"]


def test_cancelling_with_no_id_cancels_the_set(call, jobs, executor):
    ids = jobs.submit(*[job(cpu=8)] * 3)
    call("api.Submit/CancelJobs", **jobs.key)
    assert jobs.settle("cancelled", 3) == set(ids)


def test_preemption_on_request(call, jobs, executor):
    job_id, lease = started(jobs, executor, kind=PREEMPTIBLE)
    call("api.Submit/PreemptJobs", job_ids=[job_id], reason="maintenance", **jobs.key)
    jobs.wait(job_id, "failed")
    assert jobs.kinds(job_id) == [*RAN, "preempting", "preempted", "failed"]
    assert jobs.wait(job_id, "preempted").run_id == lease.job_run_id
    eventually(lambda: lease.job_run_id in executor.cancelled, "the executor to be told")
    state_becomes(call, job_id, "PREEMPTED")


def test_reprioritising_changes_who_is_next(call, jobs, executor):
    _, blocker = started(jobs, executor, cpu=8)
    _, second = jobs.submit(job(cpu=8, priority=5), job(cpu=8, priority=6))
    reply = call("api.Submit/ReprioritizeJobs", job_ids=[second], new_priority=1, **jobs.key)
    assert dict(reply.reprioritization_results) == {second: ""}
    assert jobs.wait(second, "reprioritized").new_priority == 1
    executor.report(blocker, "succeeded")
    assert second in jobs.settle("leased", 2)


def test_a_watcher_resumes_after_any_id(jobs, executor):
    started(jobs, executor)
    everything = list(jobs.stream())
    for position, item in enumerate(everything):
        assert list(jobs.stream(from_message_id=item.id)) == everything[position + 1 :]


def test_a_watch_opened_before_the_first_job_sees_it(jobs):
    stream = jobs.stream(watch=True)
    time.sleep(QUIET / 4)
    (job_id,) = jobs.submit(job())
    kind, body = unwrap(next(stream))
    stream.cancel()
    assert (kind, body.job_id) == ("submitted", job_id)


def test_what_is_unknown_says_so(call, jobs):
    assert list(jobs.stream()) == []
    for stream in (jobs.stream(errorIfMissing=True), JobSet(call, "no-such-queue").stream()):
        with pytest.raises(grpc.RpcError) as caught:
            next(stream)
        assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    absent = "01arz3ndektsv4rrffq69g5fav"
    assert dict(call("api.Jobs/GetJobStatus", job_ids=[absent]).job_states) == {
        absent: wire.number("api.JobState", "UNKNOWN")
    }
    assert not call("api.Jobs/GetJobDetails", job_ids=[absent]).job_details


def test_a_job_is_found_by_its_external_uri_annotation(call, jobs, executor):
    (job_id,) = jobs.submit(job(annotations={"armadaproject.io/externalJobUri": "airflow://dag/task"}))
    query = {"queue": jobs.queue, "jobset": jobs.name, "external_job_uri": "airflow://dag/task"}
    assert list(
        eventually(lambda: call("api.Jobs/GetJobStatusUsingExternalJobUri", **query).job_states, "the job")
    ) == [job_id]


def test_the_stock_python_client_follows_a_job(address, jobs, executor):
    client = ArmadaClient(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
    item = client.create_job_request_item(namespace="default", pod_spec=core.PodSpec(**job()["pod_spec"]))
    job_id = client.submit_jobs(jobs.queue, jobs.name, [item]).job_response_items[0].job_id
    executor.report(executor.lease(job_id), "assigned", "running", "succeeded")
    jobs.wait(job_id, "succeeded")
    stream = client.get_job_events_stream(jobs.queue, jobs.name)
    assert [Event(next(stream)).type.name for _ in range(6)] == [*RAN, "succeeded"]
    client.unwatch_events(stream)

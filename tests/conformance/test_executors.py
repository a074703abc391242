import time

import pytest

from rig import PREEMPTIBLE, QUIET, container, eventually, job, node, node_of


def test_a_lease_carries_the_pod_and_its_owner(jobs, executor):
    main = container(env=[{"name": "A", "value": "b"}], volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}])
    volumes = [{"name": "scratch", "volumeSource": {"emptyDir": {"medium": "Memory"}}}]
    (job_id,) = jobs.submit(job(namespace="lab", labels={"k": "v"}, pod={"containers": [main], "volumes": volumes}))
    lease = executor.lease(job_id)
    pod = lease.job.mainObject.pod_spec.pod_spec
    assert (lease.queue, lease.jobset, node_of(lease)) == (jobs.queue, jobs.name, "n1")
    assert (lease.job.objectMeta.namespace, lease.job.objectMeta.labels["k"]) == ("lab", "v")
    assert (pod.containers[0].env[0].value, pod.volumes[0].volumeSource.emptyDir.medium) == ("b", "Memory")


def test_services_and_ingresses_come_with_the_lease(jobs, executor):
    web = {"containers": [container(ports=[{"containerPort": 8080}])]}
    (job_id,) = jobs.submit(job(pod=web, ingress=[{"ports": [8080]}]))
    objects = {each.WhichOneof("object"): each for each in executor.lease(job_id).job.objects}
    assert objects["service"].objectMeta.name == f"armada-{job_id}-0-service-0"
    assert objects["ingress"].ingress.rules[0].host == f"main-8080-armada-{job_id}-0.default."


def test_a_lease_is_sent_again_until_it_is_reported(jobs, executor):
    lease = executor.lease(jobs.submit(job())[0])
    executor.stop()
    executor.held.clear()
    try:
        assert not any(each.HasField("lease") for each in executor.exchange(max_jobs=0))
        assert [each.lease.job_run_id for each in executor.exchange() if each.HasField("lease")] == [lease.job_run_id]
        assert not any(each.HasField("lease") for each in executor.exchange())
    finally:
        executor.held.clear()


def test_a_finished_run_is_cancelled_so_that_the_executor_forgets_it(jobs, executor):
    lease = executor.start(jobs.submit(job())[0])
    executor.report(lease, "succeeded")
    assert eventually(lambda: lease.job_run_id in executor.cancelled, "the cancel")


def test_a_returned_job_is_tried_on_another_node(world, jobs):
    executor = world.executor(node("n1", 1), node("n2", 1))
    (job_id,) = jobs.submit(job())
    first = executor.lease(job_id)
    executor.report(first, "returned", message="bad disk", run_attempted=True)
    second = executor.lease(job_id, 1)
    assert node_of(second) != node_of(first) and second.job_run_id != first.job_run_id
    executor.report(second, "returned", message="bad disk", run_attempted=True)
    jobs.wait(job_id, "failed")
    assert jobs.kinds(job_id) == ["submitted", "queued", *["leased", "lease_returned"] * 2, "failed"]


def test_fail_fast_is_never_retried(world, jobs):
    executor = world.executor(node("n1", 1), node("n2", 1))
    (job_id,) = jobs.submit(job(annotations={"armadaproject.io/failFast": "true"}))
    executor.report(executor.lease(job_id), "returned", run_attempted=True)
    jobs.wait(job_id, "failed")
    assert len(executor.leases) == 1


def test_a_late_success_does_not_revive_a_cancelled_job(call, jobs, executor):
    (job_id,) = jobs.submit(job())
    lease = executor.start(job_id)
    call("api.Submit/CancelJobs", job_id=job_id, **jobs.key)
    jobs.wait(job_id, "cancelled")
    executor.report(lease, "succeeded")
    time.sleep(QUIET)
    assert "succeeded" not in jobs.kinds(job_id)


@pytest.mark.beyond
def test_repeated_and_late_reports_reach_no_watcher(jobs, executor):
    (job_id,) = jobs.submit(job())
    lease = executor.start(job_id)
    executor.report(lease, "running", "succeeded", "succeeded", "running", "assigned")
    jobs.settle("succeeded", 1)
    assert jobs.kinds(job_id) == ["submitted", "queued", "leased", "pending", "running", "succeeded"]


def test_a_cordoned_executor_takes_nothing_until_it_is_released(world, call, jobs, executor):
    call("api.Executor/UpsertExecutorSettings", name=executor.name, cordoned=True, cordonReason="upgrade")
    world.catch_up()
    (job_id,) = jobs.submit(job())
    jobs.settle("leased", 0)
    call("api.Executor/DeleteExecutorSettings", name=executor.name)
    assert executor.lease(job_id)


def test_one_nodes_jobs_are_preempted(world, call, jobs):
    executor = world.executor(node("n1", 2), node("n2", 2))
    leases = [executor.start(each) for each in jobs.submit(*[job(kind=PREEMPTIBLE)] * 4)]
    jobs.settle("running", 4)
    call(
        "api.Node/PreemptOnNode", name="n1", executor=executor.name, queues=[jobs.queue], priorityClasses=[PREEMPTIBLE]
    )
    assert jobs.settle("preempted", 2) == {each.job.job_id for each in leases if node_of(each) == "n1"}


def test_a_lease_waits_until_the_executor_no_longer_lists_the_run_whose_room_it_gets(world, call, jobs):
    executor = world.executor(node("n", 1))
    (old,) = jobs.submit(job())
    executor.start(old)
    executor.stop()
    (new,) = jobs.submit(job())
    call("api.Submit/CancelJobs", job_id=old, **jobs.key)
    jobs.wait(new, "leased")
    assert [each.WhichOneof("event") for each in executor.exchange()] == ["cancel_runs", "end"]
    assert [each.WhichOneof("event") for each in executor.exchange()] == ["lease", "end"]
    call("api.Submit/CancelJobs", job_id=new, **jobs.key)
    executor.exchange()

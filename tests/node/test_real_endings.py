"""The ways in which a pod ends, or does not start, on a real kubelet."""

import json

import pytest

from harness import submit
from manifests import apply, conditions, manifest, members
from real_node import IDLE, event, job_of, kubectl, printed, shell, soon

pytestmark = pytest.mark.usefixtures("executor")


def sidecar(script, **fields):
    return shell(script, "side", restartPolicy="Always", **fields)


def running_member(server, job_set):
    running = soon(lambda: [each for each in members(server, job_set) if each.get("state") == "RUNNING"], "a member")
    return running[0]["jobId"]


def test_a_job_fails_with_one_of_its_containers_and_keeps_its_output(server):
    (job,) = submit(server, job_of(shell(IDLE, "idle"), shell("echo last words; exit 1")))
    assert event(server, job, "failed")["reason"].startswith("Container main exited with code 1")
    soon(lambda: job not in kubectl("get", "pods"), "the pod to go")
    assert server.run("logs", job).stdout == "last words\n"


def test_a_deployments_member_is_restarted_when_one_of_its_containers_ends(server):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [shell(IDLE, "idle"), shell("true")]}}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    apply(server, manifest("apps/v1", "Deployment", "web", spec))
    soon(lambda: len(members(server, "deployments/default/web")) > 1, "another member")


def test_a_sidecar_that_never_comes_up_gives_the_lease_back(server, executor):
    executor.restart("--pending-timeout", "25s")
    probe = {"tcpSocket": {"port": 1}, "periodSeconds": 2, "failureThreshold": 2}
    (job,) = submit(server, job_of(shell("true"), initContainers=[sidecar(IDLE, startupProbe=probe)]))
    soon(lambda: "sidecar side" in server.run("explain", job).stdout, "the reason")
    assert "sidecar side" in event(server, job, "lease-returned")["reason"]


def test_a_drain_matches_disruption_target(server):
    policy = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    template = {"spec": {"restartPolicy": "Never", "containers": [shell(IDLE)]}}
    spec = {"backoffLimit": 0, "podFailurePolicy": policy, "template": template}
    apply(server, manifest("batch/v1", "Job", "drained", spec))
    pod = f"armada-{running_member(server, 'jobs/default/drained')}-0"
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    kubectl("create", "--raw", f"/api/v1/namespaces/default/pods/{pod}/eviction", "-f", "-", text=eviction)
    soon(lambda: len(members(server, "jobs/default/drained")) == 2, "another member")
    assert "Failed" not in conditions(server, "job/drained")


def test_a_sidecar_that_must_be_killed_is_not_the_cause_of_a_failure(server):
    (job,) = submit(server, job_of(shell("exit 5"), initContainers=[sidecar("sleep 3000")]))
    failure = event(server, job, "failed")
    assert failure["reason"] == "Container main exited with code 5 (Error)" and not failure.get("failureCategory")


def test_a_pod_that_is_deleted_while_the_executor_is_away_does_not_run_again(server, executor):
    (job,) = submit(server, job_of(shell(IDLE)))
    event(server, job, "running")
    executor.kill()
    kubectl("delete", "pod", f"armada-{job}-0")
    executor.start()
    assert event(server, job, "failed")["failureSubcategory"] == "pod-missing"


def test_a_job_fails_when_its_child_runs_out_of_memory(server):
    (job,) = submit(server, job_of(shell("tail /dev/zero; echo survived")))
    assert event(server, job, "failed")["cause"] == "OOM"


def test_a_job_waits_for_its_priority_class(server, shipped):
    kubectl("delete", "priorityclass", "armada-default")
    try:
        (job,) = submit(server, job_of(shell("echo ran")))
        soon(lambda: "no PriorityClass with name armada-default" in server.run("explain", job).stdout, "the reason")
    finally:
        shipped()
    printed(server, job, "ran")


def test_a_pod_that_the_kubelet_rejects_does_not_fail_its_job(server):
    unsafe = {"sysctls": [{"name": "kernel.msgmax", "value": "65536"}]}
    (job,) = submit(server, job_of(shell("true"), securityContext=unsafe))
    returned = event(server, job, "lease-returned")
    assert "SysctlForbidden" in returned["reason"] and not returned.get("runAttempted")
    soon(lambda: [kind for kind, _ in server.events(job)].count("leased") > 1, "another lease")

"""Which of a pod's troubles are its job's fault, and which are the cluster's."""

import json

import pytest

from cluster import Cluster
from harness import submit
from kubelet import Kubelet, another, container, exited, install, job, now, running, waiting
from manifests import apply, conditions, deployment, members
from manifests import job as batch_job
from rig import eventually

HASTY = "--pending-timeout", "2s", "--slack", "1s"
SIDECAR = another("side", restartPolicy="Always")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kubernetes") / "cluster", checks_accounts=True) as started:
        install(started).kubectl("create", "serviceaccount", "default")
        yield started


def disruption(reason, seconds=0):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": now(seconds)}]


def member(server, job_set, number):
    return eventually(lambda: members(server, job_set)[number:], f"member {number}")[0]["jobId"]


def explains(server, job_id, words):
    eventually(lambda: words in server.run("explain", job_id).stdout, words)


def test_one_container_ends_the_job_but_a_sidecar_is_never_the_cause(server, node):
    node.start_executor(server)
    pair = job()
    pair["podSpec"]["containers"].append(another("other"))
    broken, patient, with_sidecar = ids = submit(server, pair, pair, job(initContainers=[SIDECAR]))
    for job_id in ids:
        node.run(job_id)
    node.status(patient, "Running", exited(0, "Completed"), running("other"))
    node.status(broken, "Running", exited(137, "OOMKilled"), running("other"))
    assert server.wait_for(broken, "failed")["cause"] == "OOM"
    node.terminate(broken)
    node.status(with_sidecar, "Failed", exited(5), initContainerStatuses=[exited(137, name="side")])
    failure = server.wait_for(with_sidecar, "failed")
    assert "side" not in failure["reason"] and [each["exitCode"] for each in failure["containerStatuses"]] == [5]
    node.status(patient, "Succeeded", exited(0), exited(0, name="other"))
    server.wait_for(patient, "succeeded")


def test_any_exit_restarts_a_deployments_member(server, node):
    node.start_executor(server)
    sent = deployment("web", "work")
    sent["spec"]["template"]["spec"]["containers"].append(another("other"))
    apply(server, sent)
    first = member(server, "deployments/default/web", 0)
    assert node.run(first)["spec"]["restartPolicy"] == "Never"
    node.status(first, "Running", exited(0, "Completed"), running("other"))
    node.terminate(first)
    node.pod(member(server, "deployments/default/web", 1))


def test_a_drain_and_a_shutdown_match_disruption_target_and_are_no_success(server, node):
    node.start_executor(server)
    policy = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    apply(server, batch_job("steady", "work", backoffLimit=0, podFailurePolicy=policy))
    shutdown = {"reason": "Terminated", "conditions": disruption("TerminationByKubelet", 5)}
    endings = [
        lambda it: node.evict(it) or node.terminate(it, 0),
        lambda it: node.status(it, "Succeeded", exited(0), **shutdown),
        # A drain that comes after the work is done takes nothing from it.
        lambda it: node.status(it, "Succeeded", exited(0), conditions=disruption("EvictionByEvictionAPI", 5)),
    ]
    for number, end in enumerate(endings):
        job_id = member(server, "jobs/default/steady", number)
        node.run(job_id)
        eventually(lambda at=number: members(server, "jobs/default/steady")[at]["state"] == "RUNNING", "it to run")
        end(job_id)
    eventually(lambda: "Complete" in conditions(server, "job/steady"), "the Job to complete")
    assert [each["state"] for each in members(server, "jobs/default/steady")] == ["FAILED", "FAILED", "SUCCEEDED"]


def test_a_failure_rule_matches_a_condition_that_somebody_put_on_the_pod(server, node):
    node.start_executor(server)
    policy = {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "ConfigIssue"}]}]}
    apply(server, batch_job("judged", "work", backoffLimit=5, podFailurePolicy=policy))
    first = member(server, "jobs/default/judged", 0)
    node.run(first)
    node.status(first, "Failed", exited(1), conditions=[{"type": "ConfigIssue", "status": "False"}])
    # This one never starts. Somebody marks it, and deletes it.
    second = member(server, "jobs/default/judged", 1)
    node.pod(second)
    node.status(second, "Pending", conditions=[{"type": "ConfigIssue", "status": "True"}])
    node.cluster.call("DELETE", node.path(second), {"gracePeriodSeconds": 0})
    eventually(lambda: "Failed" in conditions(server, "job/judged"), "the Job to fail")
    assert len(members(server, "jobs/default/judged")) == 2


def test_a_pod_that_is_turned_away_is_tried_again_and_one_that_ran_is_not(server, node):
    node.start_executor(server)
    (job_id,) = submit(server, job())

    def reject(reason):
        return lambda: node.status(job_id, "Failed", reason=reason, message="Pod was rejected: for a reason")

    def drain():
        node.evict(job_id)
        node.send("DELETE", node.path(job_id), {"gracePeriodSeconds": 0})

    for refuse in reject("Evicted"), reject("TopologyAffinityError"), drain:
        uid = node.bind(job_id)["metadata"]["uid"]
        refuse()
        eventually(lambda old=uid: (pod := node.find(job_id)) and pod["metadata"]["uid"] != old, "another pod")
    assert not any(body.get("runAttempted") for _, body in server.events(job_id))
    node.bind(job_id)
    lost = exited(137, "ContainerStatusUnknown")
    node.status(job_id, "Failed", {**lost, "lastState": lost["state"]}, reason="Evicted", message="low on memory")
    assert server.wait_for(job_id, "failed")["cause"] == "Evicted"


def test_a_pod_that_is_not_bound_goes_to_another_node(cluster, server, node):
    with Kubelet(cluster) as other:
        for each in node, other:
            each.start_executor(server, *HASTY)
        (job_id,) = submit(server, job())
        leases = eventually(
            lambda: len(found := [body for kind, body in server.events(job_id) if kind == "leased"]) > 1 and found,
            "another lease",
        )
        assert leases[0]["clusterId"] != leases[1]["clusterId"]


def test_a_job_waits_for_what_its_cluster_lacks(cluster, server, node):
    def create(*words):
        cluster.kubectl("create", *words)

    def open_namespace(name):
        create("namespace", name)
        account = "--serviceaccount=muster:muster-executor"
        create("rolebinding", "runner", "--clusterrole=muster-executor-runner", account, f"--namespace={name}")
        create("serviceaccount", "default", f"--namespace={name}")

    def set_quota(used):
        status = json.dumps({"status": {"hard": {"pods": "1"}, "used": {"pods": used}}})
        cluster.kubectl("patch", "quota", "few", "--namespace=full", "--subresource=status", "--patch", status)

    open_namespace("full")
    create("quota", "few", "--hard=pods=1", "--namespace=full")
    set_quota("1")
    node.start_executor(server, *HASTY[2:])
    lacks = [
        (job(namespace="later"), 'no namespace "later"', lambda: open_namespace("later")),
        (job(serviceAccountName="robot"), '"robot" not found', lambda: create("serviceaccount", "robot")),
        (job(namespace="full"), "exceeded quota", lambda: set_quota("0")),
        (job(), "no PriorityClass with name armada-default", lambda: install(cluster)),
    ]
    for sent, words, provide in lacks:
        if "PriorityClass" in words:
            cluster.kubectl("delete", "priorityclass", "armada-default")
        (job_id,) = submit(server, sent)
        assert not server.wait_for(job_id, "lease-returned").get("runAttempted")
        explains(server, job_id, words)
        provide()
        server.wait_for(job_id, "pending")


def test_a_pull_has_its_own_timeout_and_a_sidecars_restarts_are_no_progress(server, node):
    node.start_executor(server, *HASTY, "--image-pull-timeout", "5s")
    pulling, probed = submit(server, job(), job(initContainers=[SIDECAR]))
    node.bind(pulling)
    node.status(pulling, "Pending", waiting("ContainerCreating"))
    node.record_event(pulling, "Warning", "FailedMount")
    node.record_event(pulling, "Normal", "Pulling")
    node.bind(probed)
    # Its latest start is always recent.
    side = {**container("side", running={"startedAt": now(3600)}), "restartCount": 3, "started": False}
    node.status(probed, "Pending", waiting("PodInitializing"), initContainerStatuses=[side])
    for job_id, words in [(probed, "within 2s. Its sidecar side keeps being restarted"), (pulling, "within 5s")]:
        node.terminate(job_id)
        assert words in server.wait_for(job_id, "lease-returned")["reason"]


def test_a_running_pod_that_goes_while_the_executor_is_away_fails_and_a_pending_one_is_tried_again(server, node):
    executor = node.start_executor(server)
    ran, pending = submit(server, job(), job())
    node.run(ran)
    server.wait_for(ran, "running")
    server.wait_for(pending, "pending")
    executor.kill()
    executor.wait()
    for job_id in ran, pending:
        node.send("DELETE", node.path(job_id), {"gracePeriodSeconds": 0})
    node.start_executor(server)
    assert server.wait_for(ran, "failed")["failureSubcategory"] == "pod-missing"
    node.pod(pending)


def test_a_retry_with_more_memory_raises_what_the_pod_asks_for_as_a_whole(server, node):
    rule = {"action": "Retry", "onCategory": "internal", "mutate": {"resources": {"memory": {"factor": 2}}}}
    policy = {"name": "more", "retryLimit": 1, "defaultAction": "Fail", "rules": [rule]}
    server.run("retry-policy", "create", "--file", "-", input=json.dumps(policy))
    server.run("queue", "update", "default", "--retry-policy", "more")
    node.start_executor(server)
    sent = batch_job("whole", "work")
    sent["spec"]["template"]["spec"]["resources"] = {"requests": {"memory": "100Mi"}, "limits": {"memory": "200Mi"}}
    apply(server, sent)
    job_id = member(server, "jobs/default/whole", 0)
    first = node.run(job_id)["metadata"]["uid"]
    node.send("DELETE", node.path(job_id), {"gracePeriodSeconds": 0})
    again = eventually(lambda: (pod := node.find(job_id)) and pod["metadata"]["uid"] != first and pod, "another pod")
    assert [again["spec"]["resources"][part]["memory"] for part in ("requests", "limits")] == ["200Mi", "400Mi"]

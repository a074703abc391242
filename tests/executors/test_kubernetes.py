"""The Kubernetes executor, on a real API server and under the shipped access rules."""

import base64
import contextlib
import json
import re
import time

import yaml

from cluster import Cluster
from harness import ROOT, Server, command_job, muster, submit
from kubelet import MANIFEST, Kubelet, container, exited, install, job, now, waiting
from relay import Relay
from rig import eventually, unique

HASTY = "--pending-timeout", "4s", "--image-pull-timeout", "7s", "--slack", "1s"
FINAL = {"succeeded", "failed", "cancelled"}


def exposed(**fields):
    ports = [{"containerPort": port} for port in (80, 81)]
    return job(container={"ports": ports}, services=[{"type": "NodePort", "ports": [80]}], **fields)


def of_job(cluster, kind, job_id):
    return json.loads(cluster.kubectl("get", kind, "-l", f"armada_job_id={job_id}", "-o", "json"))["items"]


def test_a_job_gets_armadas_objects_and_events(cluster, server, node):
    flags = (
        "--ingress-host-suffix",
        "jobs.example",
        "--ingress-certificate-suffix",
        "tls",
        "--ingress-annotation",
        "a=b",
    )
    node.start_executor(server, *flags, "--keep-succeeded", "3s")
    sent = exposed(
        ingress=[{"ports": [81], "tlsEnabled": True}], labels={"mine": "{JobId}", "muster/executor": "other"}
    )
    sent["podSpec"]["containers"][0]["env"] = [{"name": "ARMADA_QUEUE", "value": "own"}]
    (job_id,) = submit(server, sent)
    pod = node.run(job_id)
    labels = pod["metadata"]["labels"]
    annotations = pod["metadata"]["annotations"]
    assert labels.pop("armada_job_run_id") == server.rest("GET", f"/v1/muster/jobs/{job_id}/output").json()["runId"]
    assert labels == {
        **dict.fromkeys(["mine", "armada_job_id"], job_id),
        **{"armada_queue_id": "default", "armada_pod_number": "0", "armada_pod_count": "1"},
        **{"armada_preemptible": "false", "muster/executor": node.name},
    }
    assert {
        "armada_jobset_id": "set",
        "armada_owner": "anonymous",
        "armadaproject.io/pool": "default",
    }.items() <= annotations.items()
    variables = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
    assert variables == {"ARMADA_JOB_ID": job_id, "ARMADA_JOB_SET_ID": "set", "ARMADA_QUEUE": "own"}
    assert (pod["spec"]["restartPolicy"], pod["spec"]["priorityClassName"]) == ("Never", "armada-default")

    addresses = server.wait_for(job_id, "ingress-info")["ingressAddresses"]
    (on_node, headless) = of_job(cluster, "services", job_id)
    (ingress,) = of_job(cluster, "ingresses", job_id)
    host = f"main-81-armada-{job_id}-0.default.jobs.example"
    assert addresses == {"80": f"127.0.0.1:{on_node['spec']['ports'][0]['nodePort']}", "81": host}
    assert headless["metadata"]["name"] == f"armada-{job_id}-0-service-1"
    assert headless["spec"]["selector"].items() <= labels.items()
    assert ingress["spec"]["tls"] == [{"hosts": [host], "secretName": "default-tls"}]
    assert (
        ingress["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
        and ingress["metadata"]["annotations"]["a"] == "b"
    )

    node.succeed(job_id)
    server.wait_for(job_id, "succeeded")
    assert [kind for kind, _ in server.events(job_id)][2:] == [
        "leased",
        "pending",
        "running",
        "ingress-info",
        "succeeded",
    ]
    assert server.wait_for(job_id, "running")["kubernetesId"] == pod["metadata"]["uid"]
    eventually(lambda: not node.find(job_id) and not of_job(cluster, "services,ingresses", job_id), "the clean-up")


def test_nodes_are_offered_less_what_other_pods_hold(cluster, server):
    with Kubelet(cluster, **{"armadaproject.io/pool": "gpu"}) as node:
        node.start_executor(server)
        path = f"/api/v1/nodes/{node.name}"

        def offered():
            return [each["node"] for each in server.json("nodes")]

        def holding(name, cpu, **fields):
            return {"name": name, "image": "alpine", "resources": {"requests": {"cpu": cpu}}, **fields}

        assert (offered()[0]["pool"], offered()[0]["capacity"]["cpu"]) == ("gpu", 8000)
        first = [holding("sidecar", "500m", restartPolicy="Always"), holding("init", "2")]
        spec = {"nodeName": node.name, "initContainers": first, "containers": [holding("main", "1")]}
        foreign = unique("job")
        metadata = {"name": f"armada-{foreign}-0", "labels": {"armada_job_id": foreign}}
        node.send("POST", "/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": spec})
        eventually(lambda: offered()[0]["capacity"]["cpu"] == 5500, "the pod to count")
        assert offered()[0]["capacity"]["pods"] == 109_000
        node.succeed(foreign)
        eventually(lambda: offered()[0]["capacity"]["cpu"] == 8000, "the pod to stop counting")

        taints = [{"key": "team", "value": "a", "effect": "NoSchedule"}, {"key": "soft", "effect": "PreferNoSchedule"}]
        pressure = {"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}
        for part, change, is_closed in [
            ("", {"spec": {"taints": [*taints, pressure]}}, True),
            ("", {"spec": {"taints": taints}}, False),
            ("", {"spec": {"unschedulable": True}}, True),
            ("", {"spec": {"unschedulable": False}}, False),
            ("/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, True),
        ]:
            node.send("PATCH", path + part, change)
            eventually(lambda wanted=is_closed: offered()[0].get("unschedulable", False) == wanted, str(change))
            assert offered()[0]["taints"] == taints
        node.send("DELETE", path)
        eventually(lambda: not offered(), "the node to go")


def test_each_way_in_which_a_running_pod_fails(server, node):
    node.start_executor(server, "--slack", "2s")

    def delete(job_id, code):
        node.send("DELETE", node.path(job_id))
        node.terminate(job_id, code)

    def evict(job_id):
        node.evict(job_id)
        node.terminate(job_id)

    endings = [
        (lambda it: node.status(it, "Failed", exited(3)), "Error", "", "Container main exited with code 3"),
        (lambda it: node.status(it, "Failed", exited(137, "OOMKilled")), "OOM", "", "OOMKilled"),
        (
            lambda it: node.status(it, "Failed", exited(137), reason="Evicted", message="low on disk"),
            "Evicted",
            "",
            "low on disk",
        ),
        (evict, "Evicted", "", "evicted"),
        (lambda it: node.status(it, "Failed", exited(143), reason="DeadlineExceeded"), "DeadlineExceeded", "", "143"),
        (lambda it: delete(it, 143), "Error", "externally-deleted", "someone else"),
        # It catches SIGTERM, and that is no success.
        (lambda it: delete(it, 0), "Error", "externally-deleted", "someone else"),
        (
            lambda it: node.send("DELETE", node.path(it), {"gracePeriodSeconds": 0}),
            "Error",
            "externally-deleted",
            "someone else",
        ),
        (
            lambda it: node.send("DELETE", node.path(it), {"gracePeriodSeconds": 1}),
            "Error",
            "stuck-terminating",
            "in time",
        ),
    ]
    *ids, overdue = submit(
        server, *[job(terminationGracePeriodSeconds=60)] * len(endings), job(activeDeadlineSeconds=60)
    )
    node.run(overdue, startTime=now(-70))
    for job_id, (end, cause, subcategory, words) in zip(ids, endings, strict=True):
        node.run(job_id)
        server.wait_for(job_id, "running")
        end(job_id)
        failure = server.wait_for(job_id, "failed")
        assert (failure["cause"], failure.get("failureSubcategory", "")) == (cause, subcategory) and words in failure[
            "reason"
        ], failure
    assert server.wait_for(ids[0], "failed")["containerStatuses"][0]["exitCode"] == 3
    failure = server.wait_for(overdue, "failed")
    assert (failure["cause"], failure["failureSubcategory"]) == ("DeadlineExceeded", "active-deadline")
    eventually(lambda: not node.find(overdue) and not node.find(ids[-1]), "pods that do not end to be forced out")
    assert node.find(ids[0]), "a pod that failed stays for its output"


def test_each_way_in_which_a_pod_never_starts(server, node):
    node.start_executor(server, *HASTY)
    unbound = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}]}
    absent = "docker.io/library/alpine: not found"
    stalls = [
        ([[waiting("InvalidImageName", "bad reference")]], {}, "failed", "InvalidImageName: bad reference"),
        ([[waiting("ErrImagePull", absent)], [waiting("ImagePullBackOff", "Back-off")]], {}, "failed", absent),
        (
            [[waiting("ImagePullBackOff", "i/o timeout")]],
            {},
            "lease-returned",
            "within 7s. ImagePullBackOff: i/o timeout",
        ),
        ([[waiting("ContainerCreating")]], {}, "lease-returned", "FailedMount: no such secret"),
        ([[]], {}, "lease-returned", "did not start within 4s"),
        ([[]], {"phase": "Failed", "reason": "OutOfcpu"}, "lease-returned", "turned the pod away"),
        ([[]], unbound, "lease-returned", "0/1 nodes are available"),
    ]
    init = [{"name": "init", "image": "alpine", "resources": {"requests": {"cpu": "1m", "memory": "1Mi"}}}]
    ids = []
    for steps, fields, _, _ in stalls:
        ids += submit(server, job(annotations={"armadaproject.io/failFast": "true"}))
        (node.pod if fields is unbound else node.bind)(ids[-1])
        node.record_event(ids[-1], "Warning", "FailedMount", "no such secret")
        for containers in steps:
            node.status(ids[-1], **{"phase": "Pending", **fields}, containerStatuses=containers)
            time.sleep(0.3)
    (patient,) = submit(server, job(initContainers=init))
    node.bind(patient)
    node.status(
        patient,
        "Pending",
        waiting("PodInitializing"),
        initContainerStatuses=[container("init", running={"startedAt": now()})],
    )
    eventually(lambda: "init containers are running" in server.run("explain", patient).stdout, "the reason")

    for job_id, (_, fields, kind, words) in zip(ids, stalls, strict=True):
        event = server.wait_for(job_id, kind)
        assert words in event["reason"], event
        if kind == "lease-returned" and "phase" not in fields:
            assert not node.find(job_id), "the pod goes before its lease"
            assert event.get("runAttempted", False) == (fields is not unbound)
    time.sleep(3)
    assert server.events(patient)[-1][0] == "pending"


def test_what_the_api_server_refuses_fails_with_its_words(cluster, server, node):
    node.start_executor(server)
    refusals = {
        "must be no more than 63": job(labels={"long": "x" * 64}),
        "cannot create resource": job(namespace="kube-public"),
        "runs no jobs in namespace": job(namespace="kube-system"),
        'namespace "../x"': job(namespace="../x"),
        "Ingress.networking.k8s.io": exposed(ingress=[{"ports": [81], "annotations": {"not a name": ""}}]),
    }
    for words, job_id in zip(refusals, submit(server, *refusals.values()), strict=True):
        failure = server.wait_for(job_id, "failed")
        assert words in failure["reason"] and failure["failureSubcategory"] == "job-creation-failed", failure
    eventually(lambda: not of_job(cluster, "pods,services", job_id), "what was made to be removed")


def test_with_impersonation_the_owners_rights_count(cluster, server, node):
    cluster.kubectl("create", "clusterrole", node.name, "--verb=impersonate", "--resource=users,groups")
    cluster.kubectl(
        "create", "clusterrolebinding", node.name, "--clusterrole", node.name, "--serviceaccount=muster:muster-executor"
    )
    node.start_executor(server, "--impersonate")
    assert 'User "anonymous" cannot create' in server.wait_for(*submit(server, job()), "failed")["reason"]
    cluster.kubectl("create", "rolebinding", node.name, "--clusterrole=muster-executor-runner", "--group=everyone")
    eventually(
        lambda: (
            cluster.call(
                "GET", node.path("x"), **{"Impersonate-User": "x", "Impersonate-Group": "everyone"}
            ).status_code
            == 404
        ),
        "the role",
    )
    node.pod(*submit(server, job()))
    cluster.kubectl("delete", "clusterrolebinding,rolebinding", node.name)


def test_runs_end_with_their_node_but_not_with_its_label(server, node):
    node.start_executor(server, "--slack", "1s")
    running, pending = submit(server, job(), job())
    node.run(running)
    node.bind(pending)
    node.send("PATCH", f"/api/v1/nodes/{node.name}", {"metadata": {"labels": None}})
    eventually(lambda: not server.json("nodes"), "the node to be withdrawn")
    time.sleep(3)
    assert server.events(running)[-1][0] == "running"
    node.send("DELETE", f"/api/v1/nodes/{node.name}")
    assert server.wait_for(running, "failed")["failureSubcategory"] == "node-gone"
    assert "runAttempted" not in server.wait_for(pending, "lease-returned")
    eventually(lambda: not node.find(running), "the pod to be forced out")


def test_a_stop_honours_the_grace_period_and_a_retry_takes_the_same_name(server, node):
    server.run("retry-policy", "create", "--file", "-", input="{name: again, retryLimit: 1, defaultAction: Retry}")
    server.run("queue", "update", "default", "--retry-policy", "again")
    node.start_executor(server, "--max-kept-pods", 1)
    cancelled, retried, last = submit(server, job(terminationGracePeriodSeconds=200), exposed(), job())
    node.run(cancelled)
    server.run("cancel", cancelled)
    assert node.terminate(cancelled)["metadata"]["deletionGracePeriodSeconds"] == 200

    first = node.run(retried)["metadata"]["uid"]
    server.wait_for(retried, "running")
    node.status(retried, "Failed", exited(1))
    eventually(lambda: (pod := node.find(retried)) and pod["metadata"]["uid"] != first, "the second pod")
    node.run(retried)
    eventually(lambda: [kind for kind, _ in server.events(retried)].count("running") == 2, "the second run")
    for job_id in retried, last:
        node.succeed(job_id)
        server.wait_for(job_id, "succeeded")
    eventually(lambda: not node.find(retried), "the older pod to make room")
    assert node.find(last)


def test_a_new_process_adopts_the_pods_and_starts_none_twice(cluster, server, node):
    executor = node.start_executor(server)
    going, ending, cancelled, pending, returning = ids = submit(server, exposed(), *[job()] * 4)
    uids = [node.run(each)["metadata"]["uid"] for each in ids[:3]] + [node.pod(pending)["metadata"]["uid"]]
    server.wait_for(going, "ingress-info")
    server.wait_for(returning, "pending")
    executor.kill()
    executor.wait()
    node.succeed(ending)
    server.run("cancel", cancelled)
    # As if it had been killed while it gave a lease back, and between a pod and its service.
    node.send("PATCH", node.path(returning), {"metadata": {"annotations": {"executor.muster/returning": "stuck"}}})
    (halfway,) = submit(server, exposed())
    server.wait_for(halfway, "leased")
    copy = node.pod(going)
    run = server.rest("POST", "/v1/job/details", {"jobIds": [halfway]}).json()["jobDetails"][halfway]["latestRunId"]
    labels = {**copy["metadata"]["labels"], "armada_job_id": halfway, "armada_job_run_id": run}
    metadata = {"name": f"armada-{halfway}-0", "labels": labels, "annotations": {"has_ingress": "true"}}
    made = node.send("POST", "/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": copy["spec"]})

    executor = node.start_executor(server)
    server.wait_for(ending, "succeeded")
    assert server.wait_for(returning, "lease-returned")["reason"] == "stuck"
    assert server.wait_for(halfway, "pending")["kubernetesId"] == made["metadata"]["uid"]
    assert len(of_job(cluster, "services", halfway)) == 1
    node.terminate(cancelled)
    executor.terminate()
    assert executor.wait() == 0
    node.start_executor(server)
    node.run(pending)
    for job_id, uid in [(going, uids[0]), (pending, uids[3])]:
        node.succeed(job_id)
        server.wait_for(job_id, "succeeded")
        kinds = [kind for kind, _ in server.events(job_id)]
        assert node.pod(job_id)["metadata"]["uid"] == uid and len(kinds) == len(set(kinds)), kinds


def test_a_pod_that_appears_for_a_run_that_is_over_is_removed(server, node):
    node.start_executor(server, "--pending-timeout", "3s")
    (job_id,) = submit(server, job())
    pod = node.run(job_id)
    server.run("cancel", job_id)
    node.terminate(job_id)
    time.sleep(3)
    metadata = {key: pod["metadata"][key] for key in ["name", "labels"]}
    node.send("POST", "/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": pod["spec"]})
    eventually(lambda: not node.find(job_id), "the pod to be removed")


def test_output_comes_from_the_kubelet_through_a_second_replica(tmp_path, node):
    with Server(tmp_path / "one", "kafka") as one, Server(tmp_path / "two", one.storage[3]) as two:
        node.start_executor(one, "--keep-succeeded", "4s")
        sent = job()
        sent["podSpec"]["containers"].append({**sent["podSpec"]["containers"][0], "name": "other"})
        (job_id,) = submit(one, sent)
        node.bind(job_id)
        assert two.run("logs", job_id).stdout == ""
        second = now()[:-1]
        lines = [(f"{second}.{index + 1:09}Z", f"line {index} " + "é" * 100) for index in range(12_000)]
        node.logs = {"main": lines[0:8000:2], "other": lines[1:8000:2]}
        node.status(job_id, "Running", *(container(name, running={"startedAt": now()}) for name in node.logs))
        one.wait_for(job_id, "running")
        with (tmp_path / "followed").open("w") as file:
            following = two.spawn("logs", "--follow", job_id, stdout=file)
        # The file is still being written, and may end in the middle of a character.
        eventually(lambda: b"line 7999" in (tmp_path / "followed").read_bytes(), "the first lines")
        # The kubelet rotates a log.
        node.logs["main"] = lines[8000:]
        tail = two.rest("POST", "/v1/binoculars/log", {"jobId": job_id, "sinceTime": lines[-2][0]}).json()["log"]
        assert [(each["timestamp"], each["line"]) for each in tail] == lines[-2:]
        node.status(job_id, "Succeeded", *(exited(0, name=name) for name in node.logs))
        assert following.wait(60) == 0
        assert (tmp_path / "followed").read_text().splitlines() == [text for _, text in lines]
        eventually(lambda: not node.find(job_id), "the clean-up")
        assert "no longer in the cluster" in two.run("logs", job_id, status=1).stderr


def test_utilisation_comes_from_the_metrics_api(cluster, server, node):
    """A custom resource of the same name stands in for the metrics server."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "metrics.k8s.io", "scope": "Namespaced", "names": {"plural": "pods", "kind": "PodMetrics"}}
    spec["versions"] = [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}]
    metadata = {"name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    node.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": metadata, "spec": spec})
    node.start_executor(server, "--utilisation-interval", "1s")
    (job_id,) = submit(server, job())
    metadata = {"name": f"armada-{job_id}-0", "labels": node.run(job_id)["metadata"]["labels"]}
    containers = [{"name": name, "usage": {"cpu": "250000000n", "memory": "1024Ki"}} for name in ["main", "other"]]
    sample = {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": metadata,
        "containers": containers,
    }
    eventually(
        lambda: cluster.call("POST", "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods", sample).ok, "the resource"
    )
    event = server.wait_for(job_id, "utilisation")
    assert event["MaxResourcesForPeriod"] == event["AvgResourcesForPeriod"] == {"cpu": "500m", "memory": "2Mi"}
    assert event["totalCumulativeUsage"]["cpu"]
    assert server.json("jobs")[0]["peakMemoryBytes"] == 2 << 20
    node.succeed(job_id)
    server.wait_for(job_id, "succeeded")
    (ended,) = server.json("jobs")
    assert ended["peakMemoryBytes"] == 2 << 20 and ended["cpuSeconds"] >= 0.05


def test_it_backs_off_while_the_api_server_throttles_it(cluster, server, node):
    node.start_executor(server)
    flow = "/apis/flowcontrol.apiserver.k8s.io/v1/"
    named = {"name": node.name}
    none = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    node.send(
        "POST", flow + "prioritylevelconfigurations", {"metadata": named, "spec": {"type": "Limited", "limited": none}}
    )
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "muster", "name": "muster-executor"}}
    rule = {
        "subjects": [account],
        "resourceRules": [{"verbs": ["create"], "apiGroups": [""], "resources": ["pods"], "namespaces": ["*"]}],
    }
    node.send(
        "POST",
        flow + "flowschemas",
        {"metadata": named, "spec": {"priorityLevelConfiguration": named, "matchingPrecedence": 5, "rules": [rule]}},
    )
    eventually(lambda: node.send("GET", f"{flow}flowschemas/{node.name}")["status"], "the limit")

    def rejections():
        found = re.findall(rf"rejected_requests_total.*{node.name}.* (\d+)", cluster.call("GET", "/metrics").text)
        return sum(map(int, found))

    start = time.monotonic()
    ids = submit(server, *[job(cpu="10m")] * 100)
    eventually(lambda: rejections() > 16, "second attempts")
    # Sixteen calls are made at once, and each is told to wait a second.
    assert rejections() <= 16 * (time.monotonic() - start + 1)
    node.send("DELETE", f"{flow}flowschemas/{node.name}")
    eventually(lambda: server.json("jobs", "--count")[0]["pending"] == 100, "the pods", 120)
    assert {kind for kind, _ in server.events(ids[-1])} == {"submitted", "queued", "leased", "pending"}


def test_it_lists_again_when_its_watch_has_expired(tmp_path, server):
    with Cluster(tmp_path / "cluster") as cluster, Kubelet(install(cluster)) as node, Relay(cluster.address) as relay:
        with (tmp_path / "errors").open("w") as errors:
            node.start_executor(server, api=relay.address, stderr=errors)
        ended, vanished, going = ids = submit(server, *[job()] * 3)
        for job_id in ids:
            node.run(job_id)
            server.wait_for(job_id, "running")
        relay.cut()
        node.succeed(ended)
        node.send("DELETE", node.path(vanished), {"gracePeriodSeconds": 0})
        cluster.restart()
        (later,) = submit(server, job())
        eventually(lambda: "cannot be created yet" in server.run("explain", later).stdout, "the reason")
        relay.mend()
        server.wait_for(ended, "succeeded")
        assert server.wait_for(vanished, "failed")["failureSubcategory"] == "pod-missing"
        assert "has expired; listing them again" in (tmp_path / "errors").read_text()
        node.pod(later)
        node.succeed(going)
        server.wait_for(going, "succeeded")


def test_a_job_set_on_three_executors_outlives_a_cluster_that_is_cut_off(tmp_path, cluster):
    (tmp_path / "config").write_text("{executorTimeoutSeconds: 4, leaseTimeoutSeconds: 12}")
    with contextlib.ExitStack() as stack:
        far_cluster = install(stack.enter_context(Cluster(tmp_path / "far")))
        server = stack.enter_context(Server(tmp_path / "data", "kafka", "--config", tmp_path / "config"))
        near, far = (stack.enter_context(Kubelet(each, cpu=cpu)) for each, cpu in [(cluster, "1"), (far_cluster, "2")])
        relay = stack.enter_context(Relay(server.address))
        server.run("retry-policy", "create", "--file", "-", input="{name: again, retryLimit: 1, defaultAction: Retry}")
        server.run("queue", "create", "default", "--retry-policy", "again")
        far.start_executor(server, via=relay.address)
        retried, lost = submit(server, job(cpu="1"), job(cpu="1", annotations={"armadaproject.io/failFast": "true"}))
        for job_id in retried, lost:
            far.run(job_id)
            server.wait_for(job_id, "running")
        near.start_executor(server)
        server.spawn("executor", "local", "--name", "machine", "--data", tmp_path / "local", "--resource", "cpu=500m")
        (beside,) = submit(server, job(cpu="1"))
        near.run(beside)
        (process,) = submit(server, command_job("true"))
        assert server.wait_for(process, "succeeded")["clusterId"] == "machine"
        near.succeed(beside)

        relay.cut()
        # The pod that will run elsewhere is stopped before its lease expires.
        far.terminate(retried)
        assert server.events(retried)[-1][0] == "running"
        assert server.wait_for(lost, "failed")["failureSubcategory"] == "lease-expired"
        near.run(retried)
        assert "deletionTimestamp" not in far.pod(lost)["metadata"]
        relay.mend()
        far.terminate(lost, 0)
        near.succeed(retried)
        assert server.wait_for(retried, "succeeded")["clusterId"] == near.name
        (again,) = submit(server, job(cpu="2"))
        far.run(again)
        far.succeed(again)
        server.run("wait", "default", "set", status=1)
        for job_id, outcome in {
            retried: "succeeded",
            lost: "failed",
            beside: "succeeded",
            process: "succeeded",
            again: "succeeded",
        }.items():
            assert [kind for kind, body in server.events(job_id) if kind in FINAL and not body.get("retryable")] == [
                outcome
            ]
        assert not far.find(retried) and not far.find(lost)


def test_the_manifests_are_valid_and_a_cluster_that_refuses_stops_the_start(cluster, server, node):
    cluster.kubectl("apply", "--dry-run=server", "-f", ROOT / "deploy" / "kubernetes")
    *_, deployment = yaml.safe_load_all(MANIFEST.read_text())
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    arguments = [word.replace("/etc/muster/ca.crt", str(cluster.authority.certificate)) for word in arguments]
    assert "cannot find a cluster" in muster(*arguments, "--kubeconfig", cluster.directory / "absent", status=1).stderr
    node.start_executor(server)
    file = cluster.directory / f"{node.name}.kubeconfig"
    words = "executor", "kubernetes", "--kubeconfig", file, "--name"
    assert "label's value" in server.run(*words, "a b", status=1).stderr
    file.write_text(re.sub(r'"token": "', '"token": "x', file.read_text()))
    assert "Unauthorized" in server.run(*words, "a", status=1).stderr
    account = "--as=system:serviceaccount:muster:muster-executor"
    rights = cluster.kubectl("auth", "can-i", "--list", "--namespace=kube-public", account)
    assert not re.search(r"secrets|(pods|nodes).*(create|delete|patch)", rights)


def test_a_pod_gets_its_own_copies_of_musters_secrets_and_keeps_the_clusters(cluster, server, node):
    server.run("secret", "create", "db", "--from-literal", "token=private")
    server.run("apply", "-f", "-", input="{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {a: b}}")
    node.start_executor(server)
    sources = [{"secretRef": {"name": "db", "optional": True}}, {"secretRef": {"name": "the-clusters"}}]
    sent = job(container={"envFrom": sources, "command": ["/absent/$(token)"]})
    sent["podSpec"]["volumes"] = [{"name": "plain", "configMap": {"name": "plain"}}]
    (job_id,) = submit(server, sent)
    pod = node.bind(job_id) and node.pod(job_id)
    (config_map,) = eventually(lambda: of_job(cluster, "configmaps", job_id), "the copies")
    (secret,) = of_job(cluster, "secrets", job_id)
    assert (secret["data"], config_map["data"]) == ({"token": "cHJpdmF0ZQ=="}, {"a": "b"})
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
    names = [it["secretRef"] for it in pod["spec"]["containers"][0]["envFrom"]]
    assert names == [{"name": secret["metadata"]["name"]}, {"name": "the-clusters"}]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == config_map["metadata"]["name"]

    ended = exited(128, "StartError")
    ended["state"]["terminated"]["message"] = 'unable to start container process: exec: "/absent/private": no such file'
    node.status(job_id, "Failed", ended)
    assert "private" not in json.dumps(server.wait_for(job_id, "failed"))
    eventually(lambda: not of_job(cluster, "secrets,configmaps", job_id), "the copies to go")


def test_a_commands_pod_gets_its_script_and_neither_the_callers_directory_nor_environment(cluster, server, node):
    node.start_executor(server)
    script, variable = (base64.b64encode(text).decode() for text in [b"#!/bin/bash -e\necho", b"MARKED=mine"])
    command = {"image": "box", "script": script, "directory": "/home/ada", "cpu": "100m"}
    body = {"jobSet": "set", "commands": [command], "environment": [variable]}
    (job_id,) = server.rest("POST", "/v1/muster/commands", body).json()["commands"][0]["jobIds"]
    pod = node.run(job_id)["spec"]
    (main,) = pod["containers"]
    assert main["command"] == ["/bin/bash", "-e", "$(MUSTER_FILES)/script"] and "workingDir" not in main
    variables = {each["name"]: each["value"] for each in main["env"]}
    assert "MARKED" not in variables and main["resources"]["limits"] == {"cpu": "100m"}
    (mount,) = (each for each in main["volumeMounts"] if each["mountPath"] == variables["MUSTER_FILES"])
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    (secret,) = eventually(lambda: of_job(cluster, "secrets", job_id), "the secret")
    assert (secret["metadata"]["name"], secret["data"]) == (volume["secret"]["secretName"], {"script": script})
    assert "names no image" in server.run("run", "true", status=125).stderr

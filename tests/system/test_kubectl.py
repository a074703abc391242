"""What kubectl does beyond applying files: Lists, `create`, members as Pods, logs, `describe` and `wait`."""

import json
import random
import subprocess

import pytest

from manifests import Kubectl, apply, deployment, ending, job, manifest, members, pod_spec, training
from rig import eventually

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def kubectl(up):
    return Kubectl(up)


def pod_names(kubectl, *flags):
    return kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.name}", *flags).split()


def running(kubectl, count):
    def probe():
        names = pod_names(kubectl, "--field-selector=status.phase=Running")
        return names if len(names) == count else None

    return eventually(probe, f"{count} running pods")


def test_a_list_is_applied_and_its_items_are_checked(up, kubectl):
    def listed(*items):
        return {"apiVersion": "v1", "kind": "List", "items": items}

    assert kubectl("apply", "-f", "-", text=listed(job("a", "true"), job("b", "true"))).count("created") == 2
    assert 'unknown field "spec.typo"' in kubectl("apply", "-f", "-", text=listed(job("c", typo=1)), status=1)
    assert [ending(up, name) for name in ("job/a", "job/b")] == ["Complete"] * 2
    kubectl("replace", "-f", "-", text=kubectl("get", "jobs", "-o", "yaml"))


def test_what_create_sends_as_protobuf_is_stored_as_its_json_would_be(up, kubectl):
    for kind, *words in [["job", "--", "true"], ["deployment", "--replicas=0", "--port=80", "--", "sleep", "9"]]:
        kubectl("create", kind, "binary", "--image=alpine", *words)
        text = kubectl("create", kind, "binary", "--image=alpine", "--dry-run=client", "-o=json", *words)
        kubectl("create", "--namespace=json", "-f", "-", text=text)
        specs = [up.json("get", kind, "binary", "-n", namespace)[0]["spec"] for namespace in ("default", "json")]
        assert specs[0] == specs[1]
    assert specs[0]["replicas"] == 0
    kubectl("wait", "--for=condition=Complete", "job/binary")
    kubectl("run", "alone", "--image=alpine", "--restart=Never", "--command", "--", "echo", "hello")
    kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/alone")
    assert kubectl("logs", "alone") == "hello"


def test_members_are_listed_as_pods_and_can_be_selected(up, kubectl):
    indexed = job("parts", "sh", "-c", "exit $JOB_COMPLETION_INDEX", completionMode="Indexed", completions=2)
    indexed["spec"] |= {"parallelism": 2, "backoffLimitPerIndex": 0}
    apply(up, indexed, deployment("web", "sleep", "600"), training("TFJob", "tf", Worker=(2, ["sleep", "600"])))
    ending(up, "job/parts")
    web, *workers = running(kubectl, 3)
    assert workers == ["tf-worker-0", "tf-worker-1"]
    parts = [f"parts-{index}-{each['jobId']}" for index, each in enumerate(members(up, "jobs/default/parts"))]
    assert [line.split()[:4] for line in kubectl("get", "pods").splitlines()] == [
        ["NAME", "READY", "STATUS", "RESTARTS"],
        [web, "1/1", "Running", "0"],
        [parts[0], "0/1", "Completed", "0"],
        [parts[1], "0/1", "Error", "0"],
        *([name, "1/1", "Running", "0"] for name in workers),
    ]
    assert pod_names(kubectl, "-l", "job-name=parts,batch.kubernetes.io/job-completion-index=1") == parts[1:]
    assert pod_names(kubectl, "-l", "training.kubeflow.org/replica-index!=0,!job-name") == [web, workers[1]]
    assert pod_names(kubectl, "-n", "other") == []
    node = members(up, "tfjobs/default/tf")[0]["node"]
    assert len(pod_names(kubectl, "-A", f"--field-selector=spec.nodeName={node}")) == 5
    assert kubectl("get", "pod", web, "-o=wide").split()[-3:] == [node, "local", "default"]
    assert (
        kubectl("get", "pod", parts[1], "-o=jsonpath={..terminated.exitCode} {..ownerReferences[0].name}") == "1 parts"
    )
    assert "TF_CONFIG" in kubectl("get", "pod", workers[1], "-o=yaml")
    assert "not found" in kubectl("get", "pod", parts[0], "-n", "other", status=1)
    assert "change the workload" in kubectl("label", "pod", web, "a=b", status=1)
    assert "stays until its workload is deleted" in kubectl("delete", "pod", parts[0], status=1)


def test_pages_of_any_size_hold_each_pod_once(server):
    apply(server, *(manifest("v1", "Pod", name, pod_spec()) for name in "ab"), deployment("web", replicas=3))
    apply(server, job("few", parallelism=2), job("many", parallelism=300), training("TFJob", "tf", Worker=(3, [])))

    def names(limit):
        found, token = [], ""
        while True:
            page = server.rest("GET", PODS, params={"limit": limit, "continue": token}).json()
            assert len(page["items"]) <= (limit or 1000)
            found += [each["metadata"]["name"] for each in page["items"]]
            if not (token := page["metadata"].get("continue")):
                return found

    eventually(lambda: len(set(names(0))) == 310, "every member")
    for limit in [2, 3, 5, 7, 256, 309, 310, *random.Random(1).sample(range(8, 300), 3)]:
        assert names(limit) == names(0), limit


def test_a_watch_from_a_list_follows_pods_from_their_start_to_their_deletion(up, kubectl):
    version = up.rest("GET", PODS).json()["metadata"]["resourceVersion"]
    apply(up, job("once", "true"), deployment("web", "sleep", "600"))
    ending(up, "job/once")
    (web,) = running(kubectl, 1)
    parameters = {"watch": 1, "resourceVersion": version, "timeoutSeconds": 60}
    events = map(json.loads, up.rest("GET", PODS, params=parameters, stream=True).iter_lines(None))
    known = {}

    def follow_until(phases):
        while sorted(pod["status"]["phase"] for pod in known.values()) != phases:
            event = next(events)
            known[event["object"]["metadata"]["name"]] = event["object"]
            if event["type"] == "DELETED":
                del known[event["object"]["metadata"]["name"]]

    follow_until(["Running", "Succeeded"])
    first = known[web]["metadata"]["uid"]
    kubectl("delete", "pod", web)
    follow_until(["Succeeded"])
    follow_until(["Running", "Succeeded"])
    assert known[web]["metadata"]["uid"] != first
    kubectl("wait", "--for=condition=Ready", "pods", "-l", "app=web")
    kubectl("delete", "job/once", "deployment/web")
    follow_until([])
    assert kubectl("get", "pods") == "No resources found in default namespace."


def test_logs_are_found_by_pod_workload_and_label_and_can_be_cut(up, kubectl):
    apply(up, job("other", "echo", "other"), job("long", "sh", "-c", "seq 300000; printf open"))
    assert [ending(up, name) for name in ("job/other", "job/long")] == ["Complete"] * 2
    lines = [*map(str, range(1, 300_001)), "open"]
    assert kubectl("logs", "job/long").splitlines() == lines
    assert kubectl("logs", "job/other", "-c", "main") == "other"
    for tail in [0, 1, 2, 150_000, 300_001, 400_000]:
        assert kubectl("logs", "job/long", f"--tail={tail}").splitlines() == lines[max(len(lines) - tail, 0) :]
    assert kubectl("logs", "job/long", "--limit-bytes=5") == "1\n2\n3"
    assert kubectl("logs", "-l", "job-name=long").splitlines() == lines[-10:]
    (pod,) = pod_names(kubectl, "-l", "job-name=other")
    assert kubectl("logs", f"pod/{pod}") == "other"
    assert "it has main" in up.rest("GET", f"{PODS}/{pod}/log?container=side").text


def test_logs_are_followed_to_the_end_and_those_of_the_last_run_are_kept(up, kubectl, tmp_path):
    gate = tmp_path / "gate"
    script = f"if [ -e {gate} ]; then echo again; sleep 600; fi; echo first; until [ -e {gate} ]; do sleep 0.05; done"
    apply(up, deployment("web", "sh", "-c", f"{script}; echo last; exit 1"))
    (web,) = running(kubectl, 1)
    assert "no previous run" in kubectl("logs", web, "--previous", status=1)
    with subprocess.Popen([*kubectl.words, "logs", "-f", "deploy/web"], stdout=subprocess.PIPE, text=True) as following:
        assert next(following.stdout) == "first\n"
        gate.touch()
        assert list(following.stdout) == ["last\n"]
    assert following.returncode == 0
    eventually(lambda: kubectl("get", "pod", web).split()[-4:-1] == ["1/1", "Running", "1"], "the restart")
    assert kubectl("logs", web, "--previous") == "first\nlast"


def test_describe_says_why_a_pod_waits(server):
    kubectl = Kubectl(server)
    apply(server, job("early", "true"))
    (pod,) = eventually(lambda: pod_names(kubectl), "its pod")
    assert "No executor has offered a node" in kubectl("describe", "pod", pod)
    assert "is waiting to start" in kubectl("logs", pod, status=1)


def test_auth_says_what_the_caller_may_do(server):
    kubectl = Kubectl(server)
    assert kubectl("auth", "can-i", "create", "jobs") == "yes"
    assert kubectl("auth", "can-i", "get", "pods", "--subresource=log") == "yes"
    assert kubectl("auth", "can-i", "create", "pods", "--subresource=exec", status=1).startswith("no")
    assert "pytorchjobs.kubeflow.org" in kubectl("auth", "can-i", "--list")
    assert "anonymous" in kubectl("auth", "whoami")


def test_every_kind_can_be_listed_and_explained(server):
    kubectl = Kubectl(server)
    resources = kubectl("api-resources", "--verbs=list", "-o", "name").split()
    assert {"cronjobs.batch", "namespaces", "trainjobs.trainer.kubeflow.org"} < set(resources)
    kubectl("get", ",".join(resources), "-A")
    for resource in resources:
        assert "metadata\t<ObjectMeta>" in kubectl("explain", resource, "--recursive"), resource
    assert "NonIndexed" in kubectl("explain", "job.spec.completionMode")
    assert "secretKeyRef" in kubectl("explain", "pytorchjob.spec.pytorchReplicaSpecs.template.spec", "--recursive")


def test_every_namespace_exists_and_those_that_were_applied_are_listed(server):
    kubectl = Kubectl(server)
    lab = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lab", "labels": {"team": "vision"}}}
    assert "Active" in kubectl("get", "namespace", "lab")
    assert kubectl("apply", "-f", "-", text=lab) == "namespace/lab configured"
    kubectl("create", "namespace", "other")
    assert kubectl("get", "namespaces", "-l", "team=vision", "-o", "name") == "namespace/lab"
    kubectl("delete", "namespace", "lab")
    assert kubectl("get", "namespaces", "-o", "name") == "namespace/other"

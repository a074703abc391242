"""Muster's Kubernetes-style API, with stock clients."""

import hashlib
import json
import os
import random
import subprocess
import threading

import kubernetes
import pytest
import requests

from certificates import Authority
from harness import Server
from manifests import JOBS, Kubectl, deployment, ending, job, manifest, pod_spec, status, training
from rig import eventually

MERGE = {"Content-Type": "application/merge-patch+json"}


@pytest.fixture
def server(tmp_path):
    """Nothing runs, and it remembers few changes."""
    (tmp_path / "config").write_text("objectChangesKept: 12")
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "config") as running:
        yield running


def watch(server, **parameters):
    answer = server.rest("GET", JOBS, params={"watch": "true", "timeoutSeconds": 1, **parameters})
    return [json.loads(line) for line in answer.text.splitlines()]


def create(server, *names):
    for name in names:
        assert server.rest("POST", JOBS, job(name, suspend=True)).status_code == 201
        eventually(lambda name=name: "conditions" in status(server, f"job/{name}"), "its first step")


def test_kubectl_applies_gets_watches_and_deletes(up):
    kubectl = Kubectl(up)
    assert {"jobs.batch", "pods", "pytorchjobs.kubeflow.org"} < set(kubectl("api-resources", "-o", "name").split())
    with subprocess.Popen([*kubectl.words, "get", "jobs", "--watch"], stdout=subprocess.PIPE, text=True) as watching:
        try:
            assert kubectl("apply", "-f", "-", text=job("once", "true")) == "job.batch/once created"
            assert next(watching.stdout).split() == "NAME STATUS COMPLETIONS QUEUE CLUSTERS AGE".split()
            assert (
                next(line for line in watching.stdout if "Complete" in line).split()[:5]
                == "once Complete 1/1 default local".split()
            )
        finally:
            watching.kill()
    kubectl("wait", "--for=condition=Complete", "job/once")
    assert kubectl("apply", "-f", "-", text=job("once", "true")) == "job.batch/once unchanged"
    assert "spec.template cannot change" in kubectl("apply", "-f", "-", text=job("once", "false"), status=1)
    assert 'unknown field "spec.typo"' in kubectl("apply", "-f", "-", text=job("other", typo=1), status=1)
    assert "Pod Template" in kubectl("describe", "job", "once")

    for workers in (1, 2):
        kubectl("apply", "-f", "-", text=training("TFJob", "tf", Worker=(workers, ["sleep", "600"])))
    eventually(
        lambda: kubectl("get", "tfjob/tf", "-o", "jsonpath={.status.replicaStatuses.Worker.active}") == "2", "it"
    )
    assert kubectl("delete", "tfjobs,jobs", "--all").count("deleted") == 2
    assert kubectl("get", "all") == "No resources found in default namespace."
    assert 'jobs.batch "once" not found' in kubectl("get", "job", "once", status=1)


def test_kubectl_changes_a_deployment_in_each_of_its_ways(up):
    kubectl = Kubectl(up)
    sent = deployment("web", "sleep", "600")
    sent["spec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "A", "value": "1"},
        {"name": "B", "value": "2"},
    ]
    kubectl("apply", "-f", "-", text=sent)
    del sent["spec"]["template"]["spec"]["containers"][0]["env"][0]
    assert kubectl("apply", "-f", "-", text=sent).endswith("configured")
    kubectl("set", "image", "deployment/web", "main=other")
    kubectl("scale", "deployment/web", "--replicas=2")
    kubectl("label", "deployment/web", "tier=front")
    kubectl("patch", "deployment/web", "--type=json", "-p", '[{"op":"add","path":"/spec/minReadySeconds","value":1}]')
    kubectl("rollout", "restart", "deployment/web")
    assert "successfully rolled out" in kubectl("rollout", "status", "deployment/web")
    (stored,) = json.loads(kubectl("get", "deployments", "-l", "tier=front", "-o", "json"))["items"]
    (main,) = stored["spec"]["template"]["spec"]["containers"]
    assert (main["image"], main["env"], main["command"]) == ("other", [{"name": "B", "value": "2"}], ["sleep", "600"])
    assert stored["status"]["availableReplicas"] == 2
    kubectl("scale", "deployment/web", "--replicas=0", "--current-replicas=2")
    assert "has been modified" in kubectl("replace", "-f", "-", text=stored, status=1)
    assert "other managers" in kubectl("apply", "--server-side", "--field-manager=me", "-f", "-", text=sent, status=1)
    kubectl("apply", "--server-side", "--field-manager=me", "--force-conflicts", "-f", "-", text=sent)
    assert kubectl("get", "deploy/web", "-o", "jsonpath={.spec.replicas} {..containers[0].image}") == "0 alpine"


def test_pythons_client_watches_typed_and_custom_objects(up):
    connection = kubernetes.client.ApiClient(kubernetes.client.Configuration(f"http://{up.address}"))
    batch = kubernetes.client.BatchV1Api(connection)
    core = kubernetes.client.CoreV1Api(connection)
    custom = kubernetes.client.CustomObjectsApi(connection)
    place = ("kubeflow.org", "v1", "default", "pytorchjobs")

    def until(is_last, listing, *arguments):
        stream = kubernetes.watch.Watch().stream(listing, *arguments, timeout_seconds=60, allow_watch_bookmarks=True)
        return next(event["object"] for event in stream if is_last(event["raw_object"].get("status", {})))

    batch.create_namespaced_job("default", job("once", "true"))
    assert until(lambda it: "completionTime" in it, batch.list_namespaced_job, "default").status.succeeded == 1
    core.create_namespaced_pod("default", manifest("v1", "Pod", "p", pod_spec("false", restartPolicy="Never")))
    failed = until(lambda it: it.get("phase") == "Failed", core.list_pod_for_all_namespaces)
    assert failed.status.container_statuses[0].state.terminated.exit_code == 1
    custom.create_namespaced_custom_object(*place, training("PyTorchJob", "t", Master=(1, ["true"])))
    done = until(lambda it: "completionTime" in it, custom.list_namespaced_custom_object, *place)
    assert done["status"]["conditions"][-1]["reason"] == "PyTorchJobSucceeded"
    assert core.delete_namespaced_pod("p", "default").metadata.name == "p"
    assert batch.delete_namespaced_job("once", "default", propagation_policy="Background")["status"] == "Success"


def test_pages_share_a_version_until_it_is_forgotten(server):
    create(server, *"bcde")
    first = server.rest("GET", JOBS, params={"limit": 2}).json()
    whole = server.rest("GET", JOBS).json()["items"]
    server.rest("DELETE", f"{JOBS}/d")
    server.rest("PATCH", f"{JOBS}/e", {"metadata": {"labels": {"a": "b"}}}, headers=MERGE)
    create(server, "cc", "f")
    second = server.rest("GET", JOBS, params={"limit": 2, "continue": first["metadata"]["continue"]}).json()
    assert first["items"] + second["items"] == whole
    assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}
    create(server, *"ghij")
    assert server.rest("GET", JOBS, params={"continue": first["metadata"]["continue"]}).status_code == 410
    (error,) = watch(server, resourceVersion=first["metadata"]["resourceVersion"])
    assert (error["type"], error["object"]["code"], error["object"]["reason"]) == ("ERROR", 410, "Expired")


def test_a_filtered_watch_sees_objects_come_and_go_and_ends_with_a_bookmark(server):
    create(server, "a")
    start = server.rest("GET", JOBS).json()["metadata"]["resourceVersion"]
    labels = [{"tier": "x"}, {"more": "y"}, {"tier": "z"}, {"tier": None}, {"tier": "x"}]
    patched = [server.rest("PATCH", f"{JOBS}/a", {"metadata": {"labels": it}}, headers=MERGE).json() for it in labels]
    server.rest("DELETE", f"{JOBS}/a")
    events = watch(server, resourceVersion=start, labelSelector="tier in (x)", allowWatchBookmarks="true")
    assert [each["type"] for each in events] == ["ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED", "BOOKMARK"]
    assert [each["object"] for each in events[:2]] == patched[:2]
    last = {**patched[1]["metadata"], "resourceVersion": patched[2]["metadata"]["resourceVersion"]}
    assert events[2]["object"]["metadata"] == last
    create(server, "a", "b")
    later = watch(
        server, resourceVersion=events[-1]["object"]["metadata"]["resourceVersion"], fieldSelector="metadata.name=a"
    )
    assert [each["type"] for each in later] == ["ADDED", "MODIFIED"]
    assert later[0]["object"]["metadata"]["uid"] != last["uid"]
    *present, mark = watch(server, sendInitialEvents="true", resourceVersionMatch="NotOlderThan")
    assert [each["object"] for each in present] == server.rest("GET", JOBS).json()["items"]
    assert mark["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("k=1", "a"),
        ("k==2", "b"),
        ("k!=1", "bc"),
        ("k in (1, 2)", "ab"),
        ("k notin (2)", "ac"),
        ("k,k!=2", "a"),
        ("!k", "c"),
    ],
)
def test_label_selectors(server, selector, names):
    for name, labels in zip("abc", [{"k": "1"}, {"k": "2"}, {}], strict=True):
        server.rest("POST", JOBS, job(name, labels=labels))
    listed = server.rest("GET", "/apis/batch/v1/jobs", params={"labelSelector": selector}).json()
    assert (listed["kind"], "".join(each["metadata"]["name"] for each in listed["items"])) == ("JobList", names)


def test_bad_requests_get_a_status_that_names_the_cause(server):
    create(server, "a")
    for verb, path, options, code, cause in [
        ("GET", f"{JOBS}?labelSelector=k+in+(", {}, 400, "labelSelector"),
        ("GET", f"{JOBS}?fieldSelector=spec.x%3D1", {}, 400, "spec.x"),
        ("GET", f"{JOBS}?limit=-1", {}, 400, "limit"),
        ("GET", f"{JOBS}?continue=AAAA", {}, 400, "token"),
        ("GET", f"{JOBS}?watch=1&resourceVersion=99999", {}, 410, "beyond"),
        ("GET", "/apis/apps/v1/daemonsets", {}, 404, "does not serve"),
        ("POST", JOBS, {"body": job("a")}, 409, "already exists"),
        ("POST", JOBS, {"body": deployment("d")}, 400, "apiVersion"),
        ("POST", JOBS, {"body": [1]}, 400, "metadata.name"),
        ("POST", JOBS, {"data": "{"}, 400, "no JSON"),
        (
            "POST",
            JOBS,
            {"data": "k8s\0", "headers": {"Content-Type": "application/vnd.kubernetes.protobuf"}},
            400,
            "protobuf",
        ),
        ("POST", JOBS, {"body": job("b", completions=1, completionMode="x")}, 400, "spec.completionMode"),
        ("POST", JOBS, {"body": job("b", maxFailedIndexes=1)}, 422, "backoffLimitPerIndex"),
        ("PUT", f"{JOBS}/b", {"body": job("b")}, 404, "not found"),
        ("PUT", f"{JOBS}/a/status", {"body": job("a")}, 405, "status"),
        ("PATCH", f"{JOBS}/a", {"body": {}}, 415, "merge patch"),
        ("DELETE", f"{JOBS}/a", {"body": {"preconditions": {"uid": "other"}}}, 409, "modified"),
        ("DELETE", f"{JOBS}/a?propagationPolicy=Orphan", {}, 400, "orphaned"),
    ]:
        answer = server.rest(verb, path, **options)
        assert (answer.status_code, answer.json()["code"]) == (code, code) and cause in answer.json()["message"], (
            answer.text
        )
    warned = server.rest("POST", f"{JOBS}?dryRun=All", job("b", typo=1)).headers["Warning"]
    assert "spec.typo" in warned
    assert "spec.managedBy" in server.rest("POST", JOBS, job("b", managedBy="x")).json()["message"]
    server.rest("DELETE", f"{JOBS}/a", {"dryRun": ["All"]})
    assert [each["metadata"]["name"] for each in server.json("get", "jobs")] == ["a"]


def test_kubectl_signs_in_and_sees_only_its_queues(tmp_path):
    users = {name: {"tokenHashes": [hashlib.sha256(name.encode()).hexdigest()], "groups": [name]} for name in "abz"}
    (tmp_path / "auth").write_text(
        json.dumps({"tokenAuth": {"users": users}, "permissionGroupMapping": {"create_queue": ["z"]}})
    )
    authority = Authority(tmp_path)
    certificate, key = authority.issue("server", "/CN=server")
    with Server(
        tmp_path / "data", "embedded", "--auth", tmp_path / "auth", "--tls-cert", certificate, "--tls-key", key
    ) as server:
        server.client_flags = ["--ca-cert", authority.certificate]
        access = f"--server=https://{server.address}", f"--certificate-authority={authority.certificate}"
        a, b, stranger = (Kubectl(server, *access, f"--token={name}") for name in "abx")
        for name, kubectl in [("a", a), ("b", b)]:
            queue = json.dumps({"name": name, "priorityFactor": 1, "userOwners": [name]})
            server.run("queue", "create", "--file", "-", input=queue, env={"MUSTER_TOKEN": "z"})
            kubectl("apply", "-f", "-", text=job(name, labels={"muster/queue": name}))
        assert a("get", "jobs", "-o", "name") == "job.batch/a"
        events = a("get", "--raw", f"{JOBS}?watch=1&resourceVersion=1&timeoutSeconds=1").splitlines()
        assert {json.loads(line)["object"]["metadata"]["name"] for line in events} == {"a"}
        for words in ["get job b", "delete job b", "patch job b -p {}", "create -f -"]:
            assert "Forbidden" in a(*words.split(), text=job("c", labels={"muster/queue": "b"}), status=1)
        assert "must be logged in" in stranger("get", "jobs", status=1)
        assert [each["owner"] for each in server.json("jobs", "a", env={"MUSTER_TOKEN": "a"})] == ["a"]


class Informer(threading.Thread):
    """Lists once, and again only after a 410."""

    def __init__(self, server, selector):
        super().__init__(daemon=True)
        self.server = server
        self.selector = {"labelSelector": selector}
        self.cache = {}
        self.version = None
        self.lists = 0
        self.faults = []
        self.awake = threading.Event()
        self.is_done = False

    def run(self):
        while self.awake.wait() and not self.is_done:
            try:
                self.list() if self.version is None else self.watch()
            except requests.RequestException:
                threading.Event().wait(0.02)
            except AssertionError as fault:
                self.faults.append(fault)
                return

    def list(self):
        items = []
        token = ""
        while token is not None:
            page = self.server.rest("GET", JOBS, params={**self.selector, "limit": 2, "continue": token})
            page.raise_for_status()
            items = items + page.json()["items"]
            token = page.json()["metadata"].get("continue")
        self.cache = {each["metadata"]["name"]: each for each in items}
        self.version = int(page.json()["metadata"]["resourceVersion"])
        self.lists = self.lists + 1

    def watch(self):
        asked = {"watch": 1, "resourceVersion": self.version, "timeoutSeconds": 1, "allowWatchBookmarks": 1}
        with self.server.rest("GET", JOBS, params={**self.selector, **asked}, stream=True) as answer:
            answer.raise_for_status()
            for event in map(json.loads, answer.iter_lines()):
                kind = event["type"]
                metadata = event["object"]["metadata"]
                if kind == "ERROR":
                    self.version = None if event["object"]["code"] == 410 else self.version
                    return
                if kind != "BOOKMARK":
                    assert int(metadata["resourceVersion"]) > self.version, event
                    assert (self.cache.pop(metadata["name"], None) is None) == (kind == "ADDED"), event
                if kind in ("ADDED", "MODIFIED"):
                    self.cache[metadata["name"]] = event["object"]
                self.version = int(metadata["resourceVersion"])
                if not self.awake.is_set():
                    return


@pytest.mark.parametrize("seed", range(int(os.environ.get("INFORMER_SEEDS", "2"))))
def test_a_list_then_watch_cache_equals_the_server_across_restarts(tmp_path, log, seed):
    dice = random.Random(seed)
    (tmp_path / "config").write_text("objectChangesKept: 60")
    (tmp_path / "nodes").write_text("nodes: [{name: n, allocatable: {cpu: 2, memory: 1Gi}}]")
    with Server(tmp_path / "data", log, "--config", tmp_path / "config") as server:
        server.spawn("executor", "simulated", "--nodes", tmp_path / "nodes")

        def change(times):
            for _ in range(times):
                name = dice.choice("abcdefg")
                labels = {"tier": dice.choice("xyz"), "salt": str(dice.random())}
                server.rest("POST", JOBS, job(name, "sleep", "0.05", labels=labels, completions=dice.randint(1, 3)))
                server.rest(
                    "PATCH", f"{JOBS}/{dice.choice('abcdefg')}", {"metadata": {"labels": labels}}, headers=MERGE
                )
                if dice.random() < 0.3:
                    server.rest("DELETE", f"{JOBS}/{dice.choice('abcdefg')}")

        def is_equal(informer):
            assert not informer.faults
            items = server.rest("GET", JOBS, params=informer.selector).json()["items"]
            return informer.cache == {each["metadata"]["name"]: each for each in items}

        steady, sleepy = informers = Informer(server, ""), Informer(server, "tier!=z")
        for informer in informers:
            informer.awake.set()
            informer.start()
        for end in [server.kill, server.stop, server.kill]:
            change(dice.randint(2, 5))
            end()
            server.start()
            change(2)
            eventually(lambda: all(map(is_equal, informers)), "equal caches")
        assert steady.lists == 1, "a restart has lost the history"
        sleepy.awake.clear()
        change(90)
        sleepy.awake.set()
        eventually(lambda: all(map(is_equal, informers)), "equal caches")
        assert sleepy.lists > 1
        for each in server.json("get", "jobs"):
            assert ending(server, f"job/{each['metadata']['name']}") == "Complete"
        eventually(lambda: all(map(is_equal, informers)), "equal caches")
        steady.is_done = sleepy.is_done = True

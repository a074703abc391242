"""A Job has the same status in Muster as under a real kube-controller-manager, after each step of seeded scenarios.

On Kubernetes the test plays the kubelet. In Muster the pods are real processes, which wait to be told their exit code.
"""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster import ADMIN_TOKEN, TOOLS, Cluster
from harness import Server
from manifests import JOBS, job
from rig import eventually

SEEDS = range(24)
PODS = "/api/v1/namespaces/default/pods"
MERGE = {"Content-Type": "application/merge-patch+json"}
# Each failure costs a back-off of 10 s or more on both sides.
MOST_FAILURES = 2
# In a command, `$$` stands for one `$`.
WAIT_FOR_CODE = 'pipe="$0/${JOB_COMPLETION_INDEX:-0}.$$$$"; mkfifo "$pipe"; read -r code < "$pipe"; exit "$code"'


class KubernetesJob:
    def __init__(self, cluster, manifest):
        self.name = manifest["metadata"]["name"]
        self.call = cluster.call
        assert (answer := self.call("POST", JOBS, manifest)).ok, answer.text

    def pods(self):
        """Each pod that runs, as its index and a handle."""
        running = []
        for pod in self.call("GET", f"{PODS}?labelSelector=job-name={self.name}").json()["items"]:
            metadata = pod["metadata"]
            if pod["status"]["phase"] == "Pending" and "deletionTimestamp" in metadata:
                self.end(metadata["name"], 143)
            elif pod["status"]["phase"] == "Pending":
                index = metadata.get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0)
                running.append((int(index), metadata["name"]))
        return sorted(running)

    def end(self, pod, code):
        main = {"name": "main", "image": "", "imageID": "", "state": {"terminated": {"exitCode": code}}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [main]}
        self.call("PATCH", f"{PODS}/{pod}/status", {"status": status}, **MERGE)


class MusterJob:
    def __init__(self, server, manifest, pipes):
        self.name = manifest["metadata"]["name"]
        self.call = lambda verb, path, body=None, **headers: server.rest(verb, path, body, headers=headers)
        self.pipes = pipes
        assert (answer := self.call("POST", JOBS, manifest)).ok, answer.text

    def pods(self):
        alive = [pipe for pipe in self.pipes.iterdir() if Path("/proc", pipe.suffix[1:]).exists()]
        return sorted((int(pipe.stem), pipe) for pipe in alive)

    def end(self, pipe, code):
        pipe.write_text(f"{code}\n")
        pipe.unlink()


def view(side):
    """What the two must agree on."""
    status = side.call("GET", f"{JOBS}/{side.name}").json().get("status", {})
    conditions = {each["type"]: (each["status"], each["reason"]) for each in status.get("conditions", [])}
    return {
        **{count: status.get(count, 0) for count in ("active", "succeeded", "failed")},
        **{indexes: status.get(indexes, "") for indexes in ("completedIndexes", "failedIndexes")},
        "hasCompletionTime": "completionTime" in status,
        "conditions": conditions,
        "pods": [index for index, _ in side.pods()],
    }


def is_finished(seen):
    return bool({"Complete", "Failed"} & seen["conditions"].keys())


def pods_wanted(spec, seen):
    """How many pods a Job has once no back-off holds any of them up."""
    if is_finished(seen) or spec.get("suspend"):
        return 0
    if "completions" not in spec:
        return seen["active"] if seen["succeeded"] else spec["parallelism"]
    failed_indexes = len(seen["failedIndexes"].split(",")) if seen["failedIndexes"] else 0
    return min(spec["parallelism"], spec["completions"] - seen["succeeded"] - failed_indexes)


def random_spec(chance):
    spec = {"parallelism": chance.randint(1, 3), "backoffLimit": chance.randint(0, 2)}
    if chance.random() < 0.85:
        spec["completions"] = chance.randint(1, 5)
    actions = ["FailJob", "Ignore", "Count"]
    if "completions" in spec and chance.random() < 0.6:
        spec["completionMode"] = "Indexed"
        if chance.random() < 0.5:
            del spec["backoffLimit"]
            spec["backoffLimitPerIndex"] = chance.randint(0, 1)
            actions.append("FailIndex")
            if chance.random() < 0.4:
                spec["maxFailedIndexes"] = chance.randint(0, 1)
        if chance.random() < 0.4:
            rules = [{"succeededCount": chance.randint(1, spec["completions"])}, {"succeededIndexes": "0"}]
            spec["successPolicy"] = {"rules": [chance.choice(rules)]}
    if chance.random() < 0.5:
        codes = {"operator": chance.choice(["In", "NotIn"]), "values": [42]}
        spec["podFailurePolicy"] = {"rules": [{"action": chance.choice(actions), "onExitCodes": codes}]}
    return spec


def agreed_view(sides, spec, story):
    views = []

    def agree():
        views[:] = map(view, sides)
        seen = views[0]
        is_at_rest = seen["active"] == len(seen["pods"]) == pods_wanted(spec, seen)
        return views[0] == views[1] and is_at_rest and (seen["active"] or is_finished(seen) or spec.get("suspend"))

    try:
        eventually(agree, "the same status", 75)
    except AssertionError:
        pytest.fail(f"after {story}\nKubernetes has {views[0]}\nand Muster has {views[1]}")
    return views[0]


def play(seed, cluster, server, folder):
    """Returns the reason with which the Job ended."""
    chance = random.Random(seed)
    # One Job is left alone until its deadline.
    spec = random_spec(chance) if seed else {"parallelism": 2, "completions": 2, "activeDeadlineSeconds": 15}
    (pipes := folder / str(seed)).mkdir()
    manifest = job(f"seed-{seed}", "sh", "-c", WAIT_FOR_CODE, str(pipes), **spec)
    sides = KubernetesJob(cluster, manifest), MusterJob(server, manifest, pipes)
    story = [json.dumps(spec)]
    failures = 0

    def patch(**change):
        story.append(change)
        spec.update(change)
        for side in sides:
            assert side.call("PATCH", f"{JOBS}/{side.name}", {"spec": change}, **MERGE).ok

    while not is_finished(seen := agreed_view(sides, spec, story)):
        step = chance.random()
        if "activeDeadlineSeconds" in spec:
            eventually(lambda: is_finished(view(sides[0])), "the deadline")
        elif spec.get("suspend"):
            patch(suspend=False)
        elif step < 0.1 and ("completions" in spec or not seen["succeeded"]):
            patch(suspend=True)
        elif step < 0.2 and spec["parallelism"] < 4:
            patch(parallelism=spec["parallelism"] + 1)
        else:
            place = chance.randrange(seen["active"])
            code = chance.choice([0, 0, 1, 42]) if failures < MOST_FAILURES else 0
            failures += bool(code)
            story.append(f"pod {seen['pods'][place]} exits with {code}")
            for side in sides:
                side.end(side.pods()[place][1], code)
    return seen["conditions"].get("Complete", seen["conditions"].get("Failed"))[1]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as running:
        server = {"server": f"https://{running.address}", "certificate-authority": str(running.authority.certificate)}
        config = {
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
        flags = ["--controllers=job-controller", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"]
        with (tmp_path / "manager.log").open("w") as log:
            words = [TOOLS / "kube-controller-manager", f"--kubeconfig={kubeconfig}", *flags]
            manager = subprocess.Popen(words, stderr=log)
        yield running
        manager.kill()
        manager.wait()


def test_a_job_has_the_status_that_kubernetes_gives_it(tmp_path, cluster):
    with (
        Server(tmp_path / "data", "embedded", "--resource", "cpu=64", "--resource", "memory=64Gi", command="up") as up,
        ThreadPoolExecutor(len(SEEDS)) as threads,
    ):
        reasons = set(threads.map(lambda seed: play(seed, cluster, up, tmp_path), SEEDS))
    assert reasons >= {"CompletionsReached", "BackoffLimitExceeded", "DeadlineExceeded", "SuccessPolicy"}
    assert reasons >= {"PodFailurePolicy", "FailedIndexes"}

"""In seeded scenarios, a pod may use the same nodes here as under a real kube-scheduler.

An extender, which is a web hook that kube-scheduler calls after its own filters, is told the feasible nodes and turns
them all down. Muster's are found one by one: the pod prefers the nodes that it has not been on yet.
"""

import json
import os
import random
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster import ADMIN_TOKEN, TOOLS, Cluster
from harness import Server, web
from rig import HOSTNAME, eventually

NODES = 6
RUNNING_PODS = 9
PROBES = 25
NAMESPACES = ["ours", "theirs"]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Scenario:
    """Draws nodes and pods from few enough values that they often meet."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.prefix = f"s{seed}"
        self.count = 0
        self.nodes = [self.node(f"{self.prefix}-n{index}") for index in range(NODES)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, chance, **fields):
        return {name: value for name, value in fields.items() if self.random.random() < chance}

    def node(self, name):
        labels = {HOSTNAME: name, **self.some(0.85, zone=self.pick("a", "b", "c"), disk=self.pick("ssd", "hdd"))}
        taint = {"key": "special", "effect": self.pick("NoSchedule", "NoExecute")}
        allocatable = {"cpu": self.pick("2", "4"), "memory": "8Gi", "pods": self.pick("2", "20", "20", "20")}
        return {"name": name, "labels": labels, "allocatable": allocatable, **self.some(0.15, taints=[taint])}

    def selection(self):
        app = self.pick("x", "y")
        expression = self.pick(
            {"key": "app", "operator": self.pick("In", "NotIn"), "values": [app]},
            {"key": "tier", "operator": self.pick("Exists", "DoesNotExist")},
        )
        selector = self.pick(*[{"matchLabels": {"app": app}}] * 3, *[{"matchExpressions": [expression]}] * 2, {}, None)
        if selector is None:
            return {}
        return {"labelSelector": selector, **self.some(0.25, matchLabelKeys=["version"])}

    def term(self):
        term = {"topologyKey": self.pick(HOSTNAME, "zone", "zone", "disk"), **self.selection()}
        if "labelSelector" in term and "matchLabelKeys" not in term:
            term |= self.some(0.2, mismatchLabelKeys=["version"])
        by_name = {"matchLabels": {"kubernetes.io/metadata.name": self.pick(*NAMESPACES)}}
        return term | self.some(0.25, namespaces=[self.pick(*NAMESPACES)], namespaceSelector=self.pick({}, by_name))

    def spread(self, key):
        policies = {policy: self.pick("Honor", "Ignore") for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
        options = self.some(0.4, minDomains=self.pick(2, 3, 4), **policies)
        skew = self.pick(1, 1, 1, 2)
        return {
            "topologyKey": key,
            "maxSkew": skew,
            "whenUnsatisfiable": "DoNotSchedule",
            **self.selection(),
            **options,
        }

    def pod(self, chance_of_rule):
        self.count += 1
        port = {"containerPort": 80, "hostPort": 80}
        port |= self.some(0.3, protocol="UDP", hostIP=self.pick("0.0.0.0", "10.0.0.1", "10.0.0.2"))
        container = {"name": "main", "image": "alpine", "command": ["sleep", "3600"], **self.some(0.25, ports=[port])}
        container |= self.some(0.7, resources={self.pick("requests", "limits"): {"cpu": self.pick("100m", "500m")}})
        rules = {kind: {REQUIRED: [self.term() for _ in range(self.pick(1, 1, 2))]} for kind in ("near", "apart")}
        keys = self.random.sample([HOSTNAME, "zone", "disk"], self.pick(1, 1, 2))
        spec = {
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "affinity": self.some(chance_of_rule, podAntiAffinity=rules["apart"])
            | self.some(chance_of_rule * 0.7, podAffinity=rules["near"]),
            **self.some(chance_of_rule * 1.3, topologySpreadConstraints=[self.spread(key) for key in keys]),
            **self.some(0.15, nodeSelector={"disk": "ssd"}, resources={"requests": {"cpu": "1500m"}}),
            **self.some(0.3, tolerations=[{"key": "special", "operator": "Exists"}]),
        }
        labels = {"app": self.pick("x", "x", "y"), **self.some(0.6, tier="web", version=self.pick("1", "2"))}
        namespace = self.pick("ours", "ours", "ours", "theirs")
        metadata = {"name": f"{self.prefix}-p{self.count}", "namespace": namespace, "labels": labels}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def pods_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"


def checked(answer):
    assert answer.ok, answer.text
    return answer.json()


class Kubernetes:
    """A kube-scheduler that binds nothing."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.feasible = feasible = {}

        class Extender(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                feasible.setdefault(asked["Pod"]["metadata"]["name"], set(asked["NodeNames"]))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"NodeNames": []}')

            def log_message(self, *_):
                pass

        self.extender = ThreadingHTTPServer(("127.0.0.1", 0), Extender)
        threading.Thread(target=self.extender.serve_forever, daemon=True).start()
        for name in NAMESPACES:
            self.send("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        self.process = None

    def send(self, verb, path, body=None):
        return checked(self.cluster.call(verb, path, body))

    def start_scheduler(self):
        """It schedules nothing until it has listed the nodes and the pods, so it has seen all that exist by now."""
        cluster = self.cluster
        server = {"server": f"https://{cluster.address}", "certificate-authority": str(cluster.authority.certificate)}
        access = {
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (cluster.directory / "access.json").write_text(json.dumps(access))
        url = f"http://127.0.0.1:{self.extender.server_port}"
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.directory / "access.json")},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
        }
        (cluster.directory / "scheduler.json").write_text(json.dumps(settings))
        words = [TOOLS / "kube-scheduler", "--secure-port=0", f"--config={cluster.directory / 'scheduler.json'}"]
        with (cluster.directory / "kube-scheduler.log").open("a") as log:
            self.process = subprocess.Popen(words, stdout=log, stderr=log)

    def feasible_nodes(self, nodes, running, probes):
        for node in nodes:
            metadata = {"name": node["name"], "labels": node["labels"]}
            status = {"capacity": node["allocatable"], "allocatable": node["allocatable"]}
            spec = {"taints": node.get("taints", [])}
            self.send("POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": status})
        for pod, node in running:
            self.send("POST", pods_path(pod), {**pod, "spec": {**pod["spec"], "nodeName": node}})
        for pod in probes:
            self.send("POST", pods_path(pod), pod)
        self.start_scheduler()

        def have_all_been_tried():
            assert self.process and self.process.poll() is None, f"see the logs in {self.cluster.directory}"
            pods = self.send("GET", "/api/v1/pods?fieldSelector=spec.nodeName=")["items"]
            reasons = [each["reason"] for pod in pods for each in pod["status"].get("conditions", [])]
            return reasons == ["Unschedulable"] * len(probes)

        eventually(have_all_been_tried, "kube-scheduler to try each pod", 120)
        return [self.feasible.get(pod["metadata"]["name"], set()) for pod in probes]

    def clear(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        for name in NAMESPACES:
            self.send("DELETE", f"/api/v1/namespaces/{name}/pods?gracePeriodSeconds=0")
        self.send("DELETE", "/api/v1/nodes")


class Muster:
    def __init__(self, server, nodes):
        self.session = web()
        self.url = f"http://{server.address}"
        self.names = {node["name"] for node in nodes}
        file = server.data.parent / "nodes.json"
        file.write_text(json.dumps({"nodes": nodes}))
        server.spawn("executor", "simulated", "--name", "simulated", "--nodes", file)
        eventually(lambda: len(server.json("nodes")) == len(nodes), "the nodes")

    def send(self, verb, path, body=None):
        return checked(self.session.request(verb, self.url + path, json=body, timeout=60))

    def jobs(self, pod):
        job_set = f"pods/{pod['metadata']['namespace']}/{pod['metadata']['name']}"
        return self.send("GET", f"/v1/muster/jobs?queue=default&jobSet={job_set}").get("jobs", [])

    def start(self, pod, preferred):
        """Returns the node that the pod has got, or nothing if it must wait."""
        expression = {"key": HOSTNAME, "operator": "In", "values": sorted(preferred)}
        preference = {PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [expression]}}]}
        spec = {**pod["spec"], "affinity": {**pod["spec"]["affinity"], "nodeAffinity": preference}}
        self.send("POST", pods_path(pod), {**pod, "spec": spec})
        (job,) = eventually(lambda: self.jobs(pod), "the pod's job")

        def outcome():
            reasons = self.send("GET", f"/v1/muster/jobs/{job['jobId']}/explanation").get("reasons", [])
            node = self.jobs(pod)[0].get("node")
            return [node] if node or all(each["code"] != "FITS_NOW" for each in reasons) else []

        return eventually(outcome, "the pod to start")[0]

    def delete(self, pod):
        self.send("DELETE", f"{pods_path(pod)}/{pod['metadata']['name']}")
        eventually(lambda: self.jobs(pod)[0]["state"] == "CANCELLED", "the pod to go")

    def feasible_nodes(self, pod):
        found = set()
        while found != self.names:
            copy = {**pod, "metadata": {**pod["metadata"], "name": f"{pod['metadata']['name']}-{len(found)}"}}
            node = self.start(copy, self.names - found)
            self.delete(copy)
            if not node or node in found:
                break
            found.add(node)
        return found


@pytest.fixture
def kubernetes(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        kubernetes = Kubernetes(cluster)
        with kubernetes.extender:
            yield kubernetes
            kubernetes.clear()
            kubernetes.extender.shutdown()


def test_a_pod_has_the_same_feasible_nodes(tmp_path, kubernetes):
    """The scenarios share one API server. Set `SEEDS=0..50` in the environment to try more."""
    for seed in range(*map(int, os.environ.get("SEEDS", "0..4").split(".."))):
        with Server(tmp_path / f"data-{seed}") as server:
            compare(Scenario(seed), server, kubernetes)
        kubernetes.clear()


def compare(scenario, server, kubernetes):
    muster = Muster(server, scenario.nodes)
    running = []
    while len(running) < RUNNING_PODS and scenario.count < 4 * RUNNING_PODS:
        pod = scenario.pod(0.2)
        if node := muster.start(pod, [scenario.pick(*scenario.nodes)["name"]]):
            running.append((pod, node))
        else:
            muster.delete(pod)

    probes = [scenario.pod(0.4) for _ in range(PROBES)]
    expected = kubernetes.feasible_nodes(scenario.nodes, running, probes)
    assert len({frozenset(nodes) for nodes in expected}) > 3, "the scenario tells too little"
    for pod, nodes in zip(probes, expected, strict=True):
        assert muster.feasible_nodes(pod) == nodes, json.dumps([pod, scenario.nodes, running])

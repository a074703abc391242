"""The commands of the compose file and of the Kubernetes manifests, as processes. No container is run."""

import contextlib
import json
import os
import re
import subprocess
import uuid
from collections import defaultdict

import yaml

from certificates import Authority
from harness import BINARY, ROOT, json_lines, lasting_address, muster
from topics import broker


@contextlib.contextmanager
def running(words):
    process = subprocess.Popen([BINARY, *words], stdout=subprocess.PIPE, text=True)
    try:
        assert words[0] != "serve" or process.stdout.readline().startswith("listening on")
        yield process
    finally:
        process.kill()
        process.wait()


def test_the_compose_file(tmp_path):
    checked = subprocess.run(["docker-compose", "config"], cwd=ROOT, capture_output=True, text=True, check=True)
    services = yaml.safe_load(checked.stdout)["services"]
    addresses = defaultdict(lasting_address)

    def on_loopback(text, service):
        """Each container's port becomes a port of this machine, and each of its volumes a directory."""
        own = {"0.0.0.0": service, "127.0.0.1": service}
        text = re.sub(r"([\w.-]+):(\d+)", lambda found: addresses[own.get(found[1], found[1]), found[2]], text)
        for volume, path, _ in (each.split(":") for each in services[service]["volumes"]):
            text = text.replace(f"={path}", f"={tmp_path / volume}")
        return text

    variables = services["kafka"]["environment"].items()
    properties = {
        name[6:].lower().replace("_", "."): on_loopback(value, "kafka")
        for name, value in variables
        if name.startswith("KAFKA_")
    }
    with broker(tmp_path / "kafka", properties), contextlib.ExitStack() as stack:
        first, _, _ = (
            stack.enter_context(running([on_loopback(word, name) for word in services[name]["command"]]))
            for name in ["muster-1", "muster-2", "executor"]
        )
        both = "--server", f"{addresses['muster-1', '50051']},{addresses['muster-2', '50051']}"
        assert muster(*both, "run", "echo", "hello").stdout == "hello\n"
        first.kill()
        assert muster(*both, "run", "echo", "again").stdout == "again\n"


def test_the_kubernetes_manifests(tmp_path):
    objects = {each["kind"]: each for each in yaml.safe_load_all((ROOT / "deploy/kubernetes/muster.yaml").read_text())}
    (container,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    authority = Authority(tmp_path)
    (token,) = json_lines("auth", "new-token")
    certificate, key = authority.issue("server", "/CN=muster")
    users = {"tokenAuth": {"users": {"ada": {"tokenHashes": [token["hash"]]}}}}
    files = {
        "auth": {"auth.yaml": json.dumps({**users, "permissionGroupMapping": {"view_cluster": ["everyone"]}})},
        "tls": {
            "tls.crt": certificate.read_text(),
            "tls.key": key.read_text(),
            "ca.crt": authority.certificate.read_text(),
        },
        "config": objects["ConfigMap"]["data"],
        "kafka": {"kafka.properties": "security.protocol=PLAINTEXT"},
        "data": {},
    }
    for volume, contents in files.items():
        (directory := tmp_path / mounts[volume][1:]).mkdir(parents=True)
        for name, text in contents.items():
            (directory / name).write_text(text)
    address = lasting_address()
    log = f"{os.environ['MUSTER_KAFKA']}/{uuid.uuid4().hex}"
    words = [re.sub(r"=.*:50051", f"={address}", word).replace("=/", f"={tmp_path}/") for word in container["args"]]
    with running([word.replace("kafka:9092/muster", log) for word in words]):
        status = "--server", address, "--ca-cert", authority.certificate, "status"
        assert "needs credentials" in muster(*status, status=1).stderr
        assert (
            json_lines(*status, env={"MUSTER_TOKEN": token["token"]})[0]["leaders"]["publisher"]["address"] == address
        )

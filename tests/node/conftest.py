"""Fixtures for the tests on a real kubelet. They share one node, and so run one after another."""

import json
import shutil

import pytest
import yaml

from harness import configured
from kubelet import MANIFEST
from real_node import RealExecutor, kubectl, rig


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def shipped():
    """Applies the executor's manifest, all but its Deployment, and gives a way to do so again."""
    items = [each for each in yaml.safe_load_all(MANIFEST.read_text()) if each["kind"] != "Deployment"]

    def apply():
        kubectl("apply", "-f", "-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    apply()
    return apply


@pytest.fixture(scope="session")
def helper_image():
    rig("image", "helper", shutil.which("kubectl"))


@pytest.fixture
def server(tmp_path):
    killed = {"name": "killed", "rules": [{"onExitCodes": {"operator": "In", "values": [137]}}]}
    with configured(tmp_path, {"errorCategories": [killed]}, "embedded", "serve") as running:
        yield running


@pytest.fixture
def executor(shipped, server, tmp_path):
    running = RealExecutor(server, tmp_path)
    yield running
    running.kill()
    kubectl("delete", "pods", "--all", "--now", "--wait=false")

"""An API server for each file of tests on the Kubernetes executor, and a node for each test."""

import pytest

from cluster import Cluster
from kubelet import Kubelet, install


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kubernetes") / "cluster") as running:
        yield install(running)


@pytest.fixture
def node(cluster):
    with Kubelet(cluster) as running:
        yield running

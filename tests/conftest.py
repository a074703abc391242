"""Fixtures that every kind of Python test may use."""

import pytest

import harness
from topics import Topics


@pytest.fixture(params=harness.LOGS)
def log(request):
    return request.param


@pytest.fixture
def up(tmp_path):
    with harness.Server(tmp_path / "data", "embedded", "--resource", "cpu=2", command="up") as server:
        yield server


@pytest.fixture
def server(tmp_path):
    with harness.Server(tmp_path / "data") as running:
        yield running


@pytest.fixture
def cell(tmp_path):
    """A server on Kafka that runs its jobs, and its topics."""
    with harness.Server(tmp_path / "data", "kafka", command="up") as server:
        yield server, Topics(server)

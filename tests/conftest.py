"""Fixtures that every kind of Python test may use."""

import pytest

import harness
import s3
from rig import unique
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


@pytest.fixture(scope="module")
def s3_address():
    with s3.s3_server() as address:
        yield address


@pytest.fixture
def bucket(s3_address, monkeypatch):
    """An empty bucket, which this process and all that it starts can reach."""
    # The import takes a moment, which the other tests are spared.
    import boto3

    for name, value in s3.environment_for(s3_address).items():
        monkeypatch.setenv(name, value)
    return boto3.Session().resource("s3").create_bucket(Bucket=unique("bucket"))

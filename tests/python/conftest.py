"""Fixtures for the tests of the Python package."""

import pytest

import muster


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The caller's directory. The caller has none of the settings of whoever runs the tests."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "SERVER CONTEXT ARMADACTL_CONFIG TOKEN TOKEN_FILE USER PASSWORD CA_CERT CLIENT_CERT CLIENT_KEY".split():
        monkeypatch.delenv(f"MUSTER_{name}", raising=False)
    return folder


@pytest.fixture
def client(up):
    return muster.Client(up.address)

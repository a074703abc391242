"""The Python package chooses its server and signs in as the command line does."""

import json
from pathlib import Path

import pytest

import harness
import muster
from certificates import Authority
from provider import AUDIENCE, Provider
from team import Team, files_with


@pytest.fixture
def team(tmp_path, monkeypatch):
    with Team(tmp_path, command="up") as server:
        monkeypatch.setenv("MUSTER_SERVER", server.address)
        yield server


def guarded(tmp_path, settings, *flags):
    (tmp_path / "auth").write_text(json.dumps(settings))
    return harness.Server(tmp_path / "data", "embedded", "--auth", tmp_path / "auth", *flags)


def name_on_both():
    """Returns who the caller is, which the package and the command line must agree on."""
    name = muster.Client().whoami()
    assert harness.json_lines("auth", "whoami")[0]["name"] == name
    return name


def test_tokens_come_from_arguments_then_a_file_then_a_variable(team, tmp_path, monkeypatch):
    with pytest.raises(muster.Unauthenticated):
        muster.Executor()
    monkeypatch.setenv("MUSTER_TOKEN", "token-of-owner")
    assert name_on_both() == "owner"
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbftoken-of-teammate\r\n")
    monkeypatch.setenv("MUSTER_TOKEN_FILE", str(tmp_path / "token"))
    assert name_on_both() == "teammate"
    with pytest.raises(muster.PermissionDenied):
        muster.Client(token="token-of-stranger").submit(["true"], queue="team")

    client = muster.Client()
    assert client.whoami() == "teammate"
    (tmp_path / "token").write_text("token-of-watcher")
    team.revoke("teammate")
    assert client.whoami() == "watcher"


def test_functions_take_the_right_to_watch_and_their_arguments_stay_private(team, tmp_path):
    team.grant(teammate=["submit"])
    client = muster.Client(token="token-of-teammate")
    job = client.submit(["echo", "mine"], queue="team")
    job.wait()
    assert job.output().stdout == b"mine\n"
    with muster.Executor(client, queue="team") as executor, pytest.raises(muster.PermissionDenied, match="watch"):
        executor.submit(abs, 1).result()

    client = muster.Client(token="token-of-owner")
    with muster.Executor(client, queue="team") as executor:
        assert list(executor.map(len, ["a private argument", ""])) == [18, 0]
    team.stop()
    assert not files_with(tmp_path / "data", "a private argument")


def test_a_password_over_tls_and_a_client_certificate(tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("server", "/CN=server")
    users = {"ada": {"passwordHash": harness.muster("auth", "hash-password", input="pä:ss\n").stdout.strip()}}
    flags = "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", authority.certificate
    with guarded(tmp_path, {"basicAuth": {"users": users}}, *flags) as server:
        with pytest.raises(muster.Unreachable, match="certificate verify failed"):
            muster.Client(f"https://{server.address}").whoami()
        own_certificate, own_key = authority.issue("robot", "/CN=robot")
        variables = {"SERVER": server.address, "CA_CERT": authority.certificate}
        for name, value in {**variables, "CLIENT_CERT": own_certificate, "CLIENT_KEY": own_key}.items():
            monkeypatch.setenv(f"MUSTER_{name}", str(value))
        assert name_on_both() == "robot"
        monkeypatch.setenv("MUSTER_USER", "ada")
        monkeypatch.setenv("MUSTER_PASSWORD", "pä:ss")
        assert name_on_both() == "ada"


def test_a_context_signs_in_through_the_command_line_and_only_to_its_own_server(tmp_path, monkeypatch):
    other = harness.lasting_address()
    with Provider() as provider:
        open_id = {"providerUrl": provider.url, "clientId": AUDIENCE}
        with guarded(tmp_path, {"openIdAuth": open_id, "anonymousAuth": True}, "--also-listen", other) as server:
            place = {"armadaUrl": server.address, "forceNoTls": True}
            contexts = {
                "main": {**place, "openIdClientCredentialsAuth": {**open_id, "clientSecret": "secret"}},
                "wrong": {**place, "openIdClientCredentialsAuth": open_id},
            }
            (tmp_path / ".armadactl.yaml").write_text(json.dumps({"currentContext": "main", "contexts": contexts}))
            (tmp_path / "bin").mkdir()
            monkeypatch.setenv("PATH", str(tmp_path / "bin"))
            with pytest.raises(muster.ConfigurationError, match="not on the PATH"):
                muster.Client()
            assert muster.Client(other).whoami() == "anonymous"

            (tmp_path / "bin" / "muster").symlink_to(Path(harness.BINARY).resolve())
            assert name_on_both() == muster.Client(server.address).whoami() == "client_credentials"
            assert muster.Client(token=provider.token()).whoami() == "ada"
            with pytest.raises(muster.Unauthenticated, match="those are not the credentials"):
                muster.Client(context="wrong")
            with pytest.raises(muster.ConfigurationError, match="no context"):
                muster.Client(context="absent")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"user": "ada"}, "needs a password"),
        ({"token": "two\nlines"}, "not one line"),
        ({"token_file": "absent"}, "cannot read the token"),
        ({"ca_cert": "absent"}, "cannot set up TLS with absent"),
        ({"client_cert": "alone"}, "together"),
    ],
)
def test_settings_that_cannot_work_say_why(settings, cause):
    with pytest.raises(muster.ConfigurationError, match=cause):
        muster.Client(harness.lasting_address(), **settings).whoami()

"""Secrets and config maps: who may use them, how jobs get them, and that a value can be erased."""

import base64
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import wire
from harness import NoStart, Server, command_job, muster, submit
from manifests import Kubectl, apply
from rig import Executor, eventually, node
from team import GROUPS, Team, files_with

VALUE = "marked-secret-51b2e8"
SECRETS = "/api/v1/namespaces/default/secrets"


def data(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def from_secret(name="db", key="token", **more):
    return {"env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": name, "key": key, **more}}}]}


def printing():
    return command_job("sh", "-c", "echo $TOKEN", container=from_secret())


def output(server, job):
    return server.run("logs", *submit(server, job, flags=["--wait"])).stdout


def values(server, name="db"):
    return {key: base64.b64decode(it) for key, it in server.rest("GET", f"{SECRETS}/{name}").json()["data"].items()}


def stored(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_processes_get_variables_as_in_kubernetes(up):
    apply(up, data("Secret", "db", stringData={"token": VALUE, "A": "secret"}, data={"bytes": "/wA="}))
    apply(up, data("ConfigMap", "plain", data={"A": "from the map", "B": "$(A)"}))
    sources = [{"configMapRef": {"name": "plain"}, "prefix": "MAP_"}, {"secretRef": {"name": "no", "optional": True}}]
    own = [{"name": "MAP_A", "value": "own and $(TOKEN)"}]
    container = {"envFrom": sources, "env": from_secret()["env"] + own}
    assert output(up, command_job("sh", "-c", 'echo "$MAP_A|$MAP_B"', container=container)) == f"own and {VALUE}|$(A)\n"
    optional = from_secret(key="absent", optional=True)
    assert output(up, command_job("sh", "-c", "echo ${TOKEN-unset}", container=optional)) == "unset\n"
    for container, cause in [
        (from_secret("absent"), 'no secret "absent" in namespace "default"'),
        (from_secret(key="absent"), 'has no key "absent"'),
        (from_secret(key="bytes"), "is not text"),
    ]:
        assert cause in up.wait_for(*submit(up, command_job("true", container=container)), "failed")["reason"]


@pytest.mark.parametrize("user", [[], ["--user", "nobody"]])
def test_processes_get_volumes_that_nobody_else_sees(server, user):
    apply(
        server, data("Secret", "db", stringData={"token": VALUE}), data("ConfigMap", "plain", data={"a": "1", "b": "2"})
    )
    both = [{"secret": {"name": "db"}}, {"configMap": {"name": "plain", "items": [{"key": "a", "path": "sub/a"}]}}]
    volumes = [
        {"name": "both", "projected": {"sources": both, "defaultMode": 0o400}},
        {"name": "plain", "configMap": {"name": "plain"}},
    ]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        server.spawn("executor", "local", "--data", f"{folder}/executor", "--no-limits", *user)
        mounts = [{"name": "both", "mountPath": f"{folder}/at"}, {"name": "plain", "mountPath": "b", "subPath": "b"}]
        script = f"cat {folder}/at/token {folder}/at/sub/a b; stat -c ' %a' {folder}/at/token; id -un"
        job = command_job("sh", "-c", script, container={"volumeMounts": mounts}, volumes=volumes)
        assert output(server, job).split() == [f"{VALUE}12", "400", (user or ["root"])[-1]]
        assert os.listdir(f"{folder}/at") == [] and not list(Path(folder).rglob("token"))

        escape = [{"name": "it", "secret": {"secretName": "db", "items": [{"key": "token", "path": "../../x"}]}}]
        job = command_job("true", container={"volumeMounts": [{"name": "it", "mountPath": "it"}]}, volumes=escape)
        assert "leads out of its volume" in server.wait_for(*submit(server, job), "failed")["reason"]


def test_kubectl_creates_applies_and_deletes_them(server):
    kubectl = Kubectl(server)
    kubectl("create", "secret", "generic", "made", f"--from-literal=token={VALUE}")
    kubectl("create", "configmap", "plain", "--from-literal=a=b")
    assert (
        values(server, "made") == {"token": VALUE.encode()}
        and kubectl("get", "cm/plain", "-o=jsonpath={.data.a}") == "b"
    )
    for keys in [["a", "b"], ["b"]]:
        kubectl(
            "apply",
            "-f",
            "-",
            text=data("Secret", "db", data=dict.fromkeys(keys, base64.b64encode(VALUE.encode()).decode())),
        )
        assert values(server) == dict.fromkeys(keys, VALUE.encode())
    kubectl("patch", "secret", "db", "-p", '{"stringData": {"c": "new"}, "immutable": true}')
    assert values(server) == {"b": VALUE.encode(), "c": b"new"} and "Opaque" in kubectl("get", "secrets")
    assert "immutable" in kubectl("patch", "secret", "db", "-p", '{"stringData": {"c": "newer"}}', status=1)
    assert files_with(server.data, VALUE) == [] and len(stored(server.data / "secrets")) == 2
    kubectl("delete", "secrets", "--all")
    assert stored(server.data / "secrets") == []


def test_apply_removes_a_key_that_the_manifest_no_longer_has(server):
    for keys in [["a", "b"], ["b"], ["c"]]:
        texts = dict.fromkeys(keys, "x")
        apply(server, data("Secret", "db", stringData=texts), data("ConfigMap", "plain", data=texts))
        assert list(values(server)) == keys and server.json("get", "cm", "plain")[0]["data"] == texts
    assert apply(server, data("Secret", "db", stringData=texts)).stdout == "secret/db unchanged\n"


def test_a_mistake_is_named_without_the_value(server):
    for manifest, cause in [
        (data("Secret", "db", data={"a": f"{VALUE}!"}), "not base64"),
        (data("Secret", "db", stringData={"../a": VALUE}), "the key"),
        (data("Secret", "db", stringData={"a": [VALUE]}), "must be a text"),
        (data("Secret", "db", spec={"a": VALUE}), "unknown field"),
        (data("Secret", "db", type="kubernetes.io/service-account-token"), "only a cluster"),
    ]:
        refusal = apply(server, manifest, status=1).stderr
        assert cause in refusal and VALUE not in refusal
    create = "secret", "create", "db", "--from-literal"
    server.run(*create, "a=1")
    assert "exists" in server.run(*create, "b=2", status=1).stderr
    server.run(*create, f"b={VALUE}", "--replace")
    assert values(server) == {"b": VALUE.encode()}
    assert base64.b64encode(VALUE.encode()).decode() not in server.run("describe", "secret", "db").stdout


def test_only_its_owners_jobs_use_a_secret_until_it_is_shared_with_a_queue(tmp_path):
    with Team(tmp_path, "embedded", "--no-limits", command="up") as team:
        create = "secret", "create", "db", "--from-literal", f"token={VALUE}"
        assert "submit_any_jobs" in team.cli("stranger", *create, status=1)
        team.cli("owner", *create)
        team.reaches(team.submit("owner", printing()), "SUCCEEDED")
        team.reaches(team.submit("teammate", printing()), "FAILED")
        for words in [["get", "secret", "db"], ["delete", "secret", "db"], [*create, "--replace"]]:
            team.cli("teammate", *words, status=1)

        assert "only your own jobs" in team.cli("owner", *create, "--replace", "--queue", "team")
        team.reaches(team.submit("teammate", printing()), "FAILED")
        team.grant(owner=["submit", "cancel", "watch"])
        team.cli("owner", *create, "--from-literal", "other=1", "--replace", "--queue", "team")
        job = team.reaches(team.submit("teammate", printing()), "SUCCEEDED")
        assert team.cli("teammate", "logs", job) == f"{VALUE}\n"
        assert team.call("teammate", "GET", f"{SECRETS}/db").json()["data"] == {"token": "", "other": ""}
        team.cli("teammate", *create, "--replace", status=1)


def test_a_name_that_was_taken_first_gives_no_later_values_away(tmp_path):
    with Team(tmp_path) as team:
        team.write_users({**GROUPS, "operator": ["operators", "inspectors"]})
        team.cli("teammate", "secret", "create", "db", "--from-literal", "token=mine")
        theirs = data("Secret", "db", stringData={"token": VALUE})
        eventually(lambda: team.call("operator", "PUT", f"{SECRETS}/db", theirs).ok, "the operator's new right")
        assert team.call("teammate", "GET", f"{SECRETS}/db").status_code == 403


def test_a_deleted_secret_cannot_be_recovered_from_what_the_server_keeps(tmp_path):
    flags = "--no-limits", "--checkpoints", tmp_path / "checkpoints", "--checkpoint-interval", "1s"
    with Server(tmp_path / "data", "embedded", *flags, command="up") as server:
        for value in ["earlier-" + VALUE, VALUE]:
            server.run("secret", "create", "db", "--from-literal", f"token={value}", "--replace")
        submit(server, command_job("sh", "-c", '[ "$TOKEN" ]', container=from_secret()), flags=["--wait"])
        before = server.status()["position"]
        (ciphertext,) = [it.read_bytes() for it in stored(server.data / "secrets")]
        eventually(lambda: list((tmp_path / "checkpoints").glob("*.checkpoint")), "a checkpoint")
        server.run("delete", "secret", "db")
        assert "not in the secrets' folder" in server.run("get", "secret", "db", "--at", before, status=1).stderr
        server.stop()
        assert files_with(tmp_path, VALUE) == [] and stored(server.data / "secrets") == []
        assert not any(ciphertext[:32] in path.read_bytes() for path in stored(tmp_path))
        assert VALUE not in muster("log", "dump", "--show-environment", *server.storage).stdout
        (server.data / "secrets.key").unlink()
        shutil.rmtree(server.data / "secrets")
        assert "passed" in muster("audit", *server.storage).stdout


def test_a_file_that_a_crash_left_behind_is_erased(server):
    server.run("secret", "create", "db", "--from-literal", f"token={VALUE}")
    (file,) = stored(server.data / "secrets")
    for path in [shutil.copy(file, file.with_name("1-0")), file]:
        os.utime(path, (0, 0))
    server.stop()
    server.start()
    eventually(lambda: stored(server.data / "secrets") == [file], "the sweep")


def test_replicas_share_secrets_and_rotate_their_key(tmp_path):
    old, new = (muster("secret", "new-key").stdout for _ in range(2))
    (key := tmp_path / "key").write_text(old)
    flags = "--secrets", tmp_path / "vault", "--secrets-key", key
    with Server(tmp_path / "one", "kafka", *flags) as one, Server(tmp_path / "two", one.storage[3], *flags) as two:
        one.run("secret", "create", "db", "--from-literal", f"token={VALUE}")
        two.spawn("executor", "local", "--data", tmp_path / "executor", "--no-limits")
        key.write_text(new)
        (job,) = submit(one, printing())
        assert "a key that this replica lacks" in one.wait_for(job, "lease-returned")["reason"]
        key.write_text(new + old)
        assert one.json("secret", "rotate") == [{"count": 1}]
        key.write_text(new)
        one.wait_for(job, "succeeded")
        assert values(two) == {"token": VALUE.encode()}

        with Server(tmp_path / "three", one.storage[3], "--roles", "api") as bare:
            assert "--secrets-key" in bare.run("secret", "create", "x", "--from-literal", "a=b", status=1).stderr
        key.write_text("short")
        with pytest.raises(NoStart, match="line 1 is not 64"):
            Server(tmp_path / "three", one.storage[3], *flags)


def test_armadas_executor_is_sent_no_job_that_needs_them(server):
    server.run("secret", "create", "db", "--from-literal", f"token={VALUE}")
    executor = Executor(wire.Connection(server.address), [node("n", 1)])
    held, own = submit(server, printing(), command_job("true", container=from_secret("the-clusters")))
    assert "cannot take them" in server.wait_for(held, "failed")["reason"]
    assert executor.lease(own) and len(executor.leases) == 1 and VALUE not in json.dumps(server.history())
    executor.stop()

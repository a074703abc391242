"""When heads are signed, with which key, and where they go. `cli/tests/proof` tampers with them."""

import shutil
import time

import pytest

from harness import NoStart, Server, command_job, json_lines, log_location, muster, submit
from keep_fixture import FIXTURES, unpack
from rig import eventually
from signed import audit, go_checks, head_files, signed_position

OFTEN = "--head-interval", "100ms"


def end_of(server):
    return int(server.rest("GET", "/v1/muster/status").json()["position"])


def change_something(server):
    assert server.rest("PUT", "/v1/queue/default", {"priorityFactor": 1 + end_of(server)}).ok


def wait_until_signed(server, heads):
    eventually(lambda: signed_position(heads) == end_of(server), "a head at the journal's end")


def heads_in_journal(server):
    return json_lines("log", "dump", *server.storage, "--kind", "signedHead")


def test_go_verifies_the_heads_of_a_lone_server_which_keeps_its_key(up, tmp_path):
    key = up.status()["publicKey"]
    submit(up, command_job("true"), flags=["--wait"])
    up.stop()
    assert (up.data / "signing.key").stat().st_mode & 0o777 == 0o600
    end = up.replay()
    report = audit(up, key)
    assert (report["verdict"], report["signedThrough"], report["unsignedRecords"]) == ("passed", end["position"], 0)

    newest = head_files(up.data / "heads")[-1]
    origin, size, _, *extensions = go_checks("note", key, newest).splitlines()
    assert origin.startswith("muster/") and int(size) == end["position"]
    assert extensions[:2] == [f"position {end['position']}", f"hash {end['hash']}"]
    (tmp_path / "inner").write_text(heads_in_journal(up)[-1]["record"]["signedHead"]["note"])
    assert go_checks("note", key, tmp_path / "inner").startswith(origin)

    other = muster("key", "generate", tmp_path / "other.key").stdout.strip()
    assert go_checks("note", other, newest) is None
    assert key[:15] in audit(up, other, status=1)["difference"]["cause"]

    # The state and the index are built again, and give the same tree.
    shutil.rmtree(up.data / "state")
    shutil.rmtree(up.data / "index")
    up.start()
    assert up.status()["publicKey"] == key
    submit(up, command_job("true"), flags=["--wait"])
    up.stop()
    (tmp_path / "public").write_bytes(b"\xef\xbb\xbf" + key.encode() + b"\r\n")
    assert audit(up, tmp_path / "public")["unsignedRecords"] == 0


def test_heads_follow_changes_are_thinned_out_and_leave_an_idle_cell_alone(tmp_path):
    heads = tmp_path / "heads"
    with Server(tmp_path / "data", "embedded", *OFTEN, "--heads", heads) as server:
        for _ in range(16):
            change_something(server)
            wait_until_signed(server, heads)
        idle = server.status()
        time.sleep(0.5)
        assert audit(server, idle["publicKey"], "--heads", heads)["unsignedRecords"] == 0
    assert server.replay()["position"] == idle["position"]
    # The newest ten stay, with the one that is being added, and one more if an hour has ended meanwhile.
    assert len(heads_in_journal(server)) >= 16 and len(head_files(heads)) <= 12
    assert audit(server, idle["publicKey"], status=3)["verdict"] == "incomplete"
    assert (
        "no directory" in muster("audit", *server.storage, "--key", idle["publicKey"], "--heads", "x", status=1).stderr
    )


def test_an_audit_beside_a_busy_server_works_out_the_roots_that_it_has_signed(tmp_path):
    flags = "--head-interval", "10ms", "--checkpoints", tmp_path / "checkpoints", "--checkpoint-interval", "200ms"
    (tmp_path / "nodes").write_text("nodes: [{name: n, allocatable: {cpu: 20, memory: 8Gi, ephemeral-storage: 1Gi}}]")
    with Server(tmp_path / "data", "embedded", *flags, "--checkpoints-kept", 1000) as server:
        key = server.status()["publicKey"]
        server.spawn("executor", "simulated", "--nodes", tmp_path / "nodes")
        for _ in range(3):
            submit(server, *[command_job("true"), command_job("false"), command_job("sleep", "0.3")] * 50)
            assert audit(server, key)["verdict"] == "passed"
        eventually(lambda: list((tmp_path / "checkpoints").glob("*.checkpoint")), "a checkpoint")
        server.run("cancel", "--queue", "default", "--job-set", "set")
    report = audit(server, key, *flags[2:4])
    assert report["checkpointsVerified"] > 0 and report["headsChecked"] > 3 and report["unsignedRecords"] == 0


def test_an_old_public_key_follows_a_rotation_but_not_a_lost_key(tmp_path):
    with Server(tmp_path / "data", "embedded", *OFTEN) as server:
        first = server.status()["publicKey"]
        eventually(lambda: head_files(server.data / "heads"), "the first head")
        muster("key", "rotate", server.data / "signing.key")
        third = muster("key", "rotate", server.data / "signing.key").stdout.strip()
        assert server.status()["publicKey"] == third != first
        change_something(server)
        server.stop()
        assert [audit(server, key)["unsignedRecords"] for key in (first, third)] == [0, 0]
        assert go_checks("note", third, head_files(server.data / "heads")[-1])

        (server.data / "signing.key").write_text("damaged")
        server.start()
        assert "signing.key" in eventually(lambda: server.status()["notSigningBecause"], "the complaint")
        server.stop()
        (server.data / "signing.key").unlink()
        server.start()
        replacement = server.status()["publicKey"]
    assert audit(server, first, status=1)["difference"]["check"] == "head"
    assert audit(server, replacement)["unsignedRecords"] == 0


def test_signing_goes_on_after_a_restore_once_the_old_heads_are_moved_aside(tmp_path):
    with Server(tmp_path / "data", "embedded", *OFTEN) as server:
        key = server.status()["publicKey"]
        muster("log", "copy", *server.storage, "--live", "--to", "embedded", "--to-data", tmp_path / "backup")
        change_something(server)
        server.stop()
        for name in "log", "state":
            shutil.rmtree(server.data / name)
        (tmp_path / "backup" / "log").rename(server.data / "log")
        server.start()
        assert "move that folder aside" in eventually(lambda: server.status()["notSigningBecause"], "the refusal")
        assert audit(server, key, status=1)["difference"]["check"] == "head"

        (server.data / "heads").rename(tmp_path / "heads-before")
        eventually(lambda: not server.status()["notSigningBecause"], "signing to go on")
    assert audit(server, key)["unsignedRecords"] == 0


def test_the_next_audit_goes_on_from_the_heads_that_a_statement_covers(up, tmp_path):
    key = up.status()["publicKey"]
    flags = "--statement", tmp_path / "statement", "--signing-key", tmp_path / "auditor.key"
    muster("key", "generate", tmp_path / "auditor.key")
    for _ in range(2):
        submit(up, command_job("true"), flags=["--wait"])
        up.stop()
        report = audit(up, key, *flags)
        up.start()
    assert report["readSince"] > 1 and (report["verdict"], report["unsignedRecords"]) == ("passed", 0)
    other = muster("key", "public", tmp_path / "auditor.key").stdout.strip()
    assert audit(up, other, *flags, status=1)["difference"]["check"] == "head"


def test_replicas_on_kafka_share_a_key_and_do_not_sign_each_others_heads_for_ever(tmp_path):
    key = muster("key", "generate", tmp_path / "key").stdout.strip()
    flags = *OFTEN, "--signing-key", tmp_path / "key"
    with Server(tmp_path / "one", "kafka", *flags) as one:
        log = one.storage[-1]
        with Server(tmp_path / "two", log, *flags) as two:
            change_something(two)
            changed = json_lines("log", "dump", *two.storage, "--kind", "putQueue")[-1]["position"]
            eventually(lambda: all(signed_position(it.data / "heads") >= changed for it in (one, two)), "both to sign")

            def is_idle():
                before = end_of(one)
                time.sleep(0.6)
                return end_of(one) == before

            eventually(is_idle, "the journal to stand still")
            assert audit(two, key)["signedThrough"] >= changed

        with pytest.raises(NoStart, match="--heads needs --signing-key"):
            Server(tmp_path / "three", log, "--heads", tmp_path / "heads")
        with Server(tmp_path / "three", log) as keyless:
            (job,) = submit(keyless, command_job("true"))
            assert keyless.status()["publicKey"] is None
            assert "--signing-key" in keyless.run("evidence", "job", job, "-", status=1).stderr
    assert audit(one, key)["unsignedRecords"] == 0


def test_at_level_1_heads_stay_outside_the_journal(tmp_path):
    key = muster("key", "generate", tmp_path / "key").stdout.strip()
    log = log_location("kafka")
    muster("log", "copy", "--data", unpack(FIXTURES / "0.1.0.tar.gz", tmp_path) / "data", "--to", log)
    with Server(tmp_path / "new", log, "--signing-key", tmp_path / "key") as server:
        server.is_audited = False
        change_something(server)
        assert server.status()["level"] == 1
    assert audit(server, key, status=(0, 3))["unsignedRecords"] == 0 and not heads_in_journal(server)


def test_heads_go_to_a_bucket(tmp_path, bucket):
    heads = "--heads", f"s3://{bucket.name}/cell"
    with Server(tmp_path / "data", "embedded", *heads) as server:
        key = server.status()["publicKey"]
        muster("key", "rotate", server.data / "signing.key")
        change_something(server)
    assert {each.key.rpartition(".")[2] for each in bucket.objects.filter(Prefix="cell/")} == {"head", "handover"}
    assert audit(server, key, *heads)["unsignedRecords"] == 0 and not (server.data / "heads").exists()

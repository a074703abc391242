"""What goes wrong with disks and journals gives a clear message, and loses nothing that was acknowledged."""

import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
from confluent_kafka.admin import NewTopic

import wire
from harness import NEWEST_LEVEL, NoStart, Server, command_job, muster, submit
from machine import REPORTED_WITHIN, is_ready
from rig import JobSet, container, eventually, job
from topics import Topics, request


@pytest.fixture
def small_disk(tmp_path):
    """A file system in a namespace of its own, which needs no privilege."""
    script = 'mount -t tmpfs -o size=400m tmpfs "$0" && echo mounted && exec sleep 600'
    holder = subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path], stdout=subprocess.PIPE
    )
    try:
        assert holder.stdout.readline() == b"mounted\n"
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")
    finally:
        holder.kill()
        holder.wait()


def fill(path):
    with pytest.raises(OSError, match="No space"), path.open("ab", buffering=0) as filler:
        while filler.write(b"\0" * (1 << 20)):
            pass


def listed(server):
    return [each["jobId"] for each in server.json("jobs", "--limit", 100_000)]


def test_a_full_disk(small_disk, log):
    with Server(small_disk / "data", log) as server:
        server.run("queue", "create", "q")
        jobs = JobSet(wire.Connection(server.address), "q")
        acknowledged = []
        fill(small_disk / "filler")
        with pytest.raises(grpc.RpcError) as refusal:
            for first in range(0, 10_000, 50):
                pods = ({"containers": [container(args=[f"{index:060000}"])]} for index in range(first, first + 50))
                acknowledged += jobs.submit(*(job(pod=pod) for pod in pods))
        assert refusal.value.code().name == "UNAVAILABLE"
        eventually(lambda: "No space left on device" in server.errors(), "the cause")
        assert log == "kafka" or "No space left on device" in refusal.value.details()
        eventually(lambda: not is_ready(server), "readiness to fail", REPORTED_WITHIN)

        (small_disk / "filler").unlink()
        eventually(lambda: is_ready(server), "readiness", 60)
        acknowledged += jobs.submit(job())
        server.kill()
        fill(small_disk / "filler")
        with pytest.raises(NoStart):
            server.start()
        assert "No space left on device" in server.errors().splitlines()[-1]

        (small_disk / "filler").unlink()
        server.start()
        assert len(acknowledged) > 1 and set(listed(server)) >= set(acknowledged)


def overwrite_middle(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 4 : len(data) // 4 + 16] = b"\xa5" * 16
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.sst", overwrite_middle),
        ("*.sst", Path.unlink),
        ("*.sst", lambda path: path.write_bytes(b"")),
        ("MANIFEST-*", overwrite_middle),
        ("CURRENT", lambda path: path.write_text("nonsense")),
        ("CURRENT", Path.unlink),
    ],
)
def test_a_corrupt_state_is_rebuilt(tmp_path, pattern, damage):
    with Server(tmp_path, command="up") as server:
        submit(server, *[command_job("true")] * 3, flags=["--wait"])
        events = server.history()
        server.stop()
        for path in list((tmp_path / "state").glob(pattern)):
            damage(path)
        server.start()
        assert "the state is damaged" in server.errors() and "rebuilding it from the journal" in server.errors()
        assert server.history() == events


def test_a_journal_that_was_deleted_is_restored_from_a_state(tmp_path, log):
    with Server(tmp_path / "data", log) as server:
        ids = submit(server, command_job("true"), command_job("true"))
        events = server.history()
        server.stop()
        before = server.replay()

        def delete():
            Topics(server).delete("journal") if log == "kafka" else shutil.rmtree(server.data / "log")

        def assert_refused():
            with pytest.raises(NoStart):
                server.start()
            assert "muster log restore" in server.errors().splitlines()[-1]

        delete()
        assert_refused()
        # A replica without a state makes the journal again, and here makes it longer than the old one.
        (server.data / "state").rename(tmp_path / "kept")
        server.start()
        for index in range(before["position"]):
            server.run("queue", "create", f"q{index}")
        server.stop()
        shutil.rmtree(server.data / "state")
        (tmp_path / "kept").rename(server.data / "state")
        assert_refused()

        delete()
        muster("log", "restore", *server.storage)
        shutil.rmtree(server.data / "state")
        server.start()
        assert listed(server) == ids and server.history() == events
        assert server.replay("--at", before["position"]) == before


def test_a_running_replica_stops_when_its_journal_is_made_again(tmp_path):
    with Server(tmp_path, "kafka") as server:
        ids = submit(server, command_job("true"))
        topics = Topics(server)
        topics.delete("journal")
        topics.admin.create_topics([NewTopic(topics.name("journal"), 1)])[topics.name("journal")].result()
        assert server.process.wait(120) == 1 and "muster log restore" in server.errors().splitlines()[-1]

        topics.delete("journal")
        muster("log", "restore", *server.storage)
        server.start()
        assert listed(server) == ids
        topics.read("events", 2)


def test_after_a_restore_from_a_checkpoint_the_submit_topic_gives_the_same_jobs_again(tmp_path):
    folder = tmp_path / "checkpoints"
    with Server(tmp_path / "data", "kafka", "--checkpoints", folder, "--checkpoint-interval", "100ms") as server:
        topics = Topics(server)
        position = server.status()["position"]
        eventually(lambda: list(folder.glob(f"*-{position:020}-*.checkpoint")), "a checkpoint")
        server.stop()
        server.flags = ()
        server.start()
        topics.send(request())
        (receipt,) = topics.receipts(1)
        server.stop()
        topics.delete("journal")
        shutil.rmtree(server.data)

        muster("log", "restore", *server.storage, "--checkpoints", folder)
        server.start()
        assert listed(server) == receipt["jobIds"] and server.json("recovery")[0]["jobsInDoubt"] == 1
        topics.receipts(1)
        topics.read("events", 2)


def test_a_record_of_a_newer_release_stops_a_replica_and_is_never_skipped(tmp_path):
    with Server(tmp_path, "kafka") as server:
        submit(server, command_job("true"))
        server.is_audited = False
        before = server.replay()
        topics = Topics(server)
        position = topics.send(bytes([0x08, NEWEST_LEVEL + 1, 0xFA, 0x06, 0x00]), topic="journal")
        advice = f"record {position} needs format level {NEWEST_LEVEL + 1}"
        assert server.process.wait(60) == 1 and advice in server.errors() and "upgrade Muster" in server.errors()
        with pytest.raises(NoStart):
            server.start()
        assert server.errors().count(advice) == 2
        assert server.replay("--at", before["position"]) == before and before["jobs"]["queued"] == 1

"""The archive and the log are one journal, whatever is killed, dropped, damaged or lost."""

import base64
import contextlib
import json
import random
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
import requests

import s3
from harness import ROOT, NoStart, Server, command_job, count, json_lines, lasting_address, log_location, muster, post
from machine import Alerts, scrape
from rig import eventually
from topics import Topics

OFTEN = "--archive-interval", "100ms"
EXECUTOR = "executor", "simulated", "--name", "east", "--nodes", ROOT / "examples" / "nodes.yaml"


def dropping(folder):
    """The flags with which a log keeps next to nothing."""
    return "--checkpoints", folder / "checkpoints", "--checkpoint-interval", "300ms", "--log-retention", "200ms"


@pytest.fixture
def archive(request, tmp_path):
    if getattr(request, "param", "folder") == "folder":
        return tmp_path / "archive"
    return f"s3://{request.getfixturevalue('bucket').name}/cell/archive"


def on(*pairs):
    """The log and the store do not affect each other, so a test need not try every pair of them."""
    return pytest.mark.parametrize(("log", "archive"), pairs, indirect=["archive"])


def health(server):
    return server.rest("GET", "/v1/muster/status").json()["health"]["archive"]


def position(server):
    return int(server.rest("GET", "/v1/muster/status").json()["position"])


def wait_until_archived(server):
    goal = position(server)
    eventually(lambda: int(health(server).get("archivedThrough", 0)) >= goal, "the archive to catch up")
    return goal


def wait_until_dropped(server):
    """Waits until the log has dropped all that it has now. It keeps its last record, so this adds one."""
    goal = position(server)
    assert post(server, job_set="later").ok
    eventually(lambda: int(health(server).get("droppedThrough", 0)) >= goal, "the log to drop its records", 60)
    return goal


def wait_for_trouble(server, words):
    eventually(lambda: words in health(server).get("trouble", ""), f"a report of {words!r}", 60)


@contextlib.contextmanager
def load(server, job_set):
    """Submits jobs all the while, and gives the list of those that were acknowledged."""
    acknowledged = []
    done = threading.Event()

    def keep_submitting():
        while not done.wait(0.02):
            with contextlib.suppress(requests.RequestException):
                answer = post(server, job_set=job_set)
                acknowledged.extend(item["jobId"] for item in answer.json().get("jobResponseItems", []))

    thread = threading.Thread(target=keep_submitting)
    thread.start()
    try:
        yield acknowledged
    finally:
        done.set()
        thread.join()


def kill_under_load(server, job_set):
    with load(server, job_set) as acknowledged:
        for kills in range(2):
            eventually(lambda kills=kills: len(acknowledged) > 8 * kills + 4, "submissions")
            time.sleep(random.uniform(0.1, 0.4))
            server.kill()
            server.start()
    return acknowledged


def answers(storage, until, job):
    """What an auditor can learn of the journal up to a position."""
    (audit,) = json_lines("audit", *storage, "--until", until)
    return {
        "state": json_lines("replay", *storage, "--at", until),
        "job": json_lines("history", *storage, "job", job, "--until", until),
        "queue": json_lines("history", *storage, "queue", "default", "--until", until),
        "audit": [audit[key] for key in ["verdict", "until", "roundsDecidedAgain"]],
    }


def records(*storage):
    return muster("log", "dump", *storage).stdout.splitlines()


def lose_everything(server):
    shutil.rmtree(server.data)
    if server.storage[3] != "embedded":
        Topics(server).delete("journal")


def refusal(server):
    with pytest.raises(NoStart) as refused:
        server.start()
    return str(refused.value).splitlines()[-1]


def sealed_spans(archive):
    return sorted(archive.glob("spans/*/*.span"))


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 0x55]))


@on(("embedded", "s3"), ("kafka", "folder"))
def test_archiving_under_load_with_kills_and_then_dropping_changes_no_answer(tmp_path, log, archive):
    with Server(tmp_path / "data", log, "--archive", archive, *OFTEN) as server:
        server.spawn(*EXECUTOR)
        server.wait_for(post(server).json()["jobResponseItems"][0]["jobId"], "succeeded")
        jobs = kill_under_load(server, "before")
        until = wait_until_archived(server)
        assert "droppedThrough" not in health(server)
        from_the_log = answers(server.storage, until, jobs[0])
        assert from_the_log["audit"][0] == "passed" and from_the_log["audit"][2] > 0
        listed = server.json("jobs", "--at", until)

        server.kill()
        server.flags += dropping(tmp_path)
        server.start()
        jobs += kill_under_load(server, "during")
        assert wait_until_dropped(server) > until
        assert answers(server.storage, until, jobs[0]) == from_the_log
        assert set(jobs) <= {job["jobId"] for job in server.json("jobs", "--limit", 10_000)}

        # A replica without a state, an index or a checkpoint has to fold what only the archive has.
        before = server.status("--digest")
        server.stop()
        for folder in [server.data / "state", server.data / "index", tmp_path / "checkpoints"]:
            shutil.rmtree(folder)
        server.start()
        assert server.json("history", "job", jobs[0], "--until", until) == from_the_log["job"]
        assert server.json("jobs", "--at", until) == listed
        assert server.replay("--at", before["position"])["digest"] == before["digest"]


@on(("embedded", "folder"), ("kafka", "s3"))
def test_a_cell_that_has_lost_its_whole_log_is_restored_from_the_archive(tmp_path, log, archive, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server(tmp_path / "data", log, "--archive", archive, *OFTEN, *dropping(tmp_path)) as server:
        job = post(server).json()["jobResponseItems"][0]["jobId"]
        wait_until_dropped(server)
        archived = wait_until_archived(server)
        before = answers(server.storage, archived, job)
        events = server.history()
        server.kill()
        lose_everything(server)
        assert "muster log restore --archive" in refusal(server)
        assert answers(["--archive", archive], archived, job) == before

        done = muster("--output", "json", "log", "restore", *server.storage, "--archive", archive)
        restored = json.loads(done.stdout)["position"]
        assert restored >= archived and f"up to position {restored}, at 20" in done.stderr
        server.start()
        assert answers(server.storage, archived, job) == before and server.history() == events
        assert server.json("recovery")[0]["jobsInDoubt"] == 2
        server.run("recovery", "resume")

        # The restored log goes on in the same archive, and drops its records like any other.
        wait_until_dropped(server)
        server.stop()
        server.start()
        assert not server.status()["recovering"] and "trouble" not in health(server)


def test_the_topics_give_back_what_the_archive_had_not_yet_got(tmp_path, archive):
    with Server(tmp_path / "data", "kafka", "--archive", archive, "--archive-interval", "1h") as server:
        post(server, job_set="cancelled")
        server.stop()
        server.start()
        wait_until_archived(server)
        server.run("cancel", "--job-set", "cancelled")
        post(server, job_set="lost")
        Topics(server).read("events", 4 + 2)
        server.kill()
        lose_everything(server)
        muster("log", "restore", *server.storage, "--archive", archive)
        server.start()
        (found,) = server.json("recovery")
        assert (found["jobsEnded"], [it["jobSet"] for it in found["lost"]]) == (1, ["lost"])


def test_replicas_share_an_archive_and_one_that_falls_behind_the_dropped_part_carries_on(tmp_path, archive):
    flags = "--archive", archive, *OFTEN, *dropping(tmp_path)
    with (
        Server(tmp_path / "one", "kafka", *flags) as one,
        Server(tmp_path / "two", one.storage[3], *flags) as two,
        Server(tmp_path / "slow", one.storage[3], "--roles", "api") as slow,
    ):
        slow.process.send_signal(signal.SIGSTOP)
        try:
            with load(one, "set") as jobs:
                eventually(lambda: len(jobs) > 30, "submissions")
            wait_until_dropped(two)
        finally:
            slow.process.send_signal(signal.SIGCONT)
        assert slow.history() == one.history()
        status = slow.status("--digest")
        assert one.replay("--at", status["position"])["digest"] == status["digest"]
        assert "archiving has failed" not in one.errors() + two.errors()


def test_dropping_frees_the_disk_and_overtakes_no_reader(tmp_path, archive):
    def log_bytes():
        return sum(it.stat().st_size for it in (tmp_path / "data" / "log").iterdir() if it.suffix in (".sst", ".log"))

    with Server(tmp_path / "data", "embedded", "--archive", archive, *OFTEN) as server:
        follower = server.spawn("log", "dump", *server.storage, "--follow", "--kind", "submit", stdout=subprocess.PIPE)
        post(server)
        assert follower.stdout.readline()
        follower.send_signal(signal.SIGSTOP)
        try:
            for _ in range(20):
                assert post(server, command_job("echo", base64.b64encode(random.randbytes(40_000)).decode())).ok
            server.stop()
            assert log_bytes() > 800_000
            server.flags += dropping(tmp_path)
            server.start()
            wait_until_dropped(server)
            assert log_bytes() < 100_000
        finally:
            follower.send_signal(signal.SIGCONT)
        assert [json.loads(follower.stdout.readline())["bytes"] > 50_000 for _ in range(21)] == [True] * 20 + [False]


def test_a_clean_stop_archives_the_tail_and_nothing_is_dropped_unasked(tmp_path, archive):
    with Server(tmp_path / "data", env={"MUSTER_ARCHIVE": str(archive)}) as server:
        post(server)
    assert records("--data", tmp_path / "nothing", "--archive", archive) == records(*server.storage)
    assert all(folder.stat().st_mode & 0o077 == 0 for folder in [archive, archive / "tail"])
    shutil.rmtree(archive)
    assert len(records(*server.storage)) > 2
    assert "no archive in" in muster("audit", *server.storage, "--archive", archive, status=1).stderr
    half = "--archive", archive, "--log-retention", "1d"
    assert "takes --archive and --checkpoints" in muster("serve", *server.storage, *half, status=1).stderr


def test_a_store_that_is_down_is_reported_and_holds_up_only_the_dropping(tmp_path):
    flags = "--archive", "s3://bucket/cell", *OFTEN, *dropping(tmp_path)
    nobody = s3.environment_for(lasting_address())
    Server(tmp_path / "data").stop()
    with Server(tmp_path / "data", "embedded", *flags, env=nobody) as server:
        assert post(server).ok
        wait_for_trouble(server, "cannot use the archive in s3://bucket/cell")
        assert Alerts(server).holding("MusterArchiveFailing") and server.rest("GET", "/readyz").ok
        shown = server.status()["archive"]
        assert (shown["archivedThrough"], shown["droppedThrough"]) == (0, 0) and shown["behindSeconds"] > 0
        checks = server.json("doctor", *server.storage, status=1)
        assert [it["verdict"] for it in checks if it["check"] == "archive"] == ["failed"]
    assert "last records were not archived" in server.errors()


def test_a_store_that_is_full_catches_up_when_it_has_room_again(tmp_path, archive):
    archive.mkdir()
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && head -c 1m /dev/zero > "$0/filler" && exec "$@"'
    through = "unshare", "--map-root-user", "--mount", "sh", "-c", script, archive
    flags = "--archive", archive, *OFTEN, *dropping(tmp_path)
    with Server(tmp_path / "data", "embedded", *flags, through=through) as server:
        # Only the server sees that file system.
        server.is_audited = False
        wait_for_trouble(server, "No space left")
        assert post(server).ok and "droppedThrough" not in health(server)
        Path(f"/proc/{server.process.pid}/root{archive}/filler").unlink()
        wait_until_dropped(server)
        eventually(lambda: "trouble" not in health(server), "the report to end")
        assert server.json("jobs", "--at", 1) == []


@pytest.fixture(scope="module")
def dropped(tmp_path_factory):
    """The folder of a stopped cell with four jobs, whose log has dropped five spans, with its records in a file."""
    folder = tmp_path_factory.mktemp("dropped")
    with Server(folder / "data", "embedded", "--archive", folder / "archive", *OFTEN, *dropping(folder)) as server:
        eventually(lambda: sealed_spans(folder / "archive"), "a first span")
        for _ in range(4):
            wait_until_dropped(server)
    (folder / "records").write_text("\n".join(records(*server.storage)))
    return folder.rename(folder.with_name("dropped-and-moved"))


@pytest.fixture
def moved(dropped, tmp_path):
    """Copies that cell into `tmp_path`, and gives its records. The place that its log names for the archive is gone."""
    shutil.copytree(dropped, tmp_path, dirs_exist_ok=True)
    return (tmp_path / "records").read_text().splitlines()


def test_a_log_whose_archive_has_moved_names_the_flag_and_learns_the_new_place(tmp_path, moved, archive):
    data = "--data", tmp_path / "data"
    assert "Pass --archive" in muster("replay", *data, status=1).stderr
    assert records(*data, "--archive", archive) == moved
    with Server(tmp_path / "data", "embedded", "--archive", archive, *OFTEN):
        eventually(lambda: muster("replay", *data, status=(0, 1)).returncode == 0, "the log to name the archive")

    # A new folder is filled from the old one, and then takes its place.
    with Server(tmp_path / "data", "embedded", "--archive", tmp_path / "new", *OFTEN):
        eventually(lambda: str(tmp_path / "new") in (tmp_path / "data" / "log" / "START").read_text(), "the move")
    shutil.rmtree(archive)
    assert records(*data)[: len(moved)] == moved


def test_a_replica_starts_from_a_checkpoint_without_the_archive(tmp_path, moved):
    shutil.rmtree(tmp_path / "data" / "state")
    with Server(tmp_path / "data", "embedded", "--checkpoints", tmp_path / "checkpoints") as server:
        server.is_audited = False
        assert count(server) == 4 and "adds nothing to it" in server.errors()
        assert "Pass --archive" in server.run("jobs", "--at", 1, status=1).stderr


@pytest.mark.parametrize("harm", [flip_last_byte, lambda path: path.unlink()], ids=["damaged", "missing"])
def test_harm_to_a_span_that_the_log_has_dropped_is_never_passed_over(tmp_path, moved, archive, harm):
    span = sealed_spans(archive)[1]
    sound = span.read_bytes()
    harm(span)
    flags = "--archive", archive
    assert "is damaged" in muster("replay", "--data", tmp_path / "data", *flags, status=1).stderr
    muster("audit", "--data", tmp_path / "nothing", *flags, status=1)

    restore = "log", "restore", "--data", tmp_path / "new", *flags
    before = int(span.stem) - 1
    assert f"--archive-through {before} " in muster(*restore, status=1).stderr
    muster(*restore, "--archive-through", before)
    assert records("--data", tmp_path / "new") == moved[:before]

    with Server(tmp_path / "data", "embedded", *flags, *OFTEN) as server:
        wait_for_trouble(server, str(int(span.stem)))
        span.write_bytes(sound)
        eventually(lambda: "trouble" not in health(server), "the report to end")


def test_spans_that_the_log_still_has_are_written_again(tmp_path, moved, archive):
    muster("log", "restore", "--data", tmp_path / "whole", "--archive", archive)
    first, _, third, *_, last = sealed_spans(archive)
    flip_last_byte(first)
    third.unlink()
    flip_last_byte(last)
    for tail in (archive / "tail").iterdir():
        tail.write_bytes(b"")
    with Server(tmp_path / "whole", "embedded", "--archive", archive, *OFTEN) as server:
        eventually(lambda: scrape(server)["muster_archive_mended_spans_total"] >= 3 and third.exists(), "mending")
    assert records("--data", tmp_path / "nothing", "--archive", archive) == records(*server.storage)


def test_the_archive_of_another_journal_or_another_history_is_refused_and_left_alone(tmp_path, moved, archive):
    def files():
        return {path: path.read_bytes() for path in archive.rglob("*") if path.is_file()}

    before = files()
    with Server(tmp_path / "other") as other:
        other.stop()
        other.flags = "--archive", archive
        assert "of another journal" in refusal(other)
        assert "of another journal" in muster("audit", *other.storage, *other.flags, status=1).stderr
        assert "of another journal" in muster("log", "restore", *other.storage, *other.flags, status=1).stderr

    muster("log", "restore", "--data", tmp_path / "fork", "--archive", archive, "--archive-through", 3)
    with Server(tmp_path / "fork") as fork:
        while position(fork) <= len(moved):
            post(fork)
        fork.stop()
        fork.flags = "--archive", archive
        assert f"record {len(moved)} differs" in refusal(fork)

        # A running server notices too, as when the wrong volume is mounted.
        fork.flags = "--archive", tmp_path / "link", *OFTEN
        (tmp_path / "link").mkdir()
        fork.start()
        wait_until_archived(fork)
        (tmp_path / "link").rename(tmp_path / "own")
        (tmp_path / "link").symlink_to(archive)
        wait_for_trouble(fork, "has another history")
    assert files() == before


def test_a_restore_can_leave_old_records_in_the_archive(tmp_path, moved, log, archive):
    storage = "--data", tmp_path / "new", "--log", log_location(log)
    muster("log", "restore", *storage, "--archive", archive, "--log-retention", "10ms")
    assert records(*storage) == moved
    archive.rename(tmp_path / "away")
    assert f"up to position {len(moved) - 1}," in muster("replay", *storage, status=1).stderr
    (tmp_path / "away").rename(archive)
    with Server(tmp_path / "new", storage[3], "--archive", archive, *OFTEN, *dropping(tmp_path)) as server:
        assert server.status()["recovering"] and count(server) == 4
        wait_until_dropped(server)
        assert records(*server.storage)[: len(moved)] == moved


def test_a_state_that_is_further_on_than_the_archive_wins_and_gets_an_archive_of_its_own(tmp_path, moved, archive):
    with Server(tmp_path / "data") as server:
        post(server)
        server.stop()
        shutil.rmtree(server.data / "log")
        restore = "log", "restore", *server.storage, "--archive"
        assert f"--archive-through {len(moved)}." in muster(*restore, archive).stderr
        server.flags = "--archive", archive
        assert "give --archive a new folder" in refusal(server)

        # This journal begins with a state, which the log drops with its first records.
        server.flags = "--archive", tmp_path / "second", *OFTEN, *dropping(tmp_path)
        server.start()
        assert count(server) == 5
        wait_until_dropped(server)
        server.stop()
        before = server.replay()
        shutil.rmtree(server.data)
        muster(*restore, tmp_path / "second")
        assert server.replay() == before


def test_a_repair_takes_the_damaged_records_from_the_archive(tmp_path, archive):
    with Server(tmp_path / "data", "embedded", "--archive", archive) as server:
        for _ in range(20):
            assert post(server, command_job("echo", random.randbytes(3000).hex())).ok
        server.stop()
        before = records(*server.storage)
        table = max((server.data / "log").glob("*.sst"))
        content = bytearray(table.read_bytes())
        content[len(content) // 2] ^= 0x55
        table.write_bytes(content)
        said = muster("log", "repair", *server.storage, "--archive", archive, "--apply").stdout
        assert f"whole up to record {len(before)}" in said and "No record" in said
        assert records(*server.storage) == before
        server.start()
        assert not server.status()["recovering"]


def test_a_repair_keeps_the_history_that_the_log_has_dropped(tmp_path, moved, archive):
    with Server(tmp_path / "data", "embedded", "--archive", archive) as server:
        for _ in range(5):
            assert post(server).ok
        server.kill()
        (written_ahead,) = (server.data / "log").glob("*.log")
        written_ahead.write_bytes(written_ahead.read_bytes()[:-50])
        shutil.rmtree(server.data / "state")
        assert "is damaged" in refusal(server)
        muster("log", "repair", *server.storage, "--archive", archive, "--apply")
        assert records(*server.storage)[: len(moved)] == moved
        server.start()
        assert count(server) == 4 + 4


def test_a_cell_whose_archive_is_lost_can_go_on_from_a_checkpoint(tmp_path, moved, archive):
    shutil.rmtree(archive)
    checkpoint = int(max((tmp_path / "checkpoints").glob("*.checkpoint")).name.split("-")[1])
    copy = "--live", "--from", checkpoint, "--checkpoints", tmp_path / "checkpoints", "--to", "embedded"
    muster("log", "copy", "--data", tmp_path / "data", *copy, "--to-data", tmp_path / "short")
    assert records("--data", tmp_path / "short") == moved[checkpoint:]

"""What each release stored opens, whole, in this one."""

import json
import shutil

import pytest

from harness import NEWEST_LEVEL, ROOT, Server, command_job, json_lines, muster, submit
from keep_fixture import FIXTURES, answers, unpack


def unpack_with_answers(path, folder):
    """NAME.more-answers.json has what its release answers to questions that were added after the fixture was kept."""
    answers_file = unpack(path, folder) / "answers.json"
    more = path.with_name(path.name.replace(".tar.gz", ".more-answers.json"))
    if more.exists():
        answers_file.write_text(json.dumps(json.loads(answers_file.read_text()) | json.loads(more.read_text())))
    return folder


@pytest.fixture(params=sorted(FIXTURES.glob("*.tar.gz")), ids=lambda path: path.name)
def kept(request, tmp_path):
    return unpack_with_answers(request.param, tmp_path)


def assert_holds(found, expected, path=()):
    """A later version may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, (*path, key)
            assert_holds(found[key], value, (*path, key))
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for index, (one, other) in enumerate(zip(found, expected, strict=True)):
            assert_holds(one, other, (*path, index))
    else:
        assert found == expected, path


def audit(*words):
    """Rounds of an earlier policy version leave an audit incomplete, which is no fault of the journal."""
    (report,) = json_lines("audit", *words, status=(0, 3))
    return report


def assert_whole_and_working(kept, data, *flags, is_restored=False):
    """Gives what the server logged."""
    with Server(data, "embedded", *flags) as server:
        server.is_audited = False
        expected = json.loads((kept / "answers.json").read_text())
        upgraded = server.status()
        found = answers(server)
        assert upgraded["level"] == NEWEST_LEVEL and found.keys() == expected.keys()
        assert_holds(found, expected)
        (original,) = (job["jobId"] for job in expected["jobs --limit 0"] if job["state"] == "PREEMPTED")
        lasting = command_job("sleep", "infinity", priorityClassName="armada-preemptible")
        assert submit(server, {**lasting, "clientId": "kept"}) == [original]
        server.spawn("executor", "simulated", "--name", "east", "--nodes", ROOT / "examples" / "nodes.yaml")
        assert upgraded["recovering"] == is_restored
        server.run("recovery", "resume")
        server.run("queue", "uncordon", "waiting")
        server.run("wait", "waiting", "set", "--timeout", "60s")

        old_events = expected["watch waiting set --no-follow"]
        events = server.history("waiting")
        resumed = server.json("watch", "waiting", "set", "--from", old_events[-1]["id"], "--no-follow")
        assert resumed == events[len(old_events) :] and resumed[-1]["kind"] == "succeeded"
        status = server.status("--digest")
        assert server.replay("--at", status["position"])["digest"] == status["digest"]
    audit(*server.storage)
    since_the_upgrade = audit(*server.storage, "--since", upgraded["position"])
    assert since_the_upgrade["verdict"] == "passed" and since_the_upgrade["roundsDecidedAgain"] > 0
    return server.errors()


def test_the_audit_finds_no_difference_in_the_journal(kept):
    assert audit("--data", kept / "data")["sealedThrough"] > 30


def test_the_data_directory_is_upgraded_in_place(kept):
    assert_whole_and_working(kept, kept / "data")


def test_the_journal_alone_gives_the_same(kept):
    shutil.rmtree(kept / "data" / "state")
    assert_whole_and_working(kept, kept / "data")


def test_a_replica_starts_from_the_checkpoint(kept):
    shutil.rmtree(kept / "data" / "state")
    log = assert_whole_and_working(kept, kept / "data", "--checkpoints", kept / "checkpoints")
    assert "starting from the checkpoint" in log


def test_a_journal_that_begins_with_an_image_gives_the_same(kept):
    assert_whole_and_working(kept, kept / "archived")


def test_the_checkpoint_alone_gives_the_same(kept):
    muster("log", "restore", "--data", kept / "restored", "--checkpoints", kept / "checkpoints")
    assert_whole_and_working(kept, kept / "restored", is_restored=True)


def test_the_archive_alone_gives_the_same(kept):
    if not (kept / "archive").exists():
        # Release 0.1.0 had no archive, so this release makes one of its journal.
        Server(kept / "data", "embedded", "--archive", kept / "archive").stop()
    muster("log", "restore", "--data", kept / "restored", "--archive", kept / "archive")
    assert_whole_and_working(kept, kept / "restored", is_restored=True)


def test_a_crash_between_moving_the_old_state_away_and_the_new_one_in_hides_neither(tmp_path):
    kept = unpack_with_answers(FIXTURES / "0.1.0.tar.gz", tmp_path)
    data = kept / "data"
    shutil.rmtree(data / "log")
    shutil.copytree(data / "state", data / "state.replaced")
    (data / "state").rename(data / "state.partial")
    muster("log", "restore", "--data", data)
    assert sorted(each.name for each in data.glob("state*")) == ["state"]
    assert_whole_and_working(kept, data, is_restored=True)


def test_a_state_of_format_7_alone_gives_the_same(tmp_path):
    kept = unpack_with_answers(FIXTURES / "0.1.0.tar.gz", tmp_path)
    shutil.rmtree(kept / "data" / "log")
    assert "migrating the state" in muster("log", "restore", "--data", kept / "data").stderr
    assert_whole_and_working(kept, kept / "data", is_restored=True)

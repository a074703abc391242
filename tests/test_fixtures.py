"""What each release stored opens, whole, in this one."""

import json
import shutil
import tarfile

import pytest

from harness import ROOT, Server, command_job, json_lines, muster, submit
from keep_fixture import FIXTURES, answers


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def kept(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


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


def assert_whole_and_working(kept, data, *flags):
    with Server(data, "embedded", *flags) as server:
        # Rounds of an earlier policy version are not decided again, which only a strict audit minds.
        server.is_audited = False
        expected = json.loads((kept / "answers.json").read_text())
        assert_holds(answers(server), expected)
        (original,) = (job["jobId"] for job in expected["jobs --limit 0"] if job["state"] == "PREEMPTED")
        assert submit(server, {**command_job("true"), "clientId": "kept"}) == [original]
        server.spawn("executor", "simulated", "--name", "east", "--nodes", ROOT / "examples" / "nodes.yaml")
        server.run("queue", "uncordon", "waiting")
        server.run("wait", "waiting", "set", "--timeout", "60s")
    muster("audit", *server.storage)


def test_the_journal_passes_the_audit(kept):
    (report,) = json_lines("audit", "--data", kept / "data")
    assert report["passed"] and report["sealedThrough"] > 30


def test_the_data_directory_opens(kept):
    assert_whole_and_working(kept, kept / "data")


def test_the_journal_alone_gives_the_same(kept):
    shutil.rmtree(kept / "data" / "state")
    assert_whole_and_working(kept, kept / "data")


def test_a_journal_that_begins_with_an_image_gives_the_same(kept):
    assert_whole_and_working(kept, kept / "archived")


def test_the_checkpoint_alone_gives_the_same(kept):
    muster("log", "restore", "--data", kept / "restored", "--checkpoints", kept / "checkpoints")
    assert_whole_and_working(kept, kept / "restored")

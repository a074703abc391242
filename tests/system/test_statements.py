"""An audit signs a statement, and the next one goes on from it. It also verifies the checkpoints that it is given."""

import json
import shutil

import pytest

from harness import Server, command_job, muster, submit
from rig import eventually


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    """The data of one cell after its first job and after its second, and its checkpoints. Both jobs are pruned."""
    folder = tmp_path_factory.mktemp("statements")
    (folder / "config.json").write_text(json.dumps({"finishedJobRetentionSeconds": 1}))
    (folder / "nodes.yaml").write_text("nodes: [{name: n, allocatable: {cpu: 2, memory: 1Gi}}]")
    flags = ["--config", folder / "config.json", "--checkpoints", folder / "checkpoints", "--checkpoint-interval", "1s"]
    for count, name in enumerate(["earlier", "later"], 1):
        with Server(folder / "data", "embedded", *flags) as server:
            server.spawn("executor", "simulated", "--nodes", folder / "nodes.yaml")
            submit(server, command_job("true"), flags=["--wait"])
            eventually(lambda count=count: server.status()["jobsPruned"] == count, "the job to be pruned")
            eventually(lambda: list((folder / "checkpoints").glob("*.checkpoint")), "a checkpoint")
        shutil.copytree(folder / "data", folder / name)
    return folder


@pytest.fixture
def audit(journals, tmp_path):
    """Runs an audit in a folder that is also the auditor's home."""

    def run(data, *flags, status=0):
        words = ["-o", "json", "audit", "--data", journals / data, *flags]
        return muster(*words, status=status, cwd=tmp_path, env={"HOME": str(tmp_path)})

    return run


def test_the_next_audit_checks_only_what_is_new(journals, audit, tmp_path):
    first = json.loads(audit("earlier", "--statement", "note").stdout)
    text = (tmp_path / "note").read_text()
    assert "verdict passed\n" in text and f"head {first['head']}\n" in text and "\n\n— muster " in text
    assert first["auditor"] == muster("key", "public", tmp_path / ".config/muster/auditor.key").stdout.split()[-1]

    # The statement has been through an editor on Windows.
    (tmp_path / "note").write_bytes(b"\xef\xbb\xbf" + text.strip().replace("\n", "\r\n").encode())
    second = json.loads(audit("later", "--statement", "note").stdout)
    whole = json.loads(audit("later", "--checkpoints", journals / "checkpoints").stdout)
    assert (second["since"], second["checkedSince"], second["head"]) == (1, first["until"] + 1, whole["head"])
    assert second["readSince"] > 1 and len(list((tmp_path / "note.state").iterdir())) == 1
    for count in ["roundsDecidedAgain", "otherDecisionsMadeAgain"]:
        assert first[count] + second[count] == whole[count] and second[count] > 0
    assert whole["checkpointsVerified"] == len(list((journals / "checkpoints").glob("*.checkpoint")))

    assert "stays as it is" in audit("later", "--statement", "note", "--until", 3).stderr
    shutil.rmtree(tmp_path / "note.state")
    assert json.loads(audit("later", "--statement", "note").stdout)["readSince"] == 1


def test_a_statement_that_is_forged_foreign_or_failed_does_not_help(audit, tmp_path):
    theirs = json.loads(audit("later", "--statement", "theirs", "--signing-key", "their.key").stdout)
    trusting = ["--trust", "theirs", "--auditor", theirs["auditor"]]
    assert json.loads(audit("later", *trusting).stdout)["roundsDecidedAgain"] == 0
    assert "no statement of this auditor" in audit("later", "--trust", "theirs", status=1).stderr

    audit("later", "--statement", "note")
    text = (tmp_path / "note").read_text()
    (tmp_path / "forged").write_text(text.replace("span 1 ", "span 2 "))
    assert "no statement of this auditor" in audit("later", "--statement", "forged", status=1).stderr
    with Server(tmp_path / "other") as other:
        other.is_audited = False
    assert "another journal" in audit(tmp_path / "other", "--statement", "note", status=1).stderr

    assert "cut short" in audit("earlier", "--statement", "note", status=1).stderr
    assert (tmp_path / "note").read_text() == text and "verdict failed" in (tmp_path / "note.failed").read_text()
    assert "vouches for nothing" in audit("later", "--trust", "note.failed", status=1).stderr
    assert "checkedSince" not in json.loads(audit("later", "--statement", "note").stdout)

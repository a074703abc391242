"""Evidence for one job: who gets it, and what it shows. `cli/tests/proof` changes each of its bytes."""

import base64
import json
from pathlib import Path

from harness import Server, command_job, json_lines, muster, submit
from rig import eventually
from signed import audit, go_checks
from team import Team, as_user, spellings, variable


def verified(file, key):
    return json_lines("evidence", "verify", file, "--key", key)[0]


def everything_in(file):
    """The file's text, and the bytes of its leaves."""
    proofs = json.loads(file.read_text())["proofs"]
    leaves = [leaf["leaf"] for proof in proofs for leaf in proof["jobLeaves"]] + [proof["record"] for proof in proofs]
    return file.read_bytes() + b"".join(map(base64.b64decode, leaves))


def test_a_preemption_is_proved_to_each_team_without_showing_the_other(tmp_path):
    (tmp_path / "config").write_text(json.dumps({"priorityClasses": {"urgent": {"priority": 2000}}}))
    with Team(tmp_path, "embedded", "--config", tmp_path / "config") as team:
        key = team.json("status", **as_user("operator"))[0]["publicKey"]
        rivals = {"name": "rival-queue", "priorityFactor": 1, "userOwners": ["stranger"]}
        team.cli("operator", "queue", "create", "--file", "-", input=json.dumps(rivals))
        secret = variable("PASSWORD", "nobody-may-see-this")
        low = command_job("sleep", "600", cpu="2", container=secret, priorityClassName="armada-preemptible")
        victim = team.submit("owner", low, job_set="victims-set")
        # One round leases this job and the victim, so they share a record.
        options = {"queue": "rival-queue", "job_set": "rival-set", **as_user("stranger")}
        (neighbour,) = submit(team, command_job("sleep", "600", cpu="2"), **options)
        team.executor("east", "east")
        team.reaches(victim, "RUNNING")
        (claimant,) = submit(team, command_job("sleep", "600", cpu="2", priorityClassName="urgent"), **options)
        team.reaches(victim, "PREEMPTED")

        team.cli("owner", "evidence", "job", victim, tmp_path / "victim")
        answer = team.call("stranger", "GET", f"/v1/muster/jobs/{claimant}/evidence").json()
        (tmp_path / "claimant").write_text(answer["file"])
        assert answer["publicKey"] == key
        assert team.call("stranger", "GET", f"/v1/muster/jobs/{victim}/evidence").status_code == 403
        lines = team.json("history", "job", victim, **as_user("owner"))

    proved = verified(tmp_path / "victim", key)
    assert proved["complete"] and proved["history"] == [line for line in lines if line.get("job") == victim]
    submitted, leased, *_, preempted = proved["history"]
    assert submitted["who"] == "owner" and "free room" in leased["detail"]
    assert (preempted["action"], preempted["forJob"]) == ("preempted", claimant) and preempted["detail"]
    assert json.loads((tmp_path / "victim").read_text())["history"][-1]["detail"]["forJob"] == claimant
    assert "a preemption made" in verified(tmp_path / "claimant", key)["history"][1]["detail"]
    assert int(go_checks("evidence", key, tmp_path / "victim")) >= 4

    assert b"victims-set" in everything_in(tmp_path / "victim") and (tmp_path / "victim").stat().st_size < 8000
    for word in "rival-queue", "rival-set", "stranger", neighbour, "PASSWORD", "nobody-may-see-this":
        assert not any(each in everything_in(tmp_path / "victim") for each in spellings(word)), word
    for word in "victims-set", "owner", victim:
        assert word.encode() not in everything_in(tmp_path / "claimant")

    changed = json.loads((tmp_path / "victim").read_text())
    changed["proofs"][0]["path"].reverse()
    (tmp_path / "changed").write_text(json.dumps(changed))
    assert go_checks("evidence", key, tmp_path / "changed") is None
    assert "does not hold" in muster("evidence", "verify", tmp_path / "changed", "--key", key, status=1).stderr


def test_a_pruned_task_of_an_array_has_evidence_also_without_a_server(tmp_path):
    (tmp_path / "config").write_text(json.dumps({"finishedJobRetentionSeconds": 1}))
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "config", command="up") as server:
        key = server.status()["publicKey"]
        (array,) = server.run("run", "--detach", "--array", "5-7", "--", "true").stdout.split()
        eventually(lambda: server.status()["jobsPruned"] == 3, "pruning")
        assert "name one of its tasks" in server.run("evidence", "job", array, "-", status=1).stderr
        assert "leave out --data" in muster("evidence", "job", f"{array}:6", "-", *server.storage, status=1).stderr
        server.run("evidence", "job", f"{array}:6", tmp_path / "served")
    muster("log", "copy", *server.storage, "--to", "embedded", "--to-data", tmp_path / "copy")
    muster("evidence", "job", f"{array}:6", tmp_path / "stored", *server.storage)
    muster("evidence", "job", f"{array}:6", tmp_path / "copied", "--data", tmp_path / "copy")

    served, stored, copied = (verified(tmp_path / name, key) for name in ("served", "stored", "copied"))
    assert served["history"] == stored["history"] == copied["history"]
    assert [served["history"][index]["action"] for index in (0, -1)] == ["submitted", "succeeded"]
    assert (served["complete"], stored["complete"], copied["complete"]) == (True, False, False)
    assert "That no event was left out" in muster("evidence", "verify", tmp_path / "stored", "--key", key).stdout
    assert audit(server, key)["verdict"] == "passed"


def test_evidence_that_was_handed_on_still_holds():
    """A server made this file. No later release may refuse it, however it words the reasons."""
    key = "muster+f6b50635+AWE8vET5Bzaa6E63BIXsLQJYZ666GD6sOj69HkFCzOrR"
    history = verified(Path(__file__).with_name("kept.evidence.json"), key)["history"]
    assert [line["action"] for line in history] == ["submitted", "leased", "pending", "running", "preempted"]

"""Several users on one server: what each may do, and when a right ends."""

import json
import os
import stat
import subprocess
import time
import uuid

import grpc
import pytest
from confluent_kafka.admin import NewTopic

import manifests
from harness import NoStart, Server, command_job, muster, submit
from keep_fixture import FIXTURES, unpack
from reflection import Reflected
from rig import eventually
from team import GROUPS, Team, as_user, signed, variable
from topics import Topics, request

IN_TEAM = {"muster/queue": "team"}


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path) as running:
        yield running


def open_to_others(path):
    mode = path.stat().st_mode
    if not stat.S_ISDIR(mode):
        return [path] if mode & 0o044 else []
    return [file for entry in path.iterdir() for file in open_to_others(entry)] if mode & 0o011 else []


def trail(server, kind):
    lines = (json.loads(line) for line in server.errors().splitlines() if line.startswith("{"))
    return [line for line in lines if line.get("kind") == kind]


def test_no_other_local_user_can_read_the_journal_the_state_checkpoints_or_copies(tmp_path):
    (checkpoints := tmp_path / "checkpoints").mkdir(0o755)
    flags = "--checkpoints", checkpoints, "--checkpoint-interval", "1s"
    with Server(tmp_path / "data", "embedded", *flags, umask=0o022) as server:
        server.run("secret", "create", "db", "--from-literal", "a=b")
        eventually(lambda: list(checkpoints.glob("*.checkpoint")), "a checkpoint")
        muster(
            "log", "copy", *server.storage, "--live", "--to", "embedded", "--to-data", tmp_path / "copy", umask=0o022
        )
    assert [file for name in ["data", "checkpoints", "copy"] for file in open_to_others(tmp_path / name)] == []


def test_a_released_data_directory_is_closed_when_it_is_opened(tmp_path):
    kept = unpack(FIXTURES / "0.1.0.tar.gz", tmp_path / "kept")
    subprocess.run(["chmod", "-R", "go+rX", kept], check=True)
    with Server(kept / "data", "embedded", "--checkpoints", kept / "checkpoints") as server:
        server.is_audited = False
    assert open_to_others(kept / "data") + open_to_others(kept / "checkpoints") == []


def test_without_auth_only_the_servers_own_user_and_root_may_call(up):
    def status(path, *flags, **user):
        words = ["curl", "-qs", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", *flags]
        return int(subprocess.run([*words, f"http://{up.address}{path}"], capture_output=True, cwd="/", **user).stdout)

    other = {"user": 65534, "group": 65534, "extra_groups": []}
    body = "--data-binary", request().decode()
    for path, flags in [("/v1/job/submit", body), (manifests.JOBS, ()), ("/metrics", ())]:
        assert (status(path, *flags), status(path, *flags, **other)) == (200, 403)
    assert status("/readyz", **other) == 204 and len(up.json("jobs")) == 1


def test_a_withdrawn_token_or_permission_ends_every_kind_of_open_call(team):
    job = team.submit("owner", command_job("true"))
    watch = team.spawn("watch", "team", "set", stdout=subprocess.PIPE, **as_user("teammate"))
    wait = team.spawn("wait", "team", "set", **as_user("teammate"))
    events = team.call("watcher", "POST", "/v1/job-set/team/set", {"watch": True}, stream=True)
    objects = team.call("teammate", "GET", manifests.JOBS, params={"watch": 1}, stream=True)
    bystander = team.spawn("watch", "team", "set", stdout=subprocess.PIPE, **as_user("owner"))
    assert job in watch.stdout.readline() and job in bystander.stdout.readline()

    start = time.monotonic()
    team.write_users({name: [] if name == "watcher" else its for name, its in GROUPS.items() if name != "teammate"})
    assert json.loads(events.text.splitlines()[-1])["error"]["grpc_code"] == 7
    assert json.loads(objects.text)["object"]["code"] == 401
    assert (watch.wait(10), wait.wait(10), bystander.poll()) == (1, 1, None) and time.monotonic() - start < 10
    team.grant(owner=["submit"])
    assert bystander.wait(10) == 1


def test_an_executor_gets_no_more_jobs_once_its_token_is_withdrawn(team):
    executor = team.executor("east", "east")
    team.reaches(team.submit("owner", command_job("true")), "SUCCEEDED")
    team.revoke("east")
    assert executor.wait(10) == 1


def test_an_executors_credential_is_bound_to_its_names_and_pools(team):
    def refusal(*words):
        executor = team.executor(*words, stderr=subprocess.PIPE)
        assert executor.wait(20) == 1
        return executor.stderr.read()

    east = team.executor("east", "east")
    job = team.submit("owner", command_job("sleep", "600"))
    team.reaches(job, "RUNNING")
    assert 'may not be the executor "east"' in refusal("west", "east")
    assert 'may not offer nodes in the pool "gpu"' in refusal("west", "west", "gpu")
    (run,) = team.call("owner", "GET", f"/v1/muster/jobs/{job}/description").json()["runs"]
    ending = {"jobRunSucceeded": {"jobId": job, "runId": run["details"]["runId"]}}
    for rpc, fields in [("LeaseJobRuns", {"executorId": "east"}), ("ReportEvents", {"events": [{"events": [ending]}]})]:
        with pytest.raises(grpc.RpcError, match="may not be the executor"):
            Reflected(team.address)(f"executorapi.ExecutorApi/{rpc}", fields, *signed("west").items())
    assert east.poll() is None and team.jobs() == {job: "RUNNING"}

    team.write_users(executors=[{"users": ["west"], "names": ["lab-*"], "pools": ["gpu"]}])
    eventually(lambda: "again" in team.errors(), "the file to be read")
    assert "may not be" in refusal("west", "west") and "may not offer" in refusal("west", "lab-1")
    team.executor("west", "lab-1", "gpu")
    eventually(lambda: len(team.json("nodes", **as_user("operator"))) == 2, "the second executor")
    team.executor("east", "east")
    assert east.wait(20) == 1


@pytest.mark.parametrize("loses", ["the verb", "the account"])
def test_a_workload_is_held_while_its_owner_may_not_submit(team, loses):
    def held():
        status = team.call("operator", "GET", f"{manifests.JOBS}/sweep").json()["status"]
        return [it["message"] for it in status.get("conditions", []) if (it["type"], it["status"]) == ("Held", "True")]

    team.executor("east", "east")
    team.apply("owner", manifests.job("sweep", "sleep", "0.2", labels=IN_TEAM, completions=1000, parallelism=1))
    eventually(lambda: len(team.jobs()) > 1, "one member to follow another")
    team.grant(owner=["watch"]) if loses == "the verb" else team.revoke("owner")
    assert "may no longer submit" in eventually(held, "the hold")[0]
    members = len(team.jobs())
    time.sleep(1)
    assert len(team.jobs()) == members
    team.grant() if loses == "the verb" else team.write_users()
    eventually(lambda: len(team.jobs()) > members, "the next member")


def test_a_replica_without_auth_cannot_open_a_cell_that_requires_sign_in(tmp_path):
    with Server(tmp_path / "early", "kafka") as early, Team(tmp_path, early.storage[3]) as team:
        assert early.process.wait(20) == 1 and "--auth" in early.errors()
        for flags in [[], ["--allow-unauthenticated"], ["--roles", "intake"]]:
            with pytest.raises(NoStart, match="requires sign-in"):
                Server(tmp_path / "late", team.storage[3], *flags)
        team.stop()
        for flags in [["--forget-sign-in"], []]:
            with Server(tmp_path / "late", team.storage[3], *flags) as opened:
                submit(opened, command_job("true"), queue="team")


def test_owners_may_cancel_reprioritise_and_delete_their_own_work_and_no_other(team):
    own, others = (team.submit(user, command_job("true")) for user in ["owner", "teammate"])
    alone = team.submit("owner", command_job("true"), "alone")
    for action in [["reprioritize", "--priority", "3"], ["cancel"]]:
        for target in [[others], [own, others], ["--queue", "team", "--job-set", "set"]]:
            assert "does not own" in team.cli("owner", *action, *target, status=1)
        team.cli("owner", *action, own)
        team.cli("owner", *action, "--queue", "team", "--job-set", "alone")
    assert team.jobs() == {own: "CANCELLED", others: "QUEUED", alone: "CANCELLED"}
    assert [it.get("priority") for it in team.json("jobs", "team", "set", **as_user("owner"))] == [3, None]

    team.apply("owner", manifests.job("mine", labels=IN_TEAM, suspend=True))
    assert "lacks the verb cancel" in team.cli("teammate", "delete", "job", "mine", status=1)
    team.cli("owner", "delete", "job", "mine")


def test_the_start_of_an_id_finds_and_reveals_only_what_the_caller_may_read(team):
    team.grant(owner=["submit"], teammate=["submit"])
    own, others = (team.submit(user, command_job("true")) for user in ["owner", "teammate"])
    start = os.path.commonprefix([own, others])
    assert own in team.cli("owner", "status", start) and others in team.cli("teammate", "status", start)
    complaint = team.cli("operator", "cancel", start, status=1)
    assert "ambiguous" in complaint and own in complaint and others in complaint
    for command in ["status", "cancel", "hold", "rerun", "logs", "explain", "describe"]:
        assert team.cli("stranger", command, start, status=1) == f"error: could not find job {start}\n"
    assert "does not own" in team.cli("owner", "hold", others, status=1)
    team.cli("owner", "cancel", start)
    assert "does not own" in team.cli("teammate", "rerun", own, status=1)
    assert team.jobs() == {own: "CANCELLED", others: "QUEUED"}
    team.grant(owner=["watch"])
    assert "lacks the verb submit" in team.cli("owner", "rerun", own, status=1)


def test_changing_anothers_workload_that_has_values_takes_the_right_to_read_them(team):
    workload = manifests.job("mine", labels=IN_TEAM, suspend=True)
    workload["spec"]["template"]["spec"]["containers"][0].update(variable("A", "private"))
    team.apply("owner", workload)
    merge = {"headers": {"Content-Type": "application/merge-patch+json"}}
    answer = team.call("operator", "PATCH", f"{manifests.JOBS}/mine", {"spec": {"parallelism": 2}}, **merge)
    assert answer.status_code == 403 and "read_private_values" in answer.text


def test_scaling_anothers_workload_does_not_give_it_ones_own_secrets(team):
    team.apply("owner", manifests.job("mine", "true", labels=IN_TEAM, parallelism=0, completions=1))
    merge = {"headers": {"Content-Type": "application/merge-patch+json"}}
    assert team.call("operator", "PATCH", f"{manifests.JOBS}/mine", {"spec": {"parallelism": 1}}, **merge).ok
    assert eventually(lambda: team.json("jobs", "team", **as_user("owner")), "a member")[0]["owner"] == "owner"


def test_a_team_can_have_its_own_topics(tmp_path):
    with Server(tmp_path / "data", "kafka") as server:
        topics = Topics(server)
        submitting = {"topic": topics.name("in"), "principal": "robot", "receiptsTopic": topics.name("answers")}
        kafka = {"submitTopics": [submitting], "eventTopics": {"team": topics.name("news")}}
        small = NewTopic(topics.name("small"), 1, config={"max.message.bytes": "1000"})
        topics.admin.create_topics([small])[small.topic].result()
        for wrong in ["journal", "answers", "in", "small"]:
            settings = {"kafka": {**kafka, "eventTopics": {"team": topics.name(wrong)}}}
            assert (
                topics.name(wrong)
                in server.run("config", "apply", "-f", "-", input=json.dumps(settings), status=1).stderr
            )
        server.run("config", "apply", "-f", "-", input=json.dumps({"kafka": kafka}))
        for queue in ["team", "default"]:
            server.run("queue", "create", queue)
        eventually(lambda: topics.exists("in"), "the submit topic")
        topics.send(request(queue="team"), topic="in")
        topics.send(request())
        eventually(lambda: topics.exists("answers") and topics.exists("news"), "the team's topics")
        assert [json.loads(it.value())["topic"] for it in topics.read("answers", 1)] == [topics.name("in")]
        assert [it["topic"] for it in topics.receipts(1)] == [topics.name("submit")]
        assert {it.key() for it in topics.read("news", 2)} == {b"team/set"}
        assert {it.key() for it in topics.read("events", 2)} == {b"default/set"}


def test_failed_sign_ins_refusals_and_private_reads_leave_a_bounded_trail(tmp_path):
    with Team(tmp_path, "embedded", "--log-format", "json") as team:
        job = team.submit("owner", command_job("true", container=variable("A", "private")))
        for user in ["owner", "inspector", "stranger"]:
            team.call(user, "GET", f"/v1/muster/jobs/{job}/description")
        team.call("stranger", "DELETE", "/apis/kueue.x-k8s.io/v1beta2/cohorts/any")
        secret = uuid.uuid4().hex
        assert {team.rest("GET", "/v1/muster/whoami", auth=("eve", secret)).status_code for _ in range(150)} == {401}

        assert [(it["user"], it["what"]) for it in trail(team, "private-read")] == [("inspector", f"job {job}")]
        refusals = trail(team, "refusal")
        failures = trail(team, "failed-sign-in")
        assert [(it["user"], it["from"].split(":")[0]) for it in refusals] == [("stranger", "127.0.0.1")] * 2
        assert "DescribeJob" in refusals[0]["what"] and "cohorts/any" in refusals[1]["what"]
        assert 100 <= len(failures) < 150 and failures[0]["user"] == "eve" and secret not in team.errors()


def test_an_explanation_names_another_teams_gang_only_to_those_who_see_the_cluster(team):
    team.executor("east", "east")
    team.reaches(team.submit("owner", command_job("sleep", "600", cpu="2", activeDeadlineSeconds=700)), "RUNNING")
    team.cli("operator", "queue", "create", "other")
    gang = {"armadaproject.io/gangId": "their-project", "armadaproject.io/gangCardinality": "2"}
    submit(team, *[{**command_job("true", cpu="2"), "annotations": gang}] * 2, queue="other", **as_user("operator"))
    job = team.submit("owner", command_job("true", cpu="2"))
    eventually(lambda: "their-project" in team.cli("operator", "explain", job), "the reservation")
    seen = team.cli("owner", "-o", "json", "explain", job)
    assert "the reservation of a gang" in seen and "their-project" not in seen

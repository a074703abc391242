"""What Armada lacks: lists and counts, waiting, dry runs and node cordons."""

import json
import subprocess

import pytest

from harness import Server, command_job, submit
from rig import eventually


def pages(server, path, key, between=lambda: None, **query):
    found = []
    token = ""
    while True:
        page = server.rest("GET", path, params={**query, "pageToken": token}).json()
        found += page.get(key, [])
        if not (token := page.get("nextPageToken")):
            return found
        between()


@pytest.fixture
def busy(up):
    up.run("queue", "create", "other")
    submit(up, command_job("true"), command_job("false"), job_set="done/1", flags=["--wait"], status=1)
    waiting = {**command_job("sleep", "600", cpu="1"), "labels": {"team": "a=b"}, "annotations": {"note": ""}}
    submit(up, *[waiting] * 5, job_set="live")
    submit(up, command_job("true", cpu="2", priorityClassName="armada-preemptible"), queue="other", job_set="live")
    eventually(lambda: up.json("jobs", "--count")[0]["running"] == 2, "two jobs to run")
    return up


def test_job_sets_are_listed_and_counted(busy):
    done, live = busy.json("job-sets", "default")
    assert (done["finished"], done["jobs"]["byState"]) == (True, {"succeeded": 1, "failed": 1})
    assert live["jobs"] == {"total": 5, "queued": 3, "leased": 2, "byState": {"queued": 3, "running": 2}}
    assert [each["queue"] for each in busy.json("job-sets", "--active")] == ["default", "other"]
    assert busy.json("job-sets", "--finished") == busy.json("job-sets", "--prefix", "do") == [done]
    assert pages(busy, "/v1/muster/job-sets", "jobSets", pageSize=1) == busy.json("job-sets")
    (counts,) = busy.json("job-sets", "--count", "--active")
    assert (counts["jobSets"], counts["jobs"]["total"], counts["jobs"]["queued"]) == (2, 6, 4)
    assert busy.json("job-sets", "--at", 1) == []


def test_each_filter_lists_what_it_counts(busy):
    node = busy.json("nodes")[0]["node"]["name"]
    last = busy.json("jobs", "other")[0]["submitted"]
    for words, count in [
        ([], 8),
        (["default", "live"], 5),
        (["default", "absent"], 0),
        (["--state", "queued,failed"], 5),
        (["--owner", "anonymous", "--state", "running"], 2),
        (["--owner", "ada"], 0),
        (["--priority-class", "armada-preemptible"], 1),
        (["--executor", "local", "--node", node], 4),
        (["--label", "team=a=b", "--annotation", "note"], 5),
        (["--label", "team=a"], 0),
        (["--submitted-since", last], 1),
        (["--submitted-before", last], 7),
    ]:
        assert len(busy.json("jobs", *words)) == busy.json("jobs", "--count", *words)[0]["total"] == count, words
    query = {"filter.labels": ["team"], "states": ["QUEUED", "FAILED"], "pageSize": 2}
    assert len(pages(busy, "/v1/muster/jobs", "jobs", **query)) == 3
    assert "page token" in busy.rest("GET", "/v1/muster/jobs?pageToken=x").json()["message"]


def test_paging_skips_and_repeats_nothing_while_jobs_come_and_go(tmp_path):
    (tmp_path / "config").write_text("finishedJobRetentionSeconds: 1")
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "config") as server:
        sets = {name: submit(server, *[command_job("true")] * 3, job_set=name) for name in "bdf"}
        later = []

        def prune_the_last_page_and_submit():
            if not later:
                server.run("cancel", "--job-set", "b")
                eventually(lambda: not server.json("jobs", "default", "b"), "the pruning")
                submit(server, command_job("true"), job_set="a")
                later.extend(submit(server, command_job("true"), job_set="d"))

        listed = pages(server, "/v1/muster/jobs", "jobs", prune_the_last_page_and_submit, pageSize=2)
        assert [job["jobId"] for job in listed] == sets["b"][:2] + sets["d"] + later + sets["f"]
        assert [each["jobSet"] for each in server.json("job-sets")] == ["a", "d", "f"]


def test_waiting_for_a_job_set(busy):
    assert "1 of 2 jobs did not succeed" in busy.run("wait", "default", "done/1", status=1).stderr
    assert busy.rest("GET", "/v1/muster/job-sets/default/done%2F1/wait").json()["finished"]
    assert "could not find job set" in busy.run("wait", "default", "absent", status=1).stderr
    assert "5 of 5 jobs had not ended" in busy.run("wait", "default", "live", "--timeout", "1s", status=1).stderr
    waiting = busy.spawn("wait", "other", "live")
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(3)
    busy.stop()
    busy.start()
    busy.run("cancel", "--job-set", "live")
    assert waiting.wait(60) == 0


def test_a_dry_run_judges_each_job_and_writes_nothing(up):
    (original,) = submit(up, {**command_job("true"), "clientId": "taken"}, flags=["--wait"])
    jobs = [command_job("true"), {}, {**command_job("true"), "clientId": "taken"}, command_job("true", cpu="64")]
    request = {"queue": "default", "jobSetId": "dry", "jobs": jobs}
    answer = up.rest("POST", "/v1/muster/dry-run", request).json()
    valid, invalid, duplicate, huge = answer["items"]
    assert (
        answer["refusal"]
        == "job 1: " + invalid["error"]
        == up.rest("POST", "/v1/job/submit", request).json()["message"]
    )
    assert valid["job"]["podSpec"]["priorityClassName"] == "armada-default"
    assert (valid["suitableNodes"], huge["suitableNodes"], duplicate["duplicateOf"]) == (1, 0, original)
    said = up.run("submit", "--dry-run=server", "-", input=json.dumps(request), status=1)
    assert "job 1: it has no podSpec" in said.stdout and "1 of 4 jobs are invalid" in said.stderr
    assert len(up.json("jobs")) == 1


def test_a_cordoned_node_keeps_its_runs_and_takes_no_more(up):
    (running,) = submit(up, command_job("sleep", "600"))
    eventually(lambda: up.json("jobs", "--state", "running"), "the job")
    node = up.json("nodes")[0]["node"]["name"]
    assert up.rest("POST", "/v1/binoculars/cordon", {"nodeName": node}).ok
    (waiting,) = submit(up, command_job("true"), job_set="later")
    assert "a cordon" in up.run("explain", waiting).stdout and "cordoned" in up.run("nodes").stdout
    assert [job["jobId"] for job in up.json("jobs", "--state", "running")] == [running]
    up.run("nodes", "uncordon", node)
    up.run("wait", "default", "later")
    assert "could not find node" in up.run("nodes", "cordon", "absent", status=1).stderr
    assert "node-uncordoned" in up.run("history", "node", node, *up.storage).stdout


def test_demand_is_listed_and_exported_by_shape(tmp_path):
    with Server(tmp_path) as server:
        for queue in "abc":
            server.run("queue", "create", queue)
            submit(server, *[command_job("true", cpu="2", nodeSelector={"zone": 'x"\n'})] * 3, queue=queue)
        server.run("queue", "cordon", "c")
        gang = {"armadaproject.io/gangId": "g", "armadaproject.io/gangCardinality": "2"}
        submit(server, *[{**command_job("true"), "annotations": gang}] * 2, queue="a")
        assert [(each["jobs"], each["shape"]["requests"]["cpu"]) for each in server.json("demand")] == [
            (6, 2000),
            (2, 100),
        ]
        assert [each["jobs"] for each in server.json("demand", "b")] == [3]
        labels = r'cpu="2",memory="16Mi",gpu="0",priority_class="armada-default",node_selector="zone=x\"\n"'
        assert f"muster_demand_jobs{{{labels}}} 6\n" in server.rest("GET", "/metrics").text
        for queue in "ab":
            server.run("cancel", "--queue", queue, "--job-set", "set")
        assert labels not in server.rest("GET", "/metrics").text

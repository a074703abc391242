"""Scheduling as users and executors meet it, where a real clock or a real protocol matters."""

import json
import time

import grpc
import pytest

import rig
import wire
from harness import ROOT, Server, command_job, submit
from rig import eventually

EXAMPLES = ROOT / "examples"
QUICK_TIMEOUTS = {"executorTimeoutSeconds": 3, "leaseTimeoutSeconds": 7}


def configured(tmp_path, settings, log="embedded"):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    server = Server(tmp_path / "data", log, "--config", tmp_path / "config.json")
    return server


def kinds(server, *flags):
    return [event["kind"] for event in server.json("watch", "default", "set", *flags)]


def test_a_gang_runs_and_shows_as_a_unit(up):
    ids = up.run("submit", "--wait", EXAMPLES / "gang.yaml").stdout.split()
    assert up.run("logs", ids[0]).stdout == "one of 2 in gang pair\n"
    (lone,) = submit(up, command_job("sleep", "600"))
    eventually(lambda: up.json("jobs", "--state", "running"), "the lone job to run")
    assert [(each["key"], each["status"], each.get("runningMembers")) for each in up.json("get", "units")] == [
        ("PodGroupUnit/default/pair", "Scheduled", None),
        (f"SinglePodUnit/default/{lone}", "Scheduled", [lone]),
    ]
    assert "Unknown" in up.run("get", "units", "PodGroupUnit/default/absent").stdout


def test_a_gang_times_out_with_no_other_record_to_move_the_clock(up):
    terms = {"gangId": "g", "gangCardinality": "2"}
    annotations = {f"armadaproject.io/{key}": value for key, value in terms.items()}
    annotations["muster/gangScheduleTimeoutSeconds"] = "1"
    submit(up, {**command_job("true"), "annotations": annotations}, flags=["--wait"], status=1)
    assert [each["status"] for each in up.json("get", "units")] == ["Timeout"]


def test_a_rate_limit_lets_jobs_through_as_time_passes(tmp_path):
    with configured(tmp_path, {"maximumSchedulingRate": 5, "maximumSchedulingBurst": 1}) as server:
        executor = rig.Executor(wire.Connection(server.address), [rig.node("n", 8)])
        for job_id in submit(server, *[command_job("true")] * 4):
            executor.lease(job_id)
        executor.stop()
        assert kinds(server, "--no-follow").count("leased") == 4


def test_explain_and_armadas_reports_give_the_same_facts(up):
    running, waiting = submit(up, *[command_job("sleep", "600", cpu="2")] * 2)
    eventually(lambda: up.json("jobs", "--state", "running"), "the first job to run")
    (explanation,) = up.json("explain", waiting)
    codes = [reason["code"] for reason in explanation["reasons"]]
    assert codes == ["NODES_FULL", "FAIR_SHARE", "ESTIMATED_START", "PLACE_IN_QUEUE"]
    call = wire.Connection(up.address)

    def report(kind, **fields):
        return call(f"schedulerobjects.SchedulerReporting/Get{kind}Report", **fields).report

    for text in (up.run("explain", waiting).stdout, report("Job", job_id=waiting)):
        assert all(reason["text"] in text for reason in explanation["reasons"])
    assert "It was placed on node" in report("Scheduling", most_recent_for_job={"job_id": running})
    assert 'Queue "default" has 100% of the pool' in report("Queue", queue_name="default")
    assert report("Scheduling") == report("Queue", queue_name="default") != report("Queue", queue_name="absent")
    with pytest.raises(grpc.RpcError) as caught:
        report("Job", job_id="12")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_policy_retries_a_failure_by_its_category(tmp_path):
    with Server(tmp_path, "embedded", "--config", EXAMPLES / "config.yaml", command="up") as server:
        attach = ["queue", "update", "default", "--retry-policy", "patient"]
        assert "could not find retry policy" in server.run(*attach, status=1).stderr
        server.run("retry-policy", "create", "--file", EXAMPLES / "retry-policy.yaml")
        server.run(*attach)
        script = f"echo try; [ -e {tmp_path}/once ] || {{ touch {tmp_path}/once; exit 75; }}"
        assert server.run("run", "--job-set", "set", "--", "sh", "-c", script).stdout == "try\ntry\n"
        failures = [each["message"].get("failed") for each in server.json("watch", "default", "set", "--no-follow")]
        assert [(each["failureCategory"], each["retryable"]) for each in failures if each] == [("temporary", True)]
        assert server.run("run", "--", "sh", "-c", "echo try; exit 1", status=1).stdout == "try\n"
        assert [each["name"] for each in server.json("retry-policy", "list")] == ["patient"]
        server.run("retry-policy", "delete", "patient")
        assert "retryPolicies" not in server.json("queue", "get", "default")[0]


def test_a_lease_shows_what_the_placement_and_earlier_failures_changed(tmp_path):
    settings = {
        "pools": [{"name": "default", "jobDefaults": {"tolerations": [{"key": "ours", "operator": "Exists"}]}}],
        "floatingResources": [{"name": "licence", "pools": [{"name": "default", "quantity": 1}]}],
        "retryPolicy": {"defaultPolicyName": "patient"},
        "defaultErrorCategory": "oom",
    }
    with configured(tmp_path, settings) as server:
        server.run("retry-policy", "create", "--file", EXAMPLES / "retry-policy.yaml")
        call = wire.Connection(server.address)
        executor = rig.Executor(call, [rig.node("n", 8, labels={"rack": "x"}, taints=[{"key": "ours"}])])
        jobs = rig.JobSet(call, "default")
        (job_id,) = jobs.submit(rig.job(memory="64Mi", more={"licence": 1}))
        executor.report(executor.lease(job_id), "failed")
        pod = executor.lease(job_id, 1).job.mainObject.pod_spec.pod_spec
        member = executor.lease(jobs.submit(*rig.gang(2, "rack"))[0])
        executor.stop()
    for amounts in (pod.containers[0].resources.requests, pod.containers[0].resources.limits):
        assert amounts["memory"].string == "96Mi" and "licence" not in amounts
    assert (pod.tolerations[-1].key, pod.tolerations[-1].operator) == ("ours", "Exists")
    assert member.job.objectMeta.annotations["ARMADA_GANG_NODE_UNIFORMITY_LABEL_VALUE"] == "x"


def test_only_a_silent_executors_leases_expire(tmp_path, log):
    with configured(tmp_path, QUICK_TIMEOUTS, log) as server:
        server.spawn("executor", "simulated", "--nodes", EXAMPLES / "nodes.yaml")
        eventually(lambda: server.json("nodes"), "the simulated nodes")
        polling = rig.Executor(wire.Connection(server.address), [rig.node("polled", 1)])
        pinned = command_job("true", nodeSelector={rig.HOSTNAME: "polled"})
        lost, kept = submit(server, pinned, command_job("sleep", "600", cpu="2"))
        polling.start(lost)
        polling.stop()
        eventually(lambda: "failed" in kinds(server, "--no-follow"), "the expiry")
        assert kinds(server, "--no-follow")[-2:] == ["lease-expired", "failed"]
        assert [job["jobId"] for job in server.json("jobs", "--state", "running")] == [kept]
        assert [each["node"]["name"] for each in server.json("nodes") if each.get("executorSilent")] == ["polled"]


def test_an_outage_of_the_server_stops_only_runs_that_an_expiry_would_retry(tmp_path):
    with configured(tmp_path, QUICK_TIMEOUTS) as server:
        server.run("retry-policy", "create", "--file", EXAMPLES / "retry-policy.yaml")
        server.run("queue", "create", "retried", "--retry-policy", "patient")
        server.spawn("executor", "local", "--data", tmp_path / "executor")
        for queue in ("default", "retried"):
            script = f"trap 'touch {tmp_path}/{queue}-stopped' TERM; touch {tmp_path}/{queue}; sleep 600 & wait"
            submit(server, command_job("sh", "-c", script), queue=queue)
            eventually((tmp_path / queue).exists, "the job to run")
        server.kill()
        eventually((tmp_path / "retried-stopped").exists, "the executor to stop the run")
        time.sleep(QUICK_TIMEOUTS["leaseTimeoutSeconds"])
        server.start()

        def running():
            return [(job["queue"], job["runs"]) for job in server.json("jobs", "--state", "running")]

        eventually(lambda: running() == [("default", 1), ("retried", 2)], "one job to go on, and one to run again")
        assert not (tmp_path / "default-stopped").exists()

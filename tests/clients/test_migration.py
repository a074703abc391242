"""Moving over from Armada. A second Muster stands in for its server here; stock_tools.py has Armada's own files."""

import json
import uuid

import pytest
import yaml

import rig
import wire
from harness import Server, json_lines, muster

SCHEDULER = """
executorTimeout: 2h
pulsar: {URL: "pulsar://pulsar:6650"}
scheduling:
  executorTimeout: 1h30m
  maxQueueLookback: 100000
  maximumSchedulingRate: 100.0
  dominantResourceFairnessResourcesToConsider: [cpu, nvidia.com/gpu]
  maximumResourceFractionToScheduleByPool: {gpu: {cpu: 0.5}}
  pools:
    - {name: cpu, awayPools: [{name: gpu}], experimentalOptimiser: {enabled: true}}
    - {name: gpu}
  priorityClasses:
    armada-default: {priority: 900}
    urgent:
      priority: 2000
      maximumResourceFractionPerQueueByPool: {gpu: {memory: 0.25}}
"""
SERVER_CHART = """
applicationConfig:
  submission:
    maxTerminationGracePeriod: 10m
    defaultActiveDeadlineByResourceRequest: {nvidia.com/gpu: 24h}
    defaultJobTolerationsByPriorityClass:
      urgent: [{key: urgent, operator: Equal, value: true}]
  auth:
    basicAuth: {enableAuthentication: true, users: {ada: {password: 1234, groups: [lab]}}}
    permissionGroupMapping: {submit_any_jobs: [lab], submit_jobs: [everyone]}
"""


def test_a_configuration_is_translated_and_a_server_takes_it(tmp_path):
    (tmp_path / "scheduler").write_text(SCHEDULER)
    (tmp_path / "server").write_text(SERVER_CHART, encoding="utf-8-sig", newline="\r\n")
    words = "import", "armada", "--config", "scheduler", "--config", "server"
    lines = json_lines(*words, cwd=tmp_path)
    assert {line["name"] for line in lines if line["outcome"] == "no effect"} == {
        "pulsar",
        "scheduling.maxQueueLookback",
        "scheduling.pools.experimentalOptimiser",
        "auth.basicAuth.enableAuthentication",
    }
    assert any("rates are kept" in line["outcome"] for line in lines)
    settings = yaml.safe_load((tmp_path / "muster.yaml").read_text())
    seconds = {name: value for name, value in settings.items() if name.endswith("Seconds")}
    assert seconds == {
        "executorTimeoutSeconds": 5400,
        "leaseTimeoutSeconds": 7200,
        "maxTerminationGracePeriodSeconds": 600,
    }
    assert settings["fairnessMultipliers"] == {"memory": 0, "ephemeral-storage": 0}
    cpu, gpu = settings["pools"]
    assert cpu == {"name": "cpu", "awayPools": ["gpu"]} and gpu["maximumResourceFractionToSchedule"] == {"cpu": 0.5}
    assert gpu["maximumResourceFractionPerQueue"] == {"urgent": {"maximumResourceFraction": {"memory": 0.25}}}
    usual, urgent = settings["priorityClasses"].values()
    assert (usual["priority"], len(usual["tolerations"]), urgent["tolerations"][0]["value"]) == (900, 1, "true")
    gpus = settings["defaultsByResourceRequest"]["nvidia.com/gpu"]
    assert (gpus["activeDeadlineSeconds"], len(gpus["tolerations"])) == (86400, 1)

    auth = tmp_path / "muster-auth.yaml"
    assert "1234" not in auth.read_text() and auth.stat().st_mode & 0o077 == 0
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "muster.yaml", "--auth", auth) as server:
        (identity,) = server.json("auth", "whoami", env={"MUSTER_USER": "ada", "MUSTER_PASSWORD": "1234"})
        assert "submit_any_jobs" in identity["permissions"]
    assert "--overwrite" in muster(*words, cwd=tmp_path, status=1).stdout
    (tmp_path / "server").write_text("scheduling: {executorTimeout: soon}")
    assert "not a duration" in muster(*words, cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize("dialect", ["v0.22", "v0.4"])
def test_queues_and_policies_are_copied_as_they_are(tmp_path, dialect):
    with Server(tmp_path / "from") as source, Server(tmp_path / "to", "embedded", "--dialect", dialect) as target:
        source.run("retry-policy", "create", "--file", "-", input="{name: again, retryLimit: 2, defaultAction: Retry}")
        source.run("queue", "create", "a", "--retry-policy", "again", "--label", "team=x")
        source.run("queue", "create", "b")
        readers = [{"subjects": [{"kind": "Group", "name": "lab"}], "verbs": ["watch"]}]
        for name in "a", "b", "default":
            queue = {**source.json("queue", "get", name)[0], "permissions": readers, "cordoned": name == "b"}
            source.run("queue", "update", "--file", "-", input=json.dumps(queue))
        words = "import", "armada", "--from", source.address

        def outcomes(*flags, **options):
            return [line.get("outcome", "refused") for line in target.json(*words, *flags, **options)]

        assert outcomes("--dry-run") == ["would be imported"] * 4 and len(target.json("queue", "list")) == 1
        assert outcomes() == ["imported"] * 4
        target.run("queue", "update", "a", "--priority-factor", 3)
        assert outcomes(status=1) == ["unchanged", "refused", "unchanged", "unchanged"]
        assert outcomes("--overwrite") == ["unchanged", "imported", "unchanged", "unchanged"]
        for kind in ["queue", "retry-policy"]:
            assert target.json(kind, "list") == source.json(kind, "list")


def test_runs_of_another_server_finish_before_their_node_takes_work(tmp_path, log):
    with Server(tmp_path, log) as server:
        server.run("queue", "create", "q")
        jobs = rig.JobSet(wire.Connection(server.address), "q")
        foreign = str(uuid.uuid4())
        executor = rig.Executor(jobs.call, [rig.node("free", 1)], interval=3600)
        lease = wire.message("executorapi.JobRunLease")(job_run_id=foreign)
        lease.job.mainObject.pod_spec.pod_spec.nodeSelector[rig.HOSTNAME] = "busy"
        executor.held[foreign] = lease
        executor.nodes.append(rig.node("busy", 8))
        executor.exchange()
        first, second = jobs.submit(rig.job(), rig.job())
        assert jobs.settle("leased", 1) == {first} and "foreign runs" in server.run("nodes").stdout
        executor.report(lease, "running")
        executor.exchange()
        assert rig.node_of(executor.lease(first)) == "free" and not executor.cancelled

        executor.report(executor.held.pop(foreign), "succeeded")
        executor.exchange()
        jobs.wait(second, "leased")
        executor.stop()

"""Workloads, arrays and dependencies through the command line, with real executors."""

import json
import signal
import sys

import pytest

from harness import ROOT, Server, command_job, submit
from manifests import apply, conditions, deployment, ending, job, members, outputs, status, training
from rig import eventually

ALL_REDUCE = """
import os, sys
from mpi4py import MPI
total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
sys.stdout.write(f"rank {MPI.COMM_WORLD.rank} in {os.environ['POD']} has {total}\\n")
"""

# The master adds up the ranks that reach it. Rank 1 dies the first time.
GATHER = """
import os, pathlib, socket, sys, time
rank, address = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    with socket.create_server(address) as listener:
        print("sum", sum(listener.accept()[0].recv(1)[0] for _ in range(int(os.environ["WORLD_SIZE"]) - 1)))
    sys.exit()
if rank == 1 and not (mark := pathlib.Path(sys.argv[1])).exists():
    mark.touch()
    os.kill(os.getpid(), 9)
while (peer := socket.socket()).connect_ex(address):
    time.sleep(0.05)
peer.send(bytes([rank]))
"""


def test_a_real_mpi_job_completes_an_all_reduce_with_a_rank_in_each_worker(up):
    options = "--allow-run-as-root -np 2 -bind-to none -mca btl tcp,self -mca btl_tcp_if_include lo".split()
    launch = ["sh", "-c", '"$(dirname "$OMPI_MCA_plm_rsh_agent")/discover_hosts.sh" >&2; exec "$@"', "sh", "mpirun"]
    sent = training(
        "MPIJob",
        "sum",
        "256Mi",
        Launcher=(1, [*launch, *options, "/usr/bin/python3", "-c", ALL_REDUCE]),
        Worker=(2, []),
    )
    own_name = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    sent["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["env"] = [own_name]
    apply(up, sent)
    end = ending(up, "mpijob/sum")
    shown = outputs(up, "mpijobs/default/sum")
    assert end == "Succeeded" and all(f"rank {it} in sum-worker-{it} has 3" in shown for it in (0, 1)), shown
    assert [each["state"] for each in members(up, "mpijobs/default/sum")] == ["SUCCEEDED", "CANCELLED", "CANCELLED"]
    eventually(lambda: not list((up.data / "executor" / "work").iterdir()), "the end of the workers")


def test_two_training_jobs_on_one_machine_keep_apart_and_a_killed_worker_is_restarted(tmp_path):
    with Server(tmp_path / "data", "embedded", "--resource", "cpu=4", command="up") as server:
        for name, workers in [("small", 2), ("large", 3)]:
            command = [sys.executable, "-c", GATHER, str(tmp_path / name)]
            apply(server, training("PyTorchJob", name, Master=(1, command), Worker=(workers, command)))
        for name, total, jobs in [("small", 3, 4), ("large", 6, 5)]:
            assert ending(server, f"pytorchjob/{name}") == "Succeeded"
            assert f"sum {total}\n" in outputs(server, f"pytorchjobs/default/{name}")
            assert len(members(server, f"pytorchjobs/default/{name}")) == jobs


def test_an_indexed_job_goes_on_after_a_crash_and_runs_each_index_once(tmp_path, log):
    with Server(tmp_path / "data", log) as server:
        server.spawn("executor", "local", "--data", tmp_path / "executor", "--resource", "cpu=2")
        script = f"echo $JOB_COMPLETION_INDEX >> {tmp_path}/ran; sleep 0.3"
        apply(server, job("sweep", "sh", "-c", script, completions=12, parallelism=3, completionMode="Indexed"))
        eventually(lambda: status(server, "job/sweep").get("succeeded", 0) >= 2, "the first indexes")
        server.kill()
        server.start()
        assert ending(server, "job/sweep") == "Complete"
        assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(12))
        assert status(server, "job/sweep")["completedIndexes"] == "0-11"


def test_a_job_on_two_executors_has_the_right_total_while_one_is_silent(tmp_path):
    (tmp_path / "config").write_text("executorTimeoutSeconds: 2\nleaseTimeoutSeconds: 600")
    with Server(tmp_path / "data", "embedded", "--config", tmp_path / "config") as server:
        flags = {name: ["--name", name, "--data", tmp_path / name, "--resource", "cpu=1"] for name in ("east", "west")}
        _, west = (server.spawn("executor", "local", *each) for each in flags.values())
        eventually(lambda: len(server.json("nodes")) == 2, "the executors")
        wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
        apply(server, job("spread", "sh", "-c", wait, completions=4, parallelism=4))
        eventually(lambda: status(server, "job/spread").get("ready") == 4, "all members")

        def parts(clusters):
            return [
                (it["name"], bool(it.get("stale")), int(it.get("active", 0)), int(it.get("succeeded", 0)))
                for it in clusters
            ]

        west.send_signal(signal.SIGSTOP)
        try:
            (tmp_path / "go").touch()
            expected = [("east", False, 0, 2), ("west", True, 2, 0)]
            eventually(lambda: parts(status(server, "job/spread")["clusters"]) == expected, "the silence")
            total = status(server, "job/spread")
            assert (total["active"], total["succeeded"], conditions(server, "job/spread")) == (2, 2, [])
            assert "east,west (stale)" in server.run("get", "jobs").stdout
            (of_set,) = server.json("describe", "job-set", "default", "jobs/default/spread")
            assert parts(of_set["clusters"]) == expected and "condition" not in of_set
            assert parts([{"name": "", **of_set["total"]}]) == [("", True, 2, 2)]
        finally:
            west.send_signal(signal.SIGCONT)
        assert ending(server, "job/spread") == "Complete"
        assert status(server, "job/spread")["conditions"][0]["message"] == "Completed in east,west"
        shown = server.run("describe", "job-set", "default", "jobs/default/spread").stdout
        assert shown.endswith("Complete (Completed): Completed in east,west\n")


def test_a_job_set_has_no_verdict_while_jobs_are_queued(up):
    (blocker,) = submit(up, command_job("sleep", "600"), job_set="other")
    waiting = {**command_job("true"), "annotations": {"muster/dependsOn": f"job/{blocker}"}}
    first, _ = submit(up, command_job("true"), waiting)
    up.wait_for(first, "succeeded")
    (shown,) = up.json("describe", "job-set", "default", "set")
    assert (shown["total"]["phase"], shown["clusters"][0]["phase"], shown.get("reason")) == (
        "Pending",
        "Succeeded",
        None,
    )
    up.run("cancel", blocker)
    (shown,) = up.json("describe", "job-set", "default", "set")
    assert (shown["reason"], shown["message"]) == ("Mixed", "Completed in local; failed in the queue")


def test_apply_get_describe_and_delete(up):
    web = deployment("web", "sleep", "600", replicas=2, revisionHistoryLimit=3)
    assert apply(up, web, flags=["--dry-run"]).stdout == "deployment.apps/web created (dry run)\n"
    done = apply(up, web, job("once", "true", labels={"team": "a"}))
    assert done.stdout == "deployment.apps/web created\njob.batch/once created\n"
    assert "spec.revisionHistoryLimit has no effect" in done.stderr
    assert apply(up, web).stdout.endswith(" unchanged\n")
    eventually(lambda: "2/2" in up.run("get", "deploy").stdout, "both members")
    assert apply(up, deployment("web", "sleep", "601")).stdout.endswith(" configured\n")
    eventually(
        lambda: [it["state"] for it in members(up, "deployments/default/web")][1:] == ["CANCELLED", "RUNNING"], "it"
    )
    assert "revisionHistoryLimit" not in up.json("get", "deployment", "web")[0]["spec"]
    assert [each["kind"] for each in up.json("get", "all", "-A")] == ["Job", "Deployment"]
    assert [each["kind"] for each in up.json("get", "all", "-l", "team in (a,b)")] == ["Job"]
    assert ending(up, "job/once") == "Complete"
    shown = up.run("describe", "job", "once").stdout
    assert "Completed in local" in shown and members(up, "jobs/default/once")[0]["jobId"] in shown

    before = up.status()["position"]
    assert "say which" in up.run("delete", "jobs", status=1).stderr
    assert up.run("delete", "-f", "-", input=json.dumps(web)).stdout == "deployment.apps/web deleted\n"
    assert {each["state"] for each in members(up, "deployments/default/web")} == {"CANCELLED"}
    assert 'deployments.apps "web" not found' in up.run("delete", "deploy/web", "job/once", status=1).stderr
    assert up.json("get", "all") == [] and len(up.json("get", "all", "--at", before)) == 2


def test_the_example_runs(up):
    up.run("apply", "-f", ROOT / "examples" / "manifests.yaml")
    assert (ending(up, "job/squares"), ending(up, "pytorchjob/ranks")) == ("Complete", "Succeeded")
    assert sorted(map(int, outputs(up, "jobs/default/squares").split())) == [0, 1, 4, 9, 16, 25]


def changed(document, path, value):
    *parents, last = path.split(".")
    part = document
    for key in parents:
        part = part[int(key)] if isinstance(part, list) else part.setdefault(key, {})
    part[last] = value
    return document


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({**job("j"), "kind": "DaemonSet"}, 'the kind "DaemonSet" is not supported'),
        ({**job("j"), "kind": "RayJob"}, "RayJob needs its own operator"),
        ({**job("j"), "apiVersion": "batch/v2"}, "Muster takes that of batch/v1"),
        (job("j", paralelism=2), 'unknown field "spec.paralelism"'),
        (changed(job("j"), "spec.template.spec.containers.0.imge", "x"), "spec.template.spec.containers[0].imge"),
        (job("j", parallelism=-1), "spec.parallelism"),
        (job("j", completionMode="Indexed", parallelism=2), "spec.completions: an Indexed Job needs it"),
        (job("J_"), "metadata.name"),
        (changed(job("j"), "spec.template.spec.resourceClaims", [{"name": "a"}]), "spec.resourceClaims is not"),
        (changed(deployment("d"), "spec.template.metadata.labels", {}), "spec.selector does not match"),
        (training("XGBoostJob", "x", Worker=(1, [])), "needs a Master"),
        (training("PyTorchJob", "x", Chief=(1, [])), "the replica types are Master and Worker"),
        (training("TFJob", "x", Worker=(10_001, [])), "1 to 10000"),
        (changed(training("TFJob", "x", Worker=(1, [])), "spec.slotsPerWorker", 1), "spec.slotsPerWorker"),
    ],
)
def test_a_bad_manifest_is_named_and_nothing_of_its_file_is_applied(up, document, cause):
    assert cause in apply(up, job("good", "true"), document, status=1).stderr
    assert up.json("get", "all") == []


def test_a_workload_goes_to_its_labels_queue_or_its_namespaces_and_waits_for_a_missing_one(up):
    up.run("queue", "create", "team")
    apply(up, job("a", "true"), flags=["-n", "team"])
    apply(up, job("b", "true"), flags=["-n", "nobody"])
    assert "there is no queue" in apply(up, job("c", "true", labels={"kueue.x-k8s.io/queue-name": "later"})).stderr
    assert [each["status"]["queue"] for each in up.json("get", "jobs", "-A")] == ["later", "default", "team"]
    eventually(lambda: conditions(up, "job/c") == ["Held"], "the hold")
    assert "cannot move" in apply(up, job("c", "true"), flags=["--queue", "team"], status=1).stderr
    up.run("queue", "create", "later")
    assert ending(up, "job/c") == "Complete"


def test_an_array_runs_each_index_and_fails_if_a_task_does(up, tmp_path):
    script = f"echo $MUSTER_ARRAY_INDEX >> {tmp_path}/ran; [ $MUSTER_ARRAY_INDEX != 7 ]"
    done = up.run("run", "--array", "1-9:2%1", "--", "sh", "-c", script, status=1)
    assert "1 of 5 tasks did not succeed" in done.stderr and (tmp_path / "ran").read_text().split() == list("13579")
    assert "is not an array" in up.run("run", "--array", "9-1", "true", status=2).stderr


def test_a_million_tasks_can_be_listed_explained_and_cancelled(tmp_path):
    with Server(tmp_path / "data") as server:
        array = server.run("run", "--detach", "--job-set", "set", "--array", "1-1000000%5", "true").stdout.strip()
        assert server.json("job-sets", "--count")[0]["jobs"]["queued"] == 1_000_000
        listed = [each["jobId"] for each in server.json("jobs", "--limit", "70")]
        assert listed[0] == server.status(f"{array}:1")["jobId"] and len(set(listed)) == 70
        assert "tasks of its array start before it" in server.run("explain", listed[-1]).stdout
        server.run("cancel", listed[-1])
        assert server.json("job-sets", "--count")[0]["jobs"]["queued"] == 999_999


def test_dependencies_by_flag_and_by_annotation(up, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 3"
    first = up.run("run", "--detach", "--job-set", "first", "--", "sh", "-c", wait).stdout.strip()
    doomed = up.run("run", "--detach", "--job-set", "set", "--after", first, "true").stdout.strip()
    (handler,) = submit(up, {**command_job("true"), "annotations": {"muster/dependsOn": "failed:jobSet/first"}})
    assert "It waits for job set first" in up.run("explain", handler).stdout
    (tmp_path / "go").touch()
    up.wait_for(handler, "succeeded")
    assert "can no longer be met" in up.wait_for(doomed, "cancelled")["reason"]
    assert "does not have" in up.run("run", "--after", "jobSet/absent", "true", status=125).stderr
    assert "cycle" in up.run("run", "--job-set", "first", "--after", "jobSet/first", "true", status=125).stderr

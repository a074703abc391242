"""A run that was stopped keeps its place and its room until it is really gone."""

import pytest

from harness import command_job, configured, submit
from manifests import apply, job, members, training
from rig import eventually

REQUEUED = {"annotations": {"muster/requeueOnPreemption": "true"}}


class Diary:
    """Its jobs note when they start and end. After SIGTERM they go on until the test lets them go."""

    def __init__(self, folder):
        self.file, self.gate = folder / "diary", folder / "gate"
        self.file.touch()

    def command(self, name):
        ending = f'echo "term {name}" >> {self.file}; until [ -e {self.gate} ]; do sleep 0.05; done'
        ending += f'; echo "end {name}" >> {self.file}; exit 1'
        return ["sh", "-c", f"trap '{ending}' TERM; echo \"start {name}\" >> {self.file}; sleep 600 & wait"]

    def job(self, name, cpu="1"):
        pod = {"priorityClassName": "armada-preemptible", "terminationGracePeriodSeconds": 120}
        return command_job(*self.command(name), cpu=cpu, **pod)

    def lines(self):
        return self.file.read_text().splitlines()

    def wait_for(self, line, times=1):
        eventually(lambda: self.lines().count(line) == times, f"{line!r} in the diary")


@pytest.fixture
def diary(tmp_path):
    return Diary(tmp_path)


@pytest.fixture
def cell(tmp_path, diary):
    with configured(tmp_path, {"executorTimeoutSeconds": 8}, "embedded", "serve") as server:
        yield server
        diary.gate.touch()


def start_executor(server, name, *flags):
    data = server.data.parent / name
    flags = ("--name", name, "--data", data, "--resource", "cpu=3", "--no-limits", *flags)
    executor = server.spawn("executor", "local", *flags)
    eventually(lambda: name in server.run("nodes").stdout, "the executor")
    return executor


def wait_until_explained(server, job_id, words):
    eventually(lambda: words in server.run("explain", job_id).stdout, f"the explanation {words!r}")


def preempt_towards_another_executor(cell, diary):
    first = start_executor(cell, "first")
    (job_id,) = submit(cell, {**diary.job("a"), **REQUEUED})
    diary.wait_for("start a")
    (node,) = cell.json("nodes")
    start_executor(cell, "second")
    cell.run("nodes", "cordon", node["node"]["name"], "--executor", "first")
    cell.run("preempt", job_id)
    diary.wait_for("term a")
    wait_until_explained(cell, job_id, "It takes the place of run")
    return first


def test_a_job_waits_for_the_room_of_a_stopping_run_and_one_that_fits_beside_it_does_not(cell, diary):
    start_executor(cell, "only")
    (old,) = submit(cell, diary.job("old", cpu="2"))
    diary.wait_for("start old")
    cell.run("cancel", old)
    diary.wait_for("term old")
    large, _ = submit(cell, diary.job("large", cpu="2"), diary.job("small"))
    diary.wait_for("start small")
    wait_until_explained(cell, large, "the room of a run that is still stopping")
    diary.gate.touch()
    diary.wait_for("start large")
    assert diary.lines() == ["start old", "term old", "start small", "end old", "start large"]


@pytest.mark.parametrize(
    ("slots", "ports"), [(1, []), (9, [{"containerPort": 80, "hostPort": 8080}])], ids=["slot", "port"]
)
def test_a_stopping_run_keeps_its_pod_slot_and_its_host_port(cell, diary, slots, ports):
    def start(name):
        workload = job(name, *diary.command(name))
        workload["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 120
        workload["spec"]["template"]["spec"]["containers"][0]["ports"] = ports
        apply(cell, workload)
        return eventually(lambda: members(cell, f"jobs/default/{name}"), "its member")[0]["jobId"]

    start_executor(cell, "only", "--resource", f"pods={slots}")
    start("old")
    diary.wait_for("start old")
    cell.run("delete", "job", "old")
    wait_until_explained(cell, start("new"), "the room of a run that is still stopping")
    diary.gate.touch()
    diary.wait_for("start new")
    assert diary.lines() == ["start old", "term old", "end old", "start new"]


def test_a_preempted_job_starts_on_another_executor_only_after_it_has_ended_even_if_the_server_restarts(cell, diary):
    preempt_towards_another_executor(cell, diary)
    cell.kill()
    cell.start()
    submit(cell, command_job("true"), flags=["--wait"], job_set="bystander")
    diary.gate.touch()
    diary.wait_for("start a", 2)
    assert diary.lines() == ["start a", "term a", "end a", "start a"]


def test_a_dead_executor_holds_a_job_up_only_until_it_counts_as_silent(cell, diary):
    preempt_towards_another_executor(cell, diary).kill()
    diary.wait_for("start a", 2)


def test_a_replica_of_a_workload_that_is_created_anew_waits_for_the_old_one(cell, diary):
    start_executor(cell, "only")
    pair = training("PyTorchJob", "pair", Master=(1, diary.command("master")), Worker=(1, diary.command("worker")))
    for role in pair["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["terminationGracePeriodSeconds"] = 120
    apply(cell, pair)
    diary.wait_for("start master")
    diary.wait_for("start worker")
    cell.run("delete", "pytorchjob", "pair")
    apply(cell, pair)
    for member in eventually(lambda: members(cell, "pytorchjobs/default/pair")[2:], "the new replicas"):
        wait_until_explained(cell, member["jobId"], "It takes the place of run")
    diary.gate.touch()
    for name in ("master", "worker"):
        diary.wait_for(f"start {name}", 2)
        assert [line.split()[0] for line in diary.lines() if name in line] == ["start", "term", "end", "start"]

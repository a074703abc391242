"""Jobs on a plain machine go on while their server or their executor is restarted."""

import os
import shutil
import signal
import subprocess

import pytest

from harness import KEEPS_JOBS, Server, configured, count
from machines import attach
from rig import eventually, is_alive


class Machine:
    """A local executor that leaves its jobs running, and a gate that those jobs wait for."""

    def __init__(self, server, folder):
        self.server = server
        self.folder = folder
        self.gate = folder / "gate"
        self.wait = f"until [ -e {self.gate} ]; do sleep 0.05; done"

    def start(self, *flags, **options):
        words = "executor", "local", "--name", "own", "--data", self.folder / "machine", "--resource", "cpu=8"
        self.process = self.server.spawn(*words, *flags, env=KEEPS_JOBS, **options)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait(60)

    def start_job(self, script, *flags):
        """Gives the job's id, and the process ids of its shell and its supervisor."""
        words = "run", "--detach", "--cpu", "1", *flags, "--", "sh", "-c", f"echo $$ $PPID; {script}"
        job = self.server.run(*words).stdout.strip()
        return job, *eventually(lambda: self.server.run("logs", job).stdout.split()[:2], "the job to start")

    def leftovers(self):
        data = self.folder / "machine" / "executor"
        return [*data.glob("work/*"), *data.glob("supervisors/*/*.log")]


@pytest.fixture
def machine(server, tmp_path):
    machine = Machine(server, tmp_path)
    yield machine
    machine.gate.touch()


def kinds(server, job):
    (row,) = (row for row in server.json("jobs") if row["jobId"] == job)
    return [event["kind"] for event in server.history(job_set=row["jobSet"]) if event["jobId"] == job]


def ending(server, job, kind):
    eventually(lambda: kind in kinds(server, job), f"the event {kind}")
    (row,) = (row for row in server.json("jobs") if row["jobId"] == job)
    events = [event for event in server.history(job_set=row["jobSet"]) if event["kind"] == kind]
    return next(iter(events[-1]["message"].values()))


def wait_until_gone(*pids):
    eventually(lambda: not any(map(is_alive, pids)), "the processes to end")


def test_a_long_job_finishes_once_however_often_up_is_restarted(tmp_path):
    # The tests themselves may have been started with SIGHUP ignored.
    as_from_a_terminal = {"through": ["env", "--default-signal=HUP"], "start_new_session": True}
    with Server(tmp_path / "data", command="up", env=KEEPS_JOBS, **as_from_a_terminal) as up:
        machine = Machine(up, tmp_path)
        try:
            job, shell, _ = machine.start_job(f"{machine.wait}; echo finished")
            for how in [signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGHUP] * 2:
                # A terminal signals the whole process group.
                os.killpg(up.process.pid, how)
                up.process.wait(60)
                up.start()
                assert up.run("logs", job).stdout.split()[0] == shell and is_alive(shell)
        finally:
            machine.gate.touch()
        ending(up, job, "succeeded")
        assert kinds(up, job).count("leased") == 1 and up.run("logs", job).stdout.count("finished") == 1
        assert up.errors().count("leaving 1 job running") == 4 and "--stop-jobs" in up.errors()


@pytest.mark.parametrize("flags", [[], ["--no-limits"]])
def test_a_job_that_ends_while_no_executor_is_there_has_its_true_outcome(server, machine, flags):
    machine.start(*flags)
    good = machine.start_job(f"{machine.wait}; seq 300000; echo late >&2")
    bad = machine.start_job(f"{machine.wait}; exit 7")
    slow = machine.start_job("sleep 600", "--deadline", "4s")
    machine.stop()
    machine.gate.touch()
    wait_until_gone(*good[1:], *bad[1:], *slow[1:])
    machine.start(*flags)
    ending(server, good[0], "succeeded")
    assert ending(server, bad[0], "failed")["containerStatuses"][0]["exitCode"] == 7
    assert ending(server, slow[0], "failed")["cause"] == "DeadlineExceeded"
    assert all(kinds(server, job).count("leased") == 1 for job, *_ in [good, bad, slow])
    printed = server.run("logs", good[0])
    assert "late" in printed.stdout + printed.stderr
    assert printed.stdout.replace("late\n", "").split()[2:] == [str(number) for number in range(1, 300_001)]
    eventually(lambda: not machine.leftovers(), "the runs' files to go")


def test_an_adopted_job_is_cancelled_with_its_grace_period_also_if_that_was_asked_meanwhile(server, machine):
    machine.start()
    script = f"trap 'sleep 0.5; echo saved; exit' TERM; {machine.wait}"
    meanwhile, afterwards = machine.start_job(script), machine.start_job(script)
    machine.stop(signal.SIGTERM)
    server.run("cancel", meanwhile[0])
    machine.start()
    wait_until_gone(*meanwhile[1:])
    assert is_alive(afterwards[1])
    server.run("cancel", afterwards[0])
    wait_until_gone(*afterwards[1:])
    assert all(server.run("logs", job).stdout.endswith("saved\n") for job, *_ in [meanwhile, afterwards])


def test_an_adopted_job_keeps_its_gpu_its_cores_and_its_directory(server, machine):
    gpus, one_gpu = ("--resource", "nvidia.com/gpu=2"), ("--resource", "nvidia.com/gpu=1")
    machine.start(*gpus)
    kept, *_ = machine.start_job(f"echo $CUDA_VISIBLE_DEVICES > own; {machine.wait}; cat own", "--scratch", *one_gpu)
    machine.stop()
    machine.start(*gpus)
    assert server.run("run", *one_gpu, "--", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "1\n"
    whole = server.run("run", "--detach", "--cpu", "8", "--", "test", "-e", machine.gate).stdout.strip()
    server.run("run", "--priority=-1", "--", "true")
    machine.gate.touch()
    ending(server, whole, "succeeded")
    assert server.run("logs", kept).stdout.split()[2:] == ["0"]


def test_a_memory_limit_holds_while_no_executor_is_there(server, machine):
    assert os.geteuid() == 0, "cgroups are tested as root"
    machine.start()
    job, *pids = machine.start_job(f"{machine.wait}; tail /dev/zero; sleep 600", "--memory", "32Mi")
    machine.stop()
    # Another executor on the machine clears away abandoned cgroups, and these are not.
    attach(server, "neighbour")
    assert all(map(is_alive, pids))
    machine.gate.touch()
    wait_until_gone(*pids)
    machine.start()
    assert ending(server, job, "failed")["cause"] == "OOM"


def test_a_second_process_with_the_same_directory_takes_the_jobs_over(server, machine):
    machine.start()
    job, *_ = machine.start_job(machine.wait)
    first = machine.process
    machine.start()
    assert first.wait(60) == 1
    machine.gate.touch()
    ending(server, job, "succeeded")
    assert kinds(server, job).count("leased") == 1


def test_an_executor_whose_name_is_taken_from_elsewhere_stops_its_jobs(server, machine):
    machine.start()
    _, *pids = machine.start_job(machine.wait)
    server.spawn("executor", "local", "--name", "own", "--data", machine.folder / "elsewhere")
    assert machine.process.wait(60) == 1 and not any(map(is_alive, pids))


def test_runs_that_are_stopped_or_lost_use_up_no_retry(tmp_path):
    settings = {"maxRetries": 0, "retryPolicy": {"backoffBaseSeconds": 0}}
    with configured(tmp_path, settings, "embedded", "serve") as server:
        machine = Machine(server, tmp_path)
        starts = tmp_path / "starts"

        def processes_of_run(number):
            eventually(lambda: starts.exists() and starts.read_text().count("\n") == number, f"run {number}")
            return [int(pid) for pid in starts.read_text().splitlines()[-1].split()]

        try:
            machine.start("--stop-jobs", stderr=subprocess.PIPE)
            job, *_ = machine.start_job(f"trap 'exit 0' TERM; echo $$ $PPID >> {starts}; {machine.wait}")
            pids = processes_of_run(1)
            machine.stop(signal.SIGINT)
            assert "stopping 1 job" in machine.process.stderr.read() and not any(map(is_alive, pids))

            # A machine that shuts down signals every process, and one that loses power signals none.
            for number, how in [(2, signal.SIGTERM), (3, signal.SIGKILL)]:
                machine.start()
                shell, supervisor = processes_of_run(number)
                machine.stop()
                os.kill(supervisor, how)
                if how == signal.SIGKILL:
                    os.kill(shell, how)
                wait_until_gone(shell, supervisor)

            machine.start()
            pids = processes_of_run(4)
            machine.stop()
            shutil.rmtree(tmp_path / "machine")
            wait_until_gone(*pids)
            machine.start()
            processes_of_run(5)
        finally:
            machine.gate.touch()
        ending(server, job, "succeeded")


def test_a_job_that_would_be_retried_elsewhere_stops_itself_when_its_executor_stays_away(tmp_path):
    policies = {"enabled": True, "defaultPolicyName": "always", "globalMaxRetries": 3}
    settings = {"executorTimeoutSeconds": 8, "leaseTimeoutSeconds": 16, "retryPolicy": policies}
    with configured(tmp_path, settings, "embedded", "serve") as server:
        server.run("retry-policy", "create", "--file", "-", input="{name: always, retryLimit: 3, defaultAction: Retry}")
        machine = Machine(server, tmp_path)
        try:
            machine.start()
            job, *pids = machine.start_job(machine.wait)
            machine.stop()
            wait_until_gone(*pids)
            assert "lease-expired" not in kinds(server, job)
        finally:
            machine.gate.touch()


def test_jobs_go_to_the_healthy_executor_when_the_other_is_frozen(server):
    frozen, _ = attach(server, "frozen"), attach(server, "healthy")
    frozen.send_signal(signal.SIGSTOP)
    try:
        server.run("run", "--detach", "--array", "1-3", "--", "sleep", "1")
        eventually(lambda: count(server, states="SUCCEEDED") == 3, "the jobs", 60)
    finally:
        frozen.send_signal(signal.SIGCONT)


def test_killing_the_server_and_then_the_executor_in_a_sweep_writes_each_output_once(server, machine, tmp_path):
    def lines():
        return (tmp_path / "all").read_text().split() if (tmp_path / "all").exists() else []

    machine.start()
    # Every hundredth task outlasts both crashes, so that each of them finds tasks under way.
    script = f"i=$MUSTER_ARRAY_INDEX; echo $i >> all; [ $((i % 100)) = 50 ] && {machine.wait}; echo $i"
    flags = "--array", "1-1000", "--cpu", "400m", "--stdout", "out/%a.%r"
    server.run("run", "--detach", *flags, "--", "sh", "-c", f"sleep 0.1; {script}", cwd=tmp_path)
    eventually(lambda: len(lines()) >= 200, "the sweep to be under way", 200)
    server.kill()
    before_restart = len(lines())
    server.start()
    eventually(lambda: len(lines()) >= before_restart + 150, "the sweep to go on", 200)
    machine.stop()
    assert len(lines()) < 1000
    machine.start()
    eventually(lambda: count(server, states="SUCCEEDED") >= 990, "the short tasks", 200)
    machine.gate.touch()
    eventually(lambda: count(server, states="SUCCEEDED") == 1000, "the long tasks")
    assert sorted(map(int, lines())) == list(range(1, 1001))
    written = sorted((int(file.stem), file.read_text()) for file in (tmp_path / "out").iterdir())
    assert written == [(index, f"{index}\n") for index in range(1, 1001)]
    machine.stop(signal.SIGTERM)
    assert not machine.leftovers()

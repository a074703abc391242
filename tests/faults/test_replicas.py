"""Several replicas on one journal. The faults crate has the runs with three brokers."""

import signal
import subprocess

import pytest

from harness import Server, command_job, lasting_address, muster, submit
from rig import eventually


@pytest.fixture
def pair(tmp_path):
    with Server(tmp_path / "one", "kafka") as one, Server(tmp_path / "two", one.storage[3]) as two:
        yield one, two


def leaders(server):
    return {lead["address"] for lead in server.status()["leaders"].values()}


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_clients_executors_and_every_lead_move_to_the_other_replica(pair, tmp_path, ending):
    one, two = pair
    both = f"{one.address},{two.address}"
    two.spawn("executor", "local", "--server", both, "--data", tmp_path / "executor")
    script = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo after"
    run = two.spawn("run", "--server", both, "--", "sh", "-c", script, stdout=subprocess.PIPE)
    assert run.stdout.readline() == "before\n" and len(two.status()["leaders"]) == 3

    one.process.send_signal(ending)
    try:
        eventually(lambda: leaders(two) == {two.address}, "the other replica to lead")
        (tmp_path / "go").touch()
        assert run.stdout.read() == "after\n" and run.wait() == 0
        assert two.run("run", "echo", "next").stdout == "next\n"
    finally:
        one.process.send_signal(signal.SIGCONT)
    if ending != signal.SIGSTOP:
        one.process.wait()
        one.start()
    assert one.run("run", "echo", "again").stdout == "again\n"
    assert [each["runs"] for each in one.json("jobs")] == [1, 1, 1]
    eventually(lambda: one.status("--digest") == two.status("--digest"), "equal states")


def test_an_executors_name_is_taken_over_through_another_replica(pair, tmp_path):
    one, two = pair
    words = "executor", "local", "--name", "same", "--data", tmp_path / "executor"
    first = one.spawn(*words, stderr=subprocess.PIPE)
    submit(one, command_job("true"), flags=["--wait"])
    two.spawn(*words)
    assert first.wait(60) == 1 and "has taken this executor's name" in first.stderr.read()
    assert one.run("run", "echo", "new").stdout == "new\n"


def test_a_client_passes_over_addresses_where_nobody_listens(up):
    dead = lasting_address()
    assert muster("--server", f"{dead}, {up.address}", "run", "echo", "hi").stdout == "hi\n"
    assert dead in muster("--server", f"{dead},{lasting_address()}", "jobs", status=1).stderr

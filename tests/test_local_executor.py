import os
from pathlib import Path

import pytest

from harness import command_job, submit
from rig import eventually


def last_event(server):
    return server.json("watch", "default", "set", "--exit-if-inactive")[-1]["message"]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_job_gets_its_environment_and_not_the_executors(up):
    assert "PYTEST_CURRENT_TEST" in os.environ
    env = [
        {"name": "A", "value": "é $HOME"},
        {"name": "B", "value": "$(A)!"},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    script = 'echo "$B|$POD|$ARMADA_JOB_ID|$ARMADA_QUEUE|$PYTEST_CURRENT_TEST|$0"; echo trouble >&2'
    job = command_job("sh", "-c", container={"args": [script, "$(A)"], "env": env})
    (job_id,) = submit(up, job, flags=["--wait"])
    assert up.run("logs", job_id).stdout == f"é $HOME!|armada-{job_id}-0|{job_id}|default||é $HOME\ntrouble\n"


@pytest.mark.parametrize(
    ("job", "code", "reason"),
    [
        (command_job("sh", "-c", "exit 7"), 7, "exited with code 7"),
        (command_job("sh", "-c", "kill -9 $$$$"), 137, "exited with code 137"),
        (command_job("no-such-program"), 128, 'cannot run "no-such-program"'),
        (command_job(), 128, "no command"),
        (command_job("true", container={"workingDir": "/no/such"}), 128, "working directory"),
        (command_job("sleep", "600", activeDeadlineSeconds=1), 143, "deadline"),
    ],
)
def test_a_failure_says_why(up, job, code, reason):
    submit(up, job, flags=["--wait"], status=1)
    failure = last_event(up)["failed"]
    assert reason in failure["reason"]
    assert [each["exitCode"] for each in failure["containerStatuses"]] == [code]


def test_cancelling_stops_the_whole_process_group(up):
    script = "trap '' TERM; sleep 600 & echo $!; (sleep 600 & echo $!; wait) & wait"
    (job_id,) = submit(up, command_job("sh", "-c", script))
    pids = eventually(lambda: len(found := up.run("logs", job_id).stdout.split()) == 2 and found, "the children")
    assert all(map(is_alive, pids))
    assert up.run("cancel", job_id).stdout == f"{job_id} cancelled\n"
    eventually(lambda: not any(map(is_alive, pids)), "the children to die")


def test_what_a_job_leaves_running_is_killed(up):
    pid = up.run("run", "--", "sh", "-c", "sleep 600 & echo $!").stdout.strip()
    eventually(lambda: not is_alive(pid), "the child to die")
    assert not list((up.data / "executor" / "work").iterdir())


def test_init_containers_come_first_and_sidecars_end_with_the_job(up):
    def init(name, script, **fields):
        return command_job("sh", "-c", script, container={"name": name, **fields})["podSpec"]["containers"][0]

    first = [init("sidecar", "sleep 600", restartPolicy="Always"), init("prepare", "sleep 0.2; echo ready > file")]
    (job_id,) = submit(up, command_job("cat", "file", initContainers=first), flags=["--wait"])
    assert up.run("logs", job_id).stdout == "ready\n"

    (job_id,) = submit(
        up, command_job("echo", "ran", initContainers=[init("bad", "exit 3")]), flags=["--wait"], status=1
    )
    assert up.run("logs", job_id).stdout == ""

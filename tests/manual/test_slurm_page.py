"""Every Muster command and variable in the tables for users of Slurm and HyperQueue does what its row implies."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import BINARY, ROOT, Server
from machines import attach
from rig import eventually

PAGE = (ROOT / "docs" / "guides" / "running" / "slurm.md").read_text()
CELLS = [found for cell in re.findall(r"(?m)^\|.*\|([^|]+)\|$", PAGE) for found in re.findall("`([^`]+)`", cell)]

FILES = {
    "prog": '#!/bin/sh\necho "ran $SEED$MUSTER_ARRAY_ENTRY"; echo warned >&2\n',
    "job.sh": "#!/bin/sh\necho from the script\n",
    "flaky": "#!/bin/sh\necho try >> tries; [ $(wc -l < tries) -gt 1 ] && echo at last\n",
    "inputs.txt": "first\nsecond\n",
}
DONE = "JOB=$(muster run -d ./prog); muster wait $JOB"
FAILED = "JOB=$(muster run -d ./flaky); ! muster wait $JOB"
WAITING = "JOB=$(muster run -d --begin +1h --array 1-2 ./prog)"
LOGS = "muster wait $out && muster logs $out"
ROW = "muster -o json jobs ${JOB:-$out}"
DESCRIPTION = 'curl -s "http://$MUSTER_SERVER/v1/muster/jobs/$out/description"'

# By command: what comes before it, what comes after it with its output in $out, and what the two must print.
JOB_COMMANDS = {
    "run ./prog": ("", "", "ran"),
    "run -d --script job.sh": ("", LOGS, "from the script"),
    "run -d ./prog": ("", LOGS, "ran"),
    "run -d --job-set trials ./prog": ("", ROW, '"jobSet":"trials"'),
    "run -d --queue team ./prog": ("muster queue create team", ROW, '"queue":"team"'),
    "run -d --cpu 2 --memory 1Gi ./prog": ("", DESCRIPTION, '"cpu":"2".*"memory":"1Gi"'),
    "run -d --resource nvidia.com/gpu=1 ./prog": ("", DESCRIPTION, '"nvidia.com/gpu":"1"'),
    "run -d --node-selector kind=fast ./prog": ("", f"{LOGS}; {DESCRIPTION}", 'ran.*"kind":"fast"'),
    "run -d --gang 2 ./prog": ("", "for one in $out; do muster logs --follow $one; done", "ran.*ran"),
    "run -d --deadline 90m ./prog": ("", DESCRIPTION, '"activeDeadlineSeconds":"?5400'),
    "run -d --deadline 90m --signal USR1@5m ./prog": ("", DESCRIPTION, '"300".*"USR1"'),
    "run -d --stdout %j.out --stderr %j.err ./prog": ("", "muster wait $out; cat $out.out $out.err", "ran.*warned"),
    "run -d --workdir /tmp pwd": ("", LOGS, "\n/tmp\n"),
    "run -d --env SEED=7 ./prog": ("", LOGS, "ran 7"),
    "run -d --array 1-10%2 ./prog": ("", LOGS, "10 succeeded"),
    "run -d --each-line inputs.txt ./prog": ("", LOGS, "ran first.*ran second"),
    "run -d --after JOB ./prog": (DONE, LOGS, "ran"),
    "run -d --after failed:JOB ./prog": (FAILED, LOGS, "ran"),
    "run -d --after ended:JOB ./prog": (FAILED, LOGS, "ran"),
    "run -d --begin +1h ./prog": ("", "muster explain $out", "no earlier than"),
    "run -d --hold ./prog": ("", ROW, '"held":true'),
    "run -d --priority 10 ./prog": ("", ROW, '"priority":"?10'),
    "run -d --retries 3 ./flaky": ("", LOGS, "at last"),
    "jobs --state queued,running": (WAITING, "", "queued"),
    "jobs JOB": (DONE, "", "PEAK MEMORY.*succeeded.*./prog"),
    "status JOB": (DONE, "", "success"),
    "explain JOB": (WAITING, "", "no earlier than"),
    "logs JOB": (DONE, "", "ran"),
    "logs --follow JOB": ("JOB=$(muster run -d ./prog)", "", "ran"),
    "wait JOB": ("JOB=$(muster run -d ./prog)", "", "success"),
    "queue shares": (WAITING, "", "POOL"),
    "top": ("", "", "default +open.*ready"),
    "cancel JOB": (WAITING, "! muster wait $JOB", "2 cancelled"),
    "cancel JOB:2": (WAITING, "muster jobs $JOB", "queued.*cancelled"),
    "hold JOB": (WAITING, ROW, '"held":true'),
    "release JOB": ("JOB=$(muster run -d --hold ./prog)", "muster wait $JOB", "success"),
    "reprioritize --priority -1 JOB": (WAITING, ROW, '"priority":"?-1'),
    "rerun JOB": (FAILED, "muster wait $JOB && muster logs $JOB", "at last"),
}
MACHINE_COMMANDS = {
    "nodes": "ready",
    "nodes drain NODE": "cordoned",
    "nodes uncordon NODE": "ready",
    "nodes leave NODE +2h": "leaving",
}
OTHER_COMMANDS = ["serve", "up", "executor local", "executor local --leaves-at +8h", "nodes remove NODE"]
VARIABLES = {
    "MUSTER_JOB_ID": "",
    "MUSTER_CPUS": "",
    "MUSTER_ARRAY_INDEX": "--array 4",
    "MUSTER_ARRAY_ENTRY": "--each-line inputs.txt",
    "MUSTER_GANG_RANK": "--gang 2",
    "MUSTER_GANG_SIZE": "--gang 2",
    "MUSTER_GANG_ADDRESSES": "--gang 2",
}


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    flags = ["--resource", "cpu=4", "--resource", "nvidia.com/gpu=1", "--label", "kind=fast"]
    with Server(tmp_path_factory.mktemp("slurm") / "data", "embedded", *flags, command="up") as server:
        eventually(lambda: server.json("nodes"), "the node")
        yield server


def shell(server, folder, script):
    for name, text in FILES.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    environment = {**os.environ, "MUSTER_SERVER": server.address, "no_proxy": "127.0.0.1"}
    script = f'muster() {{ {shlex.quote(str(Path(BINARY).resolve()))} "$@"; }}\n{script}'
    options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 120}
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_cell_of_the_last_column_is_tried_here():
    commands = [f"muster {command}" for command in [*JOB_COMMANDS, *MACHINE_COMMANDS, *OTHER_COMMANDS]]
    assert sorted(CELLS) == sorted([*commands, *VARIABLES])


@pytest.mark.parametrize("command", JOB_COMMANDS)
def test_a_command_on_jobs(cell, tmp_path, command):
    before, after, expected = JOB_COMMANDS[command]
    script = f'{{ {before or ":"}; }} > /dev/null\nout=$(muster {command.replace("JOB", "$JOB")})\necho "$out"\n{after}'
    printed = shell(cell, tmp_path, script)
    assert re.search(expected, printed, re.DOTALL), printed


@pytest.mark.parametrize("name", VARIABLES)
def test_a_variable(cell, tmp_path, name):
    # printenv fails if the variable is not set.
    shell(cell, tmp_path, f"muster run {VARIABLES[name]} printenv {name}")


def test_the_commands_on_machines(tmp_path):
    def status():
        return server.run("nodes").stdout

    with Server(tmp_path / "data", command="serve") as server:
        executor = attach(server, "worker")
        node = server.json("nodes")[0]["node"]["name"]
        for command, expected in MACHINE_COMMANDS.items():
            server.run(*command.replace("NODE", node).split())
            assert expected in status(), command
        executor.terminate()
        executor.wait()
        server.run("nodes", "remove", node)
        assert node not in status()
        attach(server, "brief", "--leaves-at", "+8h")
        assert "leaving" in status()

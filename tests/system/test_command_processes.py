"""A command's processes start and end as they do in its caller's shell."""

import gzip
import signal
import stat
import subprocess
import time

import pytest

from harness import BINARY, Server, command_job, submit
from machines import attach
from rig import eventually, is_alive


def executable(path, content):
    path.write_bytes(content)
    path.chmod(0o755)


def test_what_a_command_leaves_behind_finishes_its_output(up, tmp_path):
    done = up.run("run", "bash", "-c", "seq 200000 | tee >(sleep 0.3; gzip -9 > z.gz) > /dev/null", cwd=tmp_path)
    assert gzip.decompress((tmp_path / "z.gz").read_bytes()).split()[-1] == b"200000" and done.stderr == ""

    script = "exec > >(sleep 0.5; tee log) 2>&1; echo result; exit 3"
    done = up.run("run", "bash", "-c", script, cwd=tmp_path, status=3)
    assert (done.stdout, done.stderr, (tmp_path / "log").read_text()) == ("result\n", "", "result\n")


def test_a_command_that_leaves_nothing_behind_does_not_wait(up):
    up.run("run", "sh", "-c", "(true &); sleep 0.1")
    assert up.json("jobs")[0]["runSeconds"] < 4.5


@pytest.mark.parametrize("flags", [[], ["--deadline", "2s"]])
def test_what_does_not_finish_is_killed_and_named(up, tmp_path, flags):
    script = "sleep 600 & echo $!; setsid tail -f /dev/null & echo $!"
    done = up.run("run", *flags, "--stderr", "errors", "sh", "-c", script, cwd=tmp_path)
    assert "killed what the command left running (sleep, tail)" in done.stderr
    assert (tmp_path / "errors").read_text() == done.stderr
    assert [is_alive(pid) for pid in done.stdout.split()] == [False, False]
    assert (up.json("jobs")[0]["runSeconds"] < 4.5) == bool(flags)


def test_a_cancellation_ends_the_wait_for_what_is_left(up):
    job = up.run("run", "--detach", "sh", "-c", "trap '' TERM; sleep 600 & echo $$ $!").stdout.strip()
    shell, left = eventually(lambda: up.run("logs", job).stdout.split()[:2], "the job to start")
    eventually(lambda: not is_alive(shell), "the command to end")
    start = time.monotonic()
    up.run("cancel", job)
    eventually(lambda: not is_alive(left), "the rest to be killed")
    assert time.monotonic() - start < 4


def test_a_job_from_a_file_ends_with_its_main_process(up, tmp_path):
    (job,) = submit(up, command_job("sh", "-c", f"(sleep 2; touch {tmp_path}/late) & echo ${{MUSTER_CPUS-none}}"))
    up.wait_for(job, "succeeded")
    assert up.run("logs", job).stdout == "none\n" and not (tmp_path / "late").exists()


def test_a_command_and_its_output_files_have_the_callers_umask(up, tmp_path):
    for umask in [0o077, 0o002]:
        (folder := tmp_path / str(umask)).mkdir()
        up.run("run", "--stdout", "logs/out", "touch", "made", cwd=folder, umask=umask)
        modes = [stat.S_IMODE((folder / name).stat().st_mode) for name in ["made", "logs/out", "logs"]]
        assert modes == [0o666 & ~umask, 0o666 & ~umask, 0o777 & ~umask]

    up.run("run", "true", umask=0o777)
    (job,) = submit(up, command_job("sh", "-c", "umask"))
    up.wait_for(job, "succeeded")
    assert up.run("logs", job).stdout != "0777\n"


def test_a_text_without_an_interpreter_is_run_by_the_shell(up, tmp_path):
    executable(tmp_path / "plain", b'echo "$0" "$@"; cat')
    assert up.run("run", "./plain", "a  b", "-c", cwd=tmp_path, input="in").stdout == "./plain a  b -c\nin"
    assert up.run("run", "--env", f"PATH={tmp_path}:/bin", "plain", input="").stdout == f"{tmp_path}/plain\n"
    executable(tmp_path / "foreign", b"\x7fELF\0\0\necho ran")
    assert "Exec format error" in up.run("run", "./foreign", cwd=tmp_path, status=126).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b"#!/bin/sh\r\n", "Windows line ends"), (b"#! /absent/python -u\n", 'the interpreter "/absent/python"')],
)
def test_a_script_whose_interpreter_is_missing_says_so(up, tmp_path, line, cause):
    executable(tmp_path / "script", line + b"true")
    assert cause in up.run("run", "./script", cwd=tmp_path, status=127).stderr
    assert cause in up.run("run", "--env", f"PATH={tmp_path}", "script", status=127).stderr


def test_a_command_knows_its_own_id_and_cores(tmp_path):
    outer = {"MUSTER_CPUS": "64", "MUSTER_JOB_ID": "outer"}
    with Server(tmp_path / "data", "embedded", "--resource", "cpu=4", command="up") as up:
        for flags, cores in [([], "1"), (["--cpu", "100m"], "1"), (["--cpu", "2.5"], "3"), (["--cpu", "4"], "4")]:
            shown = up.run("run", *flags, "printenv", *outer, "ARMADA_JOB_ID", env=outer).stdout.split()
            assert shown == [cores, shown[2], shown[2]]


def test_logs_says_that_the_executor_is_away(tmp_path):
    with Server(tmp_path / "data") as server:
        server.run("queue", "create", "default", status=(0, 1))
        executor = attach(server, "away")
        server.run("run", "echo", "kept")
        executor.terminate()
        executor.wait()
        job = server.json("jobs")[0]["jobId"]
        cause = '"away", which is not connected'
        eventually(lambda: cause in server.run("logs", job, status=(0, 1)).stderr, "the executor to be missed")


@pytest.mark.parametrize("flags", [[], ["--array", "1"]])
def test_a_closed_terminal_cancels_the_job_and_run_dies_of_the_same_signal(up, tmp_path, flags):
    words = [BINARY, "--server", up.address, "run", "-n", *flags, "sh", "-c", "touch begun; sleep 600"]
    # The tests themselves may have been started with that signal ignored.
    running = subprocess.Popen(["env", "--default-signal=HUP", *words], cwd=tmp_path)
    eventually((tmp_path / "begun").exists, "the job")
    running.send_signal(signal.SIGHUP)
    assert running.wait(30) == -signal.SIGHUP
    assert up.json("jobs")[0]["state"] == "CANCELLED"


def test_a_member_that_fails_ends_an_attached_gang_with_its_code(up):
    script = "[ $MUSTER_GANG_RANK = 1 ] && exit 200; exec sleep 600"
    done = up.run("run", "--gang", "2", "--cpu", "100m", "sh", "-c", script, status=200)
    assert "the other members of the gang are cancelled" in done.stderr and "error: job" not in done.stderr

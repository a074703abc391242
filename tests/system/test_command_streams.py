"""The standard streams of `muster run`, which lead to and from its job."""

import os
import pty
import random
import signal
import subprocess
import sys

from harness import BINARY
from rig import eventually

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
FAILS_ONCE = "[ -e tried ] || { touch tried; exit 1; }"


def run_words(server, *words):
    return [BINARY, "--server", server.address, "run", *map(str, words)]


def test_standard_error_stays_out_of_standard_output_unless_both_lead_to_one_place(up):
    script = "for n in $(seq 500); do echo out $n; echo err $n >&2; done"
    apart = ["".join(f"{stream} {n}\n" for n in range(1, 501)) for stream in ["out", "err"]]
    done = up.run("run", "--", "sh", "-c", script)
    assert [done.stdout, done.stderr] == apart

    (job,) = up.json("jobs")
    later = up.run("logs", job["jobId"])
    assert [later.stdout, later.stderr] == apart
    pieces = up.json("logs", job["jobId"])
    assert ["".join(each["output"] for each in pieces if each.get("stream") == of) for of in [None, "stderr"]] == apart

    together = subprocess.check_output(run_words(up, "--", "sh", "-c", script), stderr=subprocess.STDOUT, text=True)
    assert together == "".join(f"out {n}\nerr {n}\n" for n in range(1, 501))


def test_a_job_reads_what_is_piped_into_run(up, tmp_path):
    assert up.run("run", "sort", input="b\na").stdout == "a\nb\n"
    assert up.run("run", "wc", "-c", input="").stdout == "0\n"
    assert up.run("run", "wc", "-c", stdin=subprocess.DEVNULL).stdout == "0\n"

    (lines := tmp_path / "lines").write_text("one\ntwo\n")
    with lines.open() as file:
        assert up.run("run", "-n", "cat", stdin=file).stdout == ""
        assert up.run("run", "cat", stdin=file).stdout == "one\ntwo\n"

    script = "echo $MUSTER_GANG_RANK:$(cat)"
    assert sorted(up.run("run", "--gang", "2", "sh", "-c", script, input="x").stdout.split()) == ["0:x", "1:"]


def test_a_job_answers_each_line_as_it_comes_and_need_not_read_to_the_end(up):
    running = up.spawn("run", "--", "sh", "-c", "read a; echo got $a; read b; echo got $b", **PIPES)
    for word in ["one", "two"]:
        print(word, file=running.stdin, flush=True)
        assert running.stdout.readline() == f"got {word}\n"
    assert running.wait(30) == 0

    with open("/dev/zero") as endless:
        assert up.run("run", "head", "-c", "3", stdin=endless).stdout == "\0\0\0"


def test_more_than_the_executor_keeps_passes_through_whole_to_a_reader_that_is_late(up, tmp_path):
    data = random.Random(1).randbytes(1_000_003) * 150
    (source := tmp_path / "source").write_bytes(data)
    with source.open() as file:
        running = up.spawn("run", "cat", stdin=file, stdout=subprocess.PIPE)
        eventually(lambda: os.lseek(file.fileno(), 0, os.SEEK_CUR) > 30_000_000, "the job to be far ahead")
    is_whole = running.stdout.buffer.read() == data
    assert is_whole and running.wait(30) == 0


def test_run_is_interrupted_while_nobody_reads_its_output(up):
    running = up.spawn("run", "yes", **PIPES)
    assert running.stdout.readline() == "y\n"
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == -signal.SIGINT
    assert [job["state"] for job in up.json("jobs")] == ["CANCELLED"]


def test_output_that_cannot_be_written_is_a_failure(up):
    with open("/dev/full", "w") as full:
        running = up.spawn("run", "yes", stdout=full, stderr=subprocess.PIPE)
    assert "No space left" in running.communicate()[1] and running.returncode == 125
    assert [job["state"] for job in up.json("jobs")] == ["CANCELLED"]


def test_a_job_that_runs_again_gets_all_of_its_input_or_is_cancelled(up, tmp_path):
    words = "run", "--retries", "1", "--", "sh", "-c", f"wc -c; {FAILS_ONCE}"
    assert up.run(*words, input="x" * 1_000_000, cwd=tmp_path).stdout == "1000000\n" * 2
    (tmp_path / "tried").unlink()
    done = up.run(*words, input="x" * 70_000_000, cwd=tmp_path, status=125)
    assert done.stdout == "70000000\n" and "cannot be repeated" in done.stderr


def test_a_terminal_is_read_only_from_the_foreground(up, tmp_path):
    keyboard, terminal = pty.openpty()
    shell = """
import fcntl, os, subprocess, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
background = subprocess.Popen([*sys.argv[1:], "sleep", "1"], process_group=0)
assert os.waitpid(background.pid, os.WUNTRACED)[1] == 0, "it was stopped"
subprocess.run([*sys.argv[1:], "cat"], check=True)
"""
    os.write(keyboard, b"typed\n\x04")
    words = sys.executable, "-c", shell, *run_words(up)
    assert subprocess.check_output(words, stdin=terminal, start_new_session=True, timeout=60) == b"typed\n"
    os.close(keyboard)
    os.close(terminal)


def test_output_goes_to_files_that_are_named_by_a_pattern(up, tmp_path):
    script = "echo out $MUSTER_ARRAY_INDEX; echo err >&2"
    flags = "--array", "7-8", "--stdout", "logs/%3a.out", "--stderr", "logs/%a.err"
    up.run("run", *flags, "--", "sh", "-c", script, cwd=tmp_path)
    written = {path.name: path.read_text() for path in (tmp_path / "logs").iterdir()}
    assert written == {"007.out": "out 7\n", "008.out": "out 8\n", "7.err": "err\n", "8.err": "err\n"}

    done = up.run("run", "--stdout", "both", "--stderr", "both", "--", "sh", "-c", script, cwd=tmp_path)
    assert (tmp_path / "both").read_text() == done.stdout == "out\nerr\n"
    assert "placeholder" in up.run("run", "--stdout", "%q", "true", status=2).stderr

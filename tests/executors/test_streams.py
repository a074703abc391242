"""A local job's standard streams, the files that it names for them, and the warning before its deadline."""

import base64
import hashlib
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import KEEPS_JOBS, command_job, post, submit
from rig import eventually

SPLIT = {"muster/splitOutput": "true"}
ATTACHED = {**SPLIT, "muster/attached": "true"}
WITH_INPUT = {**ATTACHED, "muster/stdin": "true"}


def script_job(script, annotations, **fields):
    return {**command_job("sh", "-c", script, cpu="1", **fields), "annotations": annotations}


class Streams:
    """Reads a job's output and writes its input, as a client of the REST interface does."""

    def __init__(self, server, job):
        self.server = server
        self.path = f"/v1/muster/jobs/{job}"
        self.run = server.wait_for(job, "running") and server.rest("GET", f"{self.path}/output").json()["runId"]
        self.stdout = bytearray()
        self.stderr = bytearray()

    def read_piece(self):
        """Says whether that was the last."""
        query = {"offset": len(self.stdout) + len(self.stderr), "attached": "true", "follow": "true"}
        piece = self.server.rest("GET", f"{self.path}/output", params=query).json()
        assert "runId" in piece and not int(piece.get("droppedBytes", 0)), piece
        data, at = base64.b64decode(piece.get("data", "")), 0
        for part in piece.get("stderrRanges", []):
            self.stdout += data[at : part.get("start", 0)]
            self.stderr += data[part.get("start", 0) : (at := part["end"])]
        self.stdout += data[at:]
        return piece.get("finished", False) and not data

    def read_all(self):
        while not self.read_piece():
            pass
        return bytes(self.stdout), bytes(self.stderr)

    def write(self, offset, data, end=False):
        piece = {"runId": self.run, "offset": offset, "data": base64.b64encode(data).decode(), "end": end}
        answer = self.server.rest("POST", f"{self.path}/input", piece)
        assert answer.ok, answer.text
        return int(answer.json().get("nextOffset", 0)), answer.json().get("closed", False)


def start_executor(server, *flags, **options):
    return server.spawn("executor", "local", "--data", server.data.parent / "machine", *flags, **options)


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1)).encode()


def test_the_two_streams_are_apart_only_if_the_job_asks(up):
    script = "for i in $$(seq 500); do echo $$i; echo e$$i >&2; done"
    apart, together = submit(up, script_job(script, SPLIT), script_job(script, {}))
    assert Streams(up, apart).read_all() == (numbers(500), b"".join(b"e%d\n" % i for i in range(1, 501)))
    assert Streams(up, together).read_all() == (b"".join(b"%d\ne%d\n" % (i, i) for i in range(1, 501)), b"")


def test_a_job_waits_for_its_attached_reader_which_loses_nothing_over_a_restart(server, tmp_path):
    executor = start_executor(server, "--max-output", "64Ki", env=KEEPS_JOBS)
    (job,) = submit(server, script_job(f"seq 300000 >&2 & seq 400000; wait; touch {tmp_path}/done", ATTACHED))
    streams = Streams(server, job)
    eventually(lambda: streams.read_piece() or len(streams.stdout) + len(streams.stderr) > 300_000, "some output")
    executor.kill()
    start_executor(server, "--max-output", "64Ki")
    eventually(lambda: server.rest("GET", f"{streams.path}/output").ok, "the next executor")
    assert not (tmp_path / "done").exists()
    assert streams.read_all() == (numbers(400_000), numbers(300_000))


def test_much_output_does_not_count_against_a_small_memory_limit(up, tmp_path):
    job = script_job("head -c 150000000 /dev/zero", {"muster/stdout": f"{tmp_path}/zeros"})
    submit(up, job, flags=["--wait"])
    assert (tmp_path / "zeros").stat().st_size == 150_000_000
    (tmp_path / "zeros").unlink()


def test_each_byte_of_input_arrives_once_also_over_a_restart(server):
    executor = start_executor(server, env=KEEPS_JOBS)
    data = random.Random(1).randbytes(1_000_000)
    streams = Streams(server, *submit(server, script_job("sha256sum /dev/stdin", WITH_INPUT)))
    offset, is_closed = 0, False
    while not is_closed:
        piece = data[offset : offset + 200_000]
        streams.write(offset, piece[:150_000])
        if executor and offset > 0:
            executor.send_signal(signal.SIGTERM)
            executor = executor.wait(60)
            start_executor(server)
            eventually(lambda: server.rest("GET", f"{streams.path}/output").ok, "the next executor")
        offset, is_closed = streams.write(offset, piece, end=offset + len(piece) == len(data))
    assert streams.read_all()[0].split()[0].decode() == hashlib.sha256(data).hexdigest()


def test_input_waits_for_a_job_that_does_not_read_and_ends_when_the_job_closes_it(up, tmp_path):
    script = f"until [ -e {tmp_path}/gate ]; do sleep 0.05; done; exec <&-; sleep 600"
    streams = Streams(up, *submit(up, script_job(script, WITH_INPUT)))
    offset, is_closed = streams.write(0, bytes(200_000))
    assert offset < 200_000 and not is_closed
    (tmp_path / "gate").touch()
    eventually(lambda: streams.write(offset, bytes(1000))[1], "the input to be closed")
    too_large = {"runId": streams.run, "data": base64.b64encode(bytes(300_000)).decode()}
    assert "the limit is 262144" in up.rest("POST", f"{streams.path}/input", too_large).text


def test_a_job_with_a_volume_gets_its_input_and_no_other_descriptor(up):
    up.run("secret", "create", "db", "--from-literal", "token=private")
    mounts = {"volumeMounts": [{"name": "db", "mountPath": "db"}]}
    volumes = [{"name": "db", "secret": {"secretName": "db"}}]
    job = script_job("cat db/token -; ls /proc/$$$$/fd", WITH_INPUT, container=mounts, volumes=volumes)
    streams = Streams(up, *submit(up, job))
    streams.write(0, b" input\n", end=True)
    assert streams.read_all()[0].split() == [b"private", b"input", b"0", b"1", b"2"]


def test_output_goes_to_files_named_by_a_pattern(up, tmp_path):
    def run(*flags, script="echo out$MUSTER_ARRAY_INDEX; echo err >&2; echo more"):
        return up.run("run", "--job-set", "a/b", *flags, "--", "sh", "-c", script, cwd=tmp_path)

    run("--array", "7-8", "--stdout", "logs/%x/%A_%3a.out", "--stderr", "logs/100%%.err")
    array = up.json("jobs")[0]["arrayId"]
    for index in 7, 8:
        assert (tmp_path / f"logs/a_b/{array}_00{index}.out").read_text() == f"out{index}\nmore\n"
    assert (tmp_path / "logs/100%.err").read_text() == "err\nerr\n"

    (tmp_path / "both").write_text("from an earlier job, and longer")
    run("--stdout", "both", "--stderr", "both")
    assert (tmp_path / "both").read_text() == "out\nerr\nmore\n"
    run("--stdout", "%j.%r", "--stderr", "/dev/null", script="true")
    assert (tmp_path / f"{max(job['jobId'] for job in up.json('jobs'))}.1").read_text() == ""


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--stdout", "file/below"], "Not a directory"),
        (["--stdout", "."], "Is a directory"),
        (["--stderr", "pipe"], "cannot write its output to"),
        (["--stdout", "/dev/zero"], "not a plain file"),
        (["--stdout", "out", "--scratch"], "would be deleted"),
        (["--stdout", "out", "--workdir", "absent"], "does not exist on this node"),
    ],
)
def test_a_job_whose_file_cannot_be_opened_does_not_start(up, tmp_path, flags, reason):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    assert reason in up.run("run", *flags, "--", "touch", tmp_path / "ran", cwd=tmp_path, status=125).stderr
    assert not (tmp_path / "ran").exists() and not (tmp_path / "absent").exists()


@pytest.fixture
def small_disk(tmp_path):
    assert os.geteuid() == 0, "mounts are tested as root"
    folder = tmp_path / "machine" / "executor" / "output"
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "small", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("script", ["yes", "head -c 70000 /dev/zero"])
def test_a_job_whose_file_fills_its_disk_fails(up, small_disk, script):
    (job,) = submit(up, script_job(script, {"muster/stdout": f"{small_disk}/out"}))
    assert "No space left" in up.wait_for(job, "failed")["reason"]


def test_output_that_the_executor_has_no_room_for_is_not_lost_in_silence(server, small_disk):
    start_executor(server)
    (unread,) = submit(server, script_job("seq 100000", {}), flags=["--wait"])
    assert "the rest of the output is lost" in server.run("logs", unread).stderr
    (attached,) = submit(server, script_job("yes", ATTACHED))
    assert "cannot pass its output on" in server.wait_for(attached, "failed")["reason"]


def test_files_are_opened_with_the_jobs_rights(server):
    assert os.geteuid() == 0, "other users are tested as root"
    with tempfile.TemporaryDirectory() as directory:
        folder = Path(directory)
        folder.chmod(0o1777)
        (folder / "roots").write_text("kept")
        (folder / "roots").chmod(0o664)
        executor = server.spawn("executor", "local", "--data", folder / "data", "--user", "nobody")
        (refused,) = submit(server, script_job("echo x", {"muster/stdout": f"{folder}/roots"}))
        assert "Permission denied" in server.wait_for(refused, "failed")["reason"]
        submit(server, script_job("echo x", {"muster/stdout": f"{folder}/new/own"}), flags=["--wait"])
        assert (folder / "roots").read_text() == "kept"
        assert [(folder / name).owner() for name in ["new", "new/own"]] == ["nobody"] * 2
        executor.terminate()
        executor.wait(60)


@pytest.mark.parametrize("name", ["USR1", "sighup"])
def test_a_job_is_warned_before_its_deadline_also_under_nohup(server, name):
    start_executor(server, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    script = "s=$(date +%s); trap 'echo $(($(date +%s) - s)); exit' USR1 HUP; while :; do sleep 0.1; done"
    done = server.run("run", "--deadline", "60s", "--signal", f"{name}@57s", "--", "sh", "-c", script)
    assert 2 <= int(done.stdout.split()[-1]) < 30


def test_a_warning_reaches_a_program_inside_a_shell_and_kills_only_a_job_that_handles_it_nowhere(up):
    program = """
import signal, subprocess
helper = subprocess.Popen(["sleep", "600"])
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.pause()
try:
    helper.wait(1)
except subprocess.TimeoutExpired:
    print("the helper lives")
"""
    warned = "run", "--deadline", "60s", "--signal", "USR1@57s", "--"
    done = up.run(*warned, "sh", "-c", '"$0" -c "$1"; echo after', sys.executable, program)
    assert done.stdout == "the helper lives\nafter\n"
    up.run(*warned, "sleep", "600", status=128 + signal.SIGUSR1)


@pytest.mark.parametrize(
    ("annotations", "reason"),
    [
        ({"muster/stdout": "%q"}, "unknown placeholder"),
        ({"muster/stderr": "logs/"}, "not the name of a file"),
        ({"muster/stdin": "true"}, "needs muster/attached"),
        ({"muster/warningSignal": "KILL"}, "must be one of"),
        ({"muster/warningSeconds": "5"}, "needs muster/warningSignal"),
        ({"muster/warningSignal": "USR1", "muster/warningSeconds": "10"}, "which is only 10 s"),
    ],
)
def test_options_that_make_no_sense_are_refused(server, annotations, reason):
    assert reason in post(server, script_job("true", annotations, activeDeadlineSeconds=10)).text

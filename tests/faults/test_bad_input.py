"""Input that is huge, deep, or made by a fuzzer."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import grpc
import pytest

import manifests
import wire
from harness import BINARY, ROOT, Server, command_job, submit, web

MIB = 1 << 20
MEMORY_CAP = 512 * MIB


def alias_bomb(leaf, key):
    lines = [f"x-0: &a0 {leaf}"] + [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    return "\n".join([*lines, f"{key}: *a11"])


# These end a process that runs away. The peak that it may reach is lower, and is checked afterwards. A program sets
# them, since gRPC's threads abort a fork of this process that goes on running Python.
LIMITED = ["prlimit", f"--data={4096 * MIB}", "--cpu=60"]

FILES = {
    "oversized": lambda key: None,
    "deep lists": lambda key: f"{key}: " + "[" * 1_000_000,
    "deep maps": lambda key: "x-deep: " + "{a: " * 200_000 + "1" + "}" * 200_000,
    "deep blocks": lambda key: "".join(" " * depth + "x-a:\n" for depth in range(5000)),
    "alias bomb": lambda key: alias_bomb("lol", key),
    "wide aliases": lambda key: f"x-a: &a {{x-b: {'b' * MIB}}}\n{key}: [{'*a,' * 100_000}]",
    "wide aliases that count": lambda key: (
        f"x-a: &a {'b' * MIB}\n"
        + (f"jobs: [{'{clientId: *a},' * 100_000}]" if key == "jobs" else f"userOwners: [{'*a,' * 100_000}]")
    ),
}
READERS = [
    (["submit", "--dry-run"], "jobs"),
    (["queue", "create", "--file"], "permissions"),
    (["import", "armada", "--dry-run", "--config"], "scheduling"),
]


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_refused_within_a_memory_cap(tmp_path, up, kind):
    for words, key in READERS:
        path = tmp_path / "file"
        text = FILES[kind](key)
        path.write_text(text or "")
        os.truncate(path, len(text) if text else 1 << 40)
        command = [*LIMITED, BINARY, "--server", up.address, *words, path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            complaint = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) == 1 and str(path) in complaint and len(complaint) < 1000, complaint
        assert usage.ru_maxrss << 10 < MEMORY_CAP, (words, complaint)


def test_a_request_is_refused_within_a_memory_cap(up):
    def post(data, **headers):
        answer = web().post(f"http://{up.address}/v1/job/submit", data=data, headers=headers, timeout=120)
        assert answer.status_code == 400, answer.text
        return answer.json()["message"]

    assert "32 MiB" in post(iter([b" " * MIB] * 33))
    assert "cannot be read" in post(b'{"x": ' + b"[" * (16 * MIB))
    assert "cannot be read" in post(b"[" * MIB)
    assert "so many parts" in post(b'{"jobRequestItems": [' + b"{}," * 2_000_000 + b"{}]}")
    assert "UTF-8" in post(gzip.compress(b"{}" * MIB))

    call = wire.Connection(up.address).channel.unary_unary("/api.Submit/SubmitJobs")
    for request, cause in [(b"\0" * (64 * MIB), "limit"), (b"\x1a\x00" * (15 * MIB), "so many parts")]:
        with pytest.raises(grpc.RpcError, match=cause):
            call(request)
    crowded = manifests.job("crowded", "true")
    for volumes, cause in [(30_000, "maps; the limit is 20000"), (300_000, "values; the limit is 100000")]:
        crowded["spec"]["template"]["spec"]["volumes"] = [{}] * volumes
        answer = up.rest("POST", manifests.JOBS, crowded)
        assert answer.status_code == 400 and cause in answer.text, answer.text[:300]
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{up.process.pid}/status").read_text())
    assert int(peak[1]) << 10 < MEMORY_CAP
    up.run("run", "true")


def test_rest_warns_of_unknown_keys_and_a_file_names_the_line(up):
    answer = up.rest("POST", "/v1/queue", {"name": "q", "priority_factor": 1, "lables": {}, 'a"\nb': 1})
    assert answer.ok and "did you mean 'labels'" in answer.headers["Warning"]
    complaint = up.run("submit", "-", input="jobSetId: s\njobs:\n  - priority: 1\n    podSpce: {}\n", status=1).stderr
    assert 'did you mean "podSpec"' in complaint and "line 4" in complaint


@pytest.mark.timeout(900)
@pytest.mark.parametrize("dialect", ["v0.22", "v0.4"])
def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_document(tmp_path, dialect):
    with Server(tmp_path / "data", "embedded", "--dialect", dialect) as server:
        server.spawn("executor", "simulated", "--nodes", ROOT / "examples" / "nodes.yaml")
        (job,) = submit(server, command_job("true"), flags=["--wait"])
        # These make some of the requests reach a job. A watch would never end.
        known = {"job_id": job, "queue_name": "default", "id": "absent", "path.queue": "absent"}
        lines = [f"{json.dumps(name)} = {json.dumps(value)}" for name, value in known.items()]
        (tmp_path / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        words = [ROOT / "target" / "venv" / "bin" / "schemathesis", "run", f"http://{server.address}/swagger.json"]
        words += ["--checks", checks, "--phases", "fuzzing", "--seed", os.environ.get("FUZZ_SEED", "1")]
        words += ["--max-examples", os.environ.get("FUZZ_EXAMPLES", "15"), "--suppress-health-check", "all"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, env={**os.environ, "NO_PROXY": "*"})
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
        routes = server.rest("GET", "/swagger.json").json()["paths"].values()
        assert re.search(rf"Tested: +{sum(map(len, routes))}\b", done.stdout), done.stdout
        assert "panicked" not in server.errors()

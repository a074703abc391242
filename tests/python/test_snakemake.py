"""The real Snakemake, with the package's executor plugin."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import workflows
from harness import count, lasting_address
from rig import eventually

# Snakemake takes a second of CPU to start in each job. So a sample's nine preparations share one, which leaves 40 jobs.
GROUPS = [] if os.environ.get("SNAKEMAKE_UNGROUPED") else ["--groups", "prepare=sample"]


def start(address, *flags):
    words = [workflows.PROGRAMS / "snakemake", "--executor", "muster", "--jobs", "100", *flags]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(words, env=workflows.environment(address), **options)


def snakemake(address, *flags, status=0):
    process = start(address, *flags)
    output = process.communicate()[0]
    assert process.returncode == status, output[-5000:]
    return output


def steps_run(project):
    """The job that each step ran in."""
    lines = [line.split() for line in (project / "ran").read_text().splitlines()]
    assert len(dict(lines)) == len(lines), "a step ran twice"
    return dict(lines)


@pytest.mark.timeout(1200)
def test_a_workflow_of_200_steps_fails_at_one_and_resumes(up, project):
    shutil.copy(Path(__file__).with_name("Snakefile"), project)
    output = snakemake(up.address, *GROUPS, "--keep-going", status=1)
    (failed,) = up.json("jobs", "--state", "failed")
    assert f"muster logs {failed['jobId']}" in output and "sample 7 is damaged" in output
    assert len(steps_run(project)) == 199 and "checked/7" not in steps_run(project)

    (project / "mended").touch()
    jobs_before = count(up)
    snakemake(up.address, *GROUPS)
    assert len(steps_run(project)) == 200 and count(up) == jobs_before + 1
    assert set(steps_run(project).values()) == {job["jobId"] for job in up.json("jobs", "--state", "succeeded")}
    assert [path.read_text() for path in (project / "checked").iterdir()] == ["1+2+3+4+5+6+7+8+9\n"] * 20


def test_a_rules_resources_become_the_jobs_and_ctrl_c_cancels_it(server, project):
    server.run("queue", "create", "lab")
    (project / "Snakefile").write_text("""
rule all:
    input: "plain", "large"
rule plain:
    output: "plain"
    shell: "true"
rule large:
    output: "large"
    threads: 3
    resources: mem="1GB", runtime="2h", gpu=2, muster_queue="lab", muster_node_selector="room=a, disk=ssd"
    shell: "true"
""")
    process = start(server.address, "--muster-job-set", "named")
    eventually(lambda: count(server, jobSet="named", queue="lab") and count(server) == 2, "both jobs", 120)
    ids = {job["queue"]: job["jobId"] for job in server.json("jobs")}
    details = server.rest("POST", "/v1/job/details", {"jobIds": list(ids.values()), "expandJobSpec": True}).json()
    plain, large = (details["jobDetails"][ids[queue]]["jobSpec"]["podSpec"] for queue in ["default", "lab"])
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)

    assert plain["containers"][0]["resources"]["limits"] == {"cpu": "1"}
    assert large["containers"][0]["resources"]["limits"] == {"cpu": "3", "memory": "1000M", "nvidia.com/gpu": "2"}
    assert (large["activeDeadlineSeconds"], large["nodeSelector"]) == (7200, {"room": "a", "disk": "ssd"})
    assert [job["state"] for job in server.json("jobs")] == ["CANCELLED"] * 2


def test_a_missing_server_or_queue_is_named(server, project):
    (project / "Snakefile").write_text('rule only:\n    output: "file"\n    shell: "true"')
    absent = lasting_address()
    assert f"cannot reach a server at {absent}" in snakemake(absent, status=1)
    assert "no-such-queue" in snakemake(server.address, "--muster-queue", "no-such-queue", status=1)

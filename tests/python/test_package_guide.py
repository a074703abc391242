"""The Python blocks of the package's guide run, and print what their comments say. One of them is Dask's."""

import re
import subprocess

import workflows
from harness import ROOT
from rig import eventually

GUIDE = (ROOT / "docs" / "guides" / "running" / "python.md").read_text()
BLOCKS = re.findall(r"^```python\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


def check(blocks, server, folder):
    source = "\n".join(blocks)
    (folder / "example.py").write_text(source)
    words = [workflows.PROGRAMS / "python", "example.py"]
    done = subprocess.run(words, env=workflows.environment(server.address), capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    shown = re.findall(r"print\(.*\)  # (.*)", source)
    assert shown and done.stdout.splitlines() == shown


def test_the_examples_of_commands_and_functions(up, project):
    check([block for block in BLOCKS if "dask" not in block], up, project)


def test_the_dask_example_runs_its_workers_as_jobs_and_ends_them(up, project):
    check([block for block in BLOCKS if "dask" in block], up, project)
    jobs = up.json("jobs")
    assert len(jobs) == 2 and all(job["jobSet"].startswith("dask-") for job in jobs)
    eventually(lambda: {job["state"] for job in up.json("jobs")} <= {"CANCELLED", "SUCCEEDED"}, "the workers to end")

"""Pictures of every view, on a desk and on a phone: of an empty cell, of a small one that runs real jobs, and of
Alibaba's GPU trace on simulated nodes.

    export PYTHONPATH=tests/support
    target/venv/bin/python tests/external/screenshots.py NODES.csv PODS.csv FOLDER

The files are those of alibaba_trace.py. Each class of service is a queue, and days of the trace pass in minutes.
"""

import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser

from alibaba_trace import read
from harness import Server, submit
from page import chromium, tab
from usability import DESK, PHONE
from views import SECTIONS, furnish, walk

WAVES = 50
WAVE_SECONDS = 4
CLUSTERS = ["east", "west"]


def job_of(pod: dict[str, str], seconds: int) -> dict[str, Any]:
    amounts = {"cpu": f"{pod['cpu_milli']}m", "memory": f"{max(1, int(pod['memory_mib']))}Mi"}
    amounts["nvidia.com/gpu"] = f"{int(pod['num_gpu']) * int(pod['gpu_milli'])}m"
    main = {"name": "main", "command": ["sleep", str(seconds)], "resources": {"requests": amounts}}
    priority_class = "armada-preemptible" if pod["qos"] == "BE" else "armada-default"
    return {"annotations": {"pod": pod["name"]}, "podSpec": {"containers": [main], "priorityClassName": priority_class}}


def load(server: Server, nodes: Path, pods_path: Path, folder: Path) -> None:
    """Every pod comes twice, so that the fleet fills and queues form."""
    header, *rows = nodes.read_text().splitlines()
    for index, name in enumerate(CLUSTERS):
        (folder / f"{name}.csv").write_text("\n".join([header, *rows[index :: len(CLUSTERS)]]))
        server.spawn("executor", "simulated", "--name", name, "--nodes", folder / f"{name}.csv")
    pods = read(pods_path) * 2
    for queue in {pod["qos"].lower() for pod in pods}:
        server.run("queue", "create", queue)
    size = len(pods) // WAVES + 1
    for wave in range(WAVES):
        by_queue = defaultdict(list)
        for index, pod in enumerate(pods[wave * size : (wave + 1) * size]):
            by_queue[pod["qos"].lower()].append(job_of(pod, 20 + index % 60 if index % 3 == 0 else 3600))
        for queue, jobs in by_queue.items():
            submit(server, *jobs, queue=queue, job_set=f"part-{wave // 10}")
        time.sleep(WAVE_SECONDS)


def capture(browser: Browser, server: Server, views: dict[str, str], prefix: Path) -> None:
    looks = {"desk": (DESK, "light"), "desk-dark": (DESK, "dark"), "phone": (PHONE, "light")}
    for look, (viewport, theme) in looks.items():
        with tab(browser, viewport=viewport, color_scheme=theme) as page:
            for name in walk(page, server, views):
                page.wait_for_timeout(300)
                page.screenshot(path=f"{prefix}-{name}-{look}.png", full_page=not page.get_by_role("dialog").count())


def main(nodes: Path, pods: Path, pictures: Path, folder: Path) -> None:
    with Server(folder / "small", "embedded", "--resource", "cpu=2", command="up") as server, chromium() as browser:
        capture(browser, server, furnish(server), pictures / "small")
    with Server(folder / "data") as server, chromium() as browser:
        capture(browser, server, SECTIONS, pictures / "empty")
        load(server, nodes, pods, folder)
        views = {**SECTIONS, "jobs": "jobs?column=pod", "groups": "jobs?group=queue"}
        for state in ["queued", "running"]:
            views[f"job-{state}"] = "jobs/" + server.json("jobs", "ls", "--state", state)[-1]["jobId"]
        earlier = datetime.fromtimestamp(time.time() - WAVES * WAVE_SECONDS / 2, UTC).strftime("%FT%TZ")
        views |= {"past-overview": f"?at={earlier}", "past-nodes": f"nodes?at={earlier}&node={read(nodes)[-1]['sn']}"}
        capture(browser, server, views, pictures / "trace")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), Path(directory))

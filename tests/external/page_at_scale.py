"""Measures the web page on a cell of a million jobs and 10,000 nodes.

    export PYTHONPATH=tests/support
    target/venv/bin/python tests/external/page_at_scale.py target/release/muster --minutes 60

It prints how long each view takes to become usable. Then one tab stays open under a light load and goes from view to
view, and the script prints its heap, DOM nodes and listeners after each round. It fails if the tab has grown.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, CDPSession, Page, expect

import harness
from harness import Server, command_job, count, web
from manifests import JOBS
from manifests import job as workload
from page import chromium, tab
from rig import eventually

CLUSTERS = 4
QUEUES = 20
WORKLOADS = 200
JOBS_IN_A_SET = 5000
SECONDS_IN_A_VIEW = 10
# The heap may wander by this much with what the views happen to hold.
ALLOWED_GROWTH = 1.15

# Resolves with the time at which the selector first matches, once the browser has drawn that.
USABLE = """selector => new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`the view never showed ${selector}`)), 60_000)
    const look = () => document.querySelector(selector) && !document.querySelector(".loading, [aria-busy=true]")
        ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
        : setTimeout(look, 10)
    look()
})"""


def send(server: Server, queue: str, job_set: str, jobs: list[Any]) -> list[str]:
    body = {"queue": queue, "jobSetId": job_set, "jobRequestItems": jobs}
    answer = web().post(f"http://{server.address}/v1/job/submit", json=body, timeout=600)
    assert answer.ok, answer.text
    return [item["jobId"] for item in answer.json()["jobResponseItems"]]


def fill(server: Server, folder: Path, nodes: int, jobs: int) -> str:
    """Each node runs about five jobs, and the others wait. Returns the id of one that waits."""
    for cluster in range(CLUSTERS):
        amounts = {"cpu": 64, "memory": "256Gi", **({"nvidia.com/gpu": 8} if cluster == 0 else {})}
        offered = [
            {"name": f"node-{cluster}-{index:05}", "allocatable": amounts, "labels": {"rack": str(index // 40)}}
            for index in range(nodes // CLUSTERS)
        ]
        (folder / f"{cluster}.json").write_text(json.dumps({"nodes": offered}))
        server.spawn("executor", "simulated", "--name", f"cluster-{cluster}", "--nodes", folder / f"{cluster}.json")
    eventually(lambda: len(server.json("nodes")) == nodes, "the nodes")
    for queue in range(QUEUES):
        server.run("queue", "create", f"team-{queue}")
    for index in range(jobs // JOBS_IN_A_SET):
        job = command_job("sleep", "86400", cpu=str(11 + index % 2))
        ids = send(server, f"team-{index % QUEUES}", f"sweep-{index}", [job] * JOBS_IN_A_SET)
    eventually(lambda: count(server, states="RUNNING") >= 5 * nodes, "the nodes to fill")
    assert count(server) == jobs
    for index in range(WORKLOADS):
        assert server.rest("POST", JOBS, workload(f"training-{index}", "sleep", "86400")).ok
    return ids[-1]


def views_of(job: str) -> dict[str, str]:
    """By the view's address, a selector that matches once it is usable."""
    return {
        "": "td .bar",
        "jobs": "td a.id",
        "jobs?state=running": "td a.id",
        "jobs?queue=team-1&jobSet=sweep-1": "td a.id",
        "jobs?sort=changed&descending=1": "td a.id",
        "jobs?group=queue": "td .bar",
        "jobs?group=jobSet": "td .bar",
        f"jobs/{job}": ".reasons li",
        "nodes": ".map canvas",
        "workloads": "td a",
        "workloads/jobs/default/training-0": "td a.id",
        "secrets": ".empty",
        "usage": ".bars li",
    }


def open_page(page: Page, server: Server, dist: Path | None) -> None:
    if dist:
        page.route("**/ui/page.*", lambda route: route.fulfill(path=dist / "ui" / route.request.url.split("/")[-1]))
    page.goto(f"http://{server.address}/#/nowhere")


def time_views(browser: Browser, server: Server, views: dict[str, str], dist: Path | None) -> None:
    """Each time counts from the start of a fresh load of the page, so it includes the script and the sign-in."""
    for view, selector in views.items():
        times = []
        for _ in range(3):
            with tab(browser) as page:
                open_page(page, server, dist)
                page.evaluate("view => history.replaceState(null, '', '#/' + view)", view)
                page.reload(wait_until="commit")
                times.append(page.evaluate(USABLE, selector))
        print(f"{statistics.median(times):6.0f} ms  (at most {max(times):.0f})  #/{view}", flush=True)


def data_mebibytes(inspector: CDPSession) -> float:
    """The heap without compiled code and the browser's own buffers, which both fill up slowly to a limit."""
    chunks: list[str] = []

    def keep(event: dict[str, str]) -> None:
        chunks.append(event["chunk"])

    inspector.on("HeapProfiler.addHeapSnapshotChunk", keep)
    inspector.send("HeapProfiler.takeHeapSnapshot")
    inspector.remove_listener("HeapProfiler.addHeapSnapshotChunk", keep)
    snapshot = json.loads("".join(chunks))
    fields = snapshot["snapshot"]["meta"]["node_fields"]
    names = snapshot["snapshot"]["meta"]["node_types"][0]
    kinds, sizes = (snapshot["nodes"][fields.index(field) :: len(fields)] for field in ["type", "self_size"])
    return sum(size for kind, size in zip(kinds, sizes, strict=True) if names[kind] not in ["code", "native"]) / 2**20


def stay_open(page: Page, server: Server, views: dict[str, str], minutes: float) -> None:
    inspector = page.context.new_cdp_session(page)
    start = time.monotonic()
    ticks = itertools.count()
    samples = []
    print("minute  heap MiB  data MiB  DOM nodes  listeners", flush=True)
    while time.monotonic() - start < 60 * minutes:
        # The sample comes long after the overview, whose charts gain points until the server is an hour old.
        for view in views:
            page.evaluate("view => { location.hash = '#/' + view }", view)
            for _ in range(SECONDS_IN_A_VIEW // 5):
                send(server, "team-0", f"trickle-{next(ticks) // 100}", [command_job("sleep", "5")] * 5)
                page.wait_for_timeout(5000)
        expect(page.locator(views[view]).first).to_be_visible()
        inspector.send("HeapProfiler.collectGarbage")
        heap = inspector.send("Runtime.getHeapUsage")["usedSize"] / 2**20
        counters = inspector.send("Memory.getDOMCounters")
        samples.append((data_mebibytes(inspector), counters["nodes"], counters["jsEventListeners"]))
        minute = (time.monotonic() - start) / 60
        print("{:6.1f}  {:8.1f}  {:8.2f}  {:9}  {:9}".format(minute, heap, *samples[-1]), flush=True)
    # In the first rounds the page's cache still fills.
    settled = samples[2:]
    third = len(settled) // 3
    assert third, "too few rounds to judge growth: give more minutes"
    for name, values in zip(["data", "DOM nodes", "listeners"], zip(*settled, strict=True), strict=True):
        early, late = statistics.median(values[:third]), statistics.median(values[-third:])
        print(f"{name}: {early:.2f} in the first third, {late:.2f} in the last", flush=True)
        assert late <= early * ALLOWED_GROWTH, f"the tab's {name} grew"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--minutes", type=float, default=0, help="how long the tab stays open")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--dist", type=Path, help="take the page from this folder, and not from the binary")
    asked = parser.parse_args()
    harness.BINARY = asked.binary
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "data") as server:
        server.is_audited = False
        views = views_of(fill(server, Path(folder), asked.nodes, asked.jobs))
        print(f"{asked.jobs:,} jobs and {asked.nodes:,} nodes at {server.address}", flush=True)
        with chromium() as browser:
            time_views(browser, server, views, asked.dist)
            if asked.minutes:
                with tab(browser) as page:
                    open_page(page, server, asked.dist)
                    stay_open(page, server, views, asked.minutes)


if __name__ == "__main__":
    main()

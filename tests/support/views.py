"""Every view and dialog of the web page, and a small cell that gives each of them something to show."""

from collections.abc import Iterator

from playwright.sync_api import Page, expect

from harness import ROOT, Server, command_job, count, submit
from manifests import JOBS
from manifests import job as workload
from rig import eventually
from steps import button, visit

# Names without a place to break are what a narrow window finds hardest.
LONG = "protein_folding_hyperparameter_search_with_a_name_that_goes_on_and_on"

SECTIONS = {"overview": "", **{name: name for name in ["jobs", "workloads", "secrets", "nodes", "usage"]}}
# By the name of each dialog, the view that it opens from and its button.
DIALOGS = {"submit": ("jobs", "Submit a job"), "cancel": ("job-running", "Cancel…")}


def furnish(server: Server) -> dict[str, str]:
    """Takes a server of `muster up` with two cores, and returns the address of each view by its name."""
    server.run("queue", "create", LONG)
    failing = "echo step $MUSTER_ARRAY_INDEX; exit $((MUSTER_ARRAY_INDEX % 3))"
    array = server.run("run", "--array", "1-4", "--cpu", "100m", "--detach", "--", "sh", "-c", failing).stdout.strip()
    server.run("submit", "--wait", ROOT / "examples" / "gang.yaml")
    eventually(lambda: count(server, states="FAILED") == 3, "the array to fail")
    server.run("secret", "create", "wandb", "--from-file", f"{LONG}={ROOT / 'LICENSE'}")
    assert server.rest("POST", JOBS, workload("squares", "true", completions=2, parallelism=2)).ok
    eventually(lambda: count(server, states="SUCCEEDED") == 5, "the workload to end")
    talker = command_job("sh", "-c", f"echo {LONG}{LONG}; sleep 600", cpu="1500m")
    (running,) = submit(server, talker, queue=LONG, job_set=LONG)
    eventually(lambda: count(server, states="RUNNING"), "a job to run")
    (waiting,) = submit(server, command_job("sleep", "600", cpu="2"))
    (node,) = server.json("nodes")
    failed = server.json("jobs", "--state", "failed")[0]["jobId"]
    eventually(lambda: len(server.rest("GET", "/v1/muster/trends").json().get("steps", [])) > 1, "the charts")
    return {
        **SECTIONS,
        "nodes": f"nodes?node={node['node']['name']}",
        "groups": "jobs?group=jobSet",
        "causes": "jobs?group=cause",
        "sweep": f"jobs?array={array}",
        "job-running": f"jobs/{running}",
        "job-waiting": f"jobs/{waiting}",
        "job-failed": f"jobs/{failed}",
        "workload": "workloads/jobs/default/squares",
        "past": f"?at={server.status()['time']}",
        "not-found": "elsewhere",
    }


def walk(page: Page, server: Server, views: dict[str, str]) -> Iterator[str]:
    """Shows each view and each of their dialogs in turn, and yields its name once it has loaded."""
    stops = [(name, view, "") for name, view in views.items()]
    stops += [(name, views[view], opener) for name, (view, opener) in DIALOGS.items() if view in views]
    for name, view, opener in stops:
        # Without a load in between, the last view could be taken for this one.
        page.goto("about:blank")
        visit(page, server, view)
        expect(page.get_by_role("banner")).to_be_visible()
        if opener:
            button(page, opener).click()
            expect(page.get_by_role("dialog")).to_be_visible()
        expect(page.locator(".loading, progress, [aria-busy=true]")).to_have_count(0)
        yield name

"""The list of jobs on the web page."""

import time
from datetime import UTC, datetime

from playwright.sync_api import expect

from harness import ROOT, command_job, submit
from manifests import JOBS
from manifests import job as workload
from rig import eventually
from steps import button, enter, job_ids, region, states, visit


def test_submit_filter_open_read_cancel_and_go_back(up, page, tmp_path):
    (other,) = submit(up, command_job("true"), job_set="other", flags=["--wait"])
    visit(page, up)
    button(page, "Submit a job").click()
    page.get_by_label("Command").fill(
        f"echo first; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo later; sleep 600"
    )
    button(page, "Submit").click()
    expect(page.get_by_role("log")).to_have_text("first\n")
    (job,) = set(states(up)) - {other}

    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(job_ids(page)).to_have_text([job, other])
    enter(page, "Job set", "web")
    page.get_by_role("button", name="Running").click()
    expect(job_ids(page)).to_have_text([job])
    page.reload()
    expect(page.get_by_label("Job set", exact=True)).to_have_value("web")
    expect(job_ids(page)).to_have_text([job])

    job_ids(page).click()
    expect(region(page, "Spec")).to_contain_text("echo first")
    expect(region(page, "Timeline")).to_contain_text("Running on")
    expect(page.get_by_role("log")).to_have_text("first\n")
    (tmp_path / "go").touch()
    expect(page.get_by_role("log")).to_have_text("first\nlater\n")
    # The control names whole seconds.
    while_it_ran = datetime.fromtimestamp(int(time.time()) + 1, UTC)
    eventually(lambda: time.time() > while_it_ran.timestamp() + 0.1, "that second")
    eventually(lambda: up.rest("GET", "/v1/muster/trends").json().get("shares"), "the trends to sample its share")

    page.go_back()
    page.get_by_label(f"Select job {job}").check()
    button(page, "Cancel…").click()
    button(page, "Go back").click()
    assert states(up)[job] == "RUNNING"
    button(page, "Cancel…").click()
    page.get_by_label("Reason").fill("no longer needed")
    button(page, "Cancel 1 job").click()
    expect(page.get_by_text("No job matches")).to_be_visible()
    assert states(up)[job] == "CANCELLED" and "no longer needed" in up.run("explain", job).stdout

    page.get_by_label("Moment").fill(while_it_ran.strftime("%Y-%m-%dT%H:%M:%S").removesuffix(":00"))
    expect(job_ids(page)).to_have_text([job])
    expect(button(page, "Cancel…")).to_have_count(0)
    page.get_by_role("link", name="Nodes", exact=True).click()
    expect(page.get_by_text("1 node, 1 job")).to_be_visible()
    page.get_by_role("link", name="Overview").click()
    expect(region(page, "Queues")).to_contain_text("25% of default")
    button(page, "Back to now").click()
    expect(region(page, "Queues")).to_contain_text("Nothing that could run")
    expect(page.get_by_text("default: share of default")).to_be_visible()
    visit(page, up, "jobs?at=2001-01-01T00:00:00Z")
    expect(page.get_by_text("No jobs at that moment")).to_be_visible()


def test_sorting_grouping_paging_and_live_updates(up, page):
    up.run("queue", "cordon", "default")
    teams = [{**command_job("true"), "annotations": {"team": "red" if index < 30 else "blue"}} for index in range(130)]
    ids = submit(up, *teams)
    visit(page, up, "jobs")
    expect(job_ids(page)).to_have_text(ids[:29:-1])
    button(page, "Next").click()
    expect(job_ids(page)).to_have_text(ids[29::-1])
    button(page, "Previous").click()
    button(page, "Submitted").click()
    expect(job_ids(page)).to_have_text(ids[:100])

    enter(page, "Column for an annotation", "team")
    button(page, "team").click()
    expect(job_ids(page)).to_have_text(ids[30:])
    page.get_by_label("Group by").select_option("Annotation")
    expect(page.locator("tbody tr")).to_have_text(["blue100100", "red3030"])
    page.get_by_role("link", name="red").click()
    expect(job_ids(page)).to_have_text(ids[:30])
    expect(job_ids(page)).to_have_text(ids[:30] + submit(up, teams[0]))


def test_reprioritising_and_preempting_by_keyboard(up, page):
    first, second = (
        submit(up, command_job("sleep", "600", priorityClassName="armada-preemptible"), job_set=name)[0]
        for name in ["set", "other"]
    )
    eventually(lambda: set(states(up).values()) == {"RUNNING"}, "both to run")
    visit(page, up, "jobs")
    page.get_by_label(f"Select job {second}").focus()
    for key in ["Space", "ArrowDown", "Space"]:
        page.keyboard.press(key)
    button(page, "Reprioritise…").press("Enter")
    page.keyboard.type("7\n")
    expect(page.get_by_role("cell", name="7", exact=True)).to_have_count(2)

    page.keyboard.type(f"/{first}\n")
    expect(page.get_by_role("heading", level=1)).to_contain_text(first)
    button(page, "Preempt…").press("Enter")
    page.keyboard.type("room for another\n")
    expect(region(page, "What happened")).to_contain_text("room for another")
    assert states(up) == {first: "PREEMPTED", second: "RUNNING"}


def test_a_waiting_job_a_gang_and_a_workload(up, page):
    up.run("submit", "--wait", ROOT / "examples" / "gang.yaml")
    members = list(states(up))
    visit(page, up, f"jobs/{members[0]}")
    expect(job_ids(region(page, "Gang pair"), "Members")).to_have_text(members)
    expect(page.get_by_role("table", name="Jobs by Cluster")).to_contain_text("local2")

    up.run("queue", "cordon", "default")
    assert up.rest("POST", JOBS, workload("squares", completions=3, parallelism=3)).ok
    members = eventually(lambda: [job["jobId"] for job in up.json("jobs", "--state", "queued")], "the members")
    visit(page, up, f"jobs/{members[0]}")
    expect(job_ids(region(page, "Workload Job/squares"), "Members")).to_have_count(3)
    expect(region(page, "Why it waits")).to_contain_text("cordoned")

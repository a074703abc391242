"""The list of jobs on the web page."""

import time
from datetime import UTC, datetime

from playwright.sync_api import expect

from harness import command_job, submit
from page import tab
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


def test_back_and_a_shared_address_give_the_same_order_page_and_place(up, page, browser):
    up.run("queue", "cordon", "default")
    ids = submit(up, *[command_job("true")] * 290)
    ids += submit(up, command_job("true"), job_set="alone")
    visit(page, up, "jobs")
    button(page, "Submitted").click()
    for first in [0, 100]:
        expect(job_ids(page).first).to_have_text(ids[first])
        button(page, "Next").click()
    expect(job_ids(page)).to_have_text(ids[200:])
    job_ids(page).nth(70).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    assert place > 1000
    job_ids(page).nth(70).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(ids[270])
    assert page.evaluate("scrollY") == 0
    page.go_back()
    with tab(browser) as colleague:
        colleague.goto(page.url)
        for each in [page, colleague]:
            expect(job_ids(each)).to_have_text(ids[200:])
            eventually(lambda each=each: each.evaluate("scrollY") == place, "the same place")
            button(each, "Previous").click()
            expect(job_ids(each)).to_have_text(ids[100:200])

    page.get_by_label("Group by").select_option("Job set")
    groups = page.get_by_role("table", name="Jobs by Job set").get_by_role("link")
    expect(groups).to_have_text(["set", "alone"])
    button(page, "Job set").click()
    groups.get_by_text("alone").click()
    expect(job_ids(page)).to_have_text(ids[290:])
    page.go_back()
    expect(groups).to_have_text(["alone", "set"])
    page.reload()
    expect(groups).to_have_text(["alone", "set"])


def test_a_click_lands_on_what_was_pressed_although_the_list_refreshes(up, page):
    (done,) = submit(up, command_job("true"), flags=["--wait"])
    up.run("queue", "cordon", "default")
    (waiting,) = submit(up, command_job("true"))
    visit(page, up, "jobs")
    expect(job_ids(page)).to_have_text([waiting, done])

    # Leaving the field starts a new count between the press and the release.
    page.get_by_label("Job set", exact=True).fill("set")
    chip = page.get_by_role("button", name="Succeeded")
    chip.get_by_text("1").click(delay=300)
    expect(chip).to_have_attribute("aria-pressed", "true")
    expect(job_ids(page)).to_have_text([done])
    chip.click()

    page.get_by_label(f"Select job {waiting}").hover()
    with page.expect_response(lambda answer: "/jobs?" in answer.url and len(answer.json()["jobs"]) == 3):
        page.mouse.down()
        (newer,) = submit(up, command_job("true"))
    page.wait_for_timeout(100)
    page.mouse.up()
    expect(job_ids(page)).to_have_text([newer, waiting, done])
    expect(page.get_by_label(f"Select job {waiting}")).to_be_checked()


def test_a_name_is_found_in_any_letter_case_and_with_spaces_around(up, page):
    up.run("queue", "create", "Physics")
    job = {**command_job("true"), "annotations": {"Team": "Rouge"}}
    (wanted,) = submit(up, job, queue="Physics", job_set="Été-2", flags=["--wait"])
    (summary,) = up.json("jobs")
    up.run("queue", "cordon", "default")
    twins = {name: submit(up, command_job("true"), job_set=name) for name in ["twin", "Twin"]}
    visit(page, up, "jobs")
    for label, typed, true in [
        ("Queue", "physics ", "Physics"),
        ("Job set", " éTÉ-2", "Été-2"),
        ("Annotation", "team = rouge", "Team=Rouge"),
        ("Owner", summary["owner"].upper(), summary["owner"]),
        ("Cluster", summary["executor"].upper(), summary["executor"]),
        ("Node", summary["node"].swapcase() + " ", summary["node"]),
    ]:
        enter(page, label, typed)
        expect(page.get_by_label(label, exact=True)).to_have_value(true)
        expect(job_ids(page)).to_have_text([wanted])
    button(page, "Select all that match").click()
    button(page, "Cancel…").click()
    expect(page.get_by_role("dialog")).to_have_accessible_name("There is no job to cancel")
    visit(page, up, "jobs?queue=PHYSICS+&state=SUCCEEDED")
    expect(job_ids(page)).to_have_text([wanted])

    # Names that differ only in case stay apart, since an action must not take one for the other.
    visit(page, up, "jobs?jobSet=twin")
    expect(job_ids(page)).to_have_text(twins["twin"])
    enter(page, "Job set", "TWIN")
    page.get_by_role("link", name="Twin", exact=True).and_(page.locator(".choices a")).click()
    expect(job_ids(page)).to_have_text(twins["Twin"])

"""Submitting jobs on the web page, and acting on them."""

import re

from playwright.sync_api import expect

from harness import command_job, count, submit
from rig import eventually
from steps import button, enter, job_ids, region, states, visit


def outcome(page):
    return page.get_by_role("status", name="Outcome")


def act(page, verb, jobs, within=None):
    button(within or page, f"{verb}…").click()
    button(page, f"{verb} {jobs}").click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_submission_runs_as_typed_and_once_whatever_becomes_of_its_answer(up, page):
    def lose_answer(route):
        route.fetch()
        route.abort()

    def submit_unanswered(command):
        page.route("**/v1/muster/commands", lose_answer, times=1)
        button(page, "Submit a job").click()
        page.get_by_label("Command").fill(command)
        button(page, "Submit").click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("may have arrived")

    visit(page, up, "jobs")
    submit_unanswered("echo '$$ $$$ $(HOME) $$(x)'\n[ $$ -gt 1 ] && echo \"$(echo pid)\"")
    button(page, "Submit").click()
    expect(page.get_by_role("log")).to_have_text("$$ $$$ $(HOME) $$(x)\npid\n")
    assert count(up) == 1

    submit_unanswered("echo reloaded")
    page.reload()
    button(page, "Submit a job").click()
    button(page, "Submit").click()
    expect(page.get_by_role("log")).to_have_text("reloaded\n")
    assert count(up) == 2

    submit_unanswered("echo first")
    page.get_by_label("Command").fill("echo second")
    page.get_by_label("Array indexes").fill("5-6")
    button(page, "Submit").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("earlier try did arrive")
    assert count(up) == 3
    button(page, "Submit").click()
    expect(page.locator("td[data-column=index]")).to_have_text(["5", "6"])
    assert count(up) == 5


def test_only_ticked_jobs_that_are_in_view_are_cancelled(up, page):
    up.run("queue", "cordon", "default")
    hidden, shown, beside = (submit(up, command_job("true"), job_set=name)[0] for name in ["hidden", "shown", "shown"])
    visit(page, up, "jobs")
    page.get_by_label(f"Select job {hidden}").check()
    enter(page, "Job set", "shown")
    expect(job_ids(page)).to_have_text([beside, shown])
    expect(button(page, "Cancel…")).to_be_disabled()

    # The old rows stay while the new ones are on their way, and can be ticked meanwhile.
    page.go_back()
    expect(job_ids(page)).to_have_count(3)
    held = []
    page.route(re.compile(r"/jobs\?.*states=QUEUED"), lambda route: held.append(route), times=1)
    visit(page, up, "jobs?jobSet=shown&state=queued")
    expect(page.get_by_label("Job set", exact=True)).to_have_value("shown")
    page.get_by_label(f"Select job {hidden}").check()
    page.get_by_label(f"Select job {shown}").check()
    held.pop().continue_()
    expect(page.get_by_text("1 selected, 1 no longer selected")).to_be_visible()
    act(page, "Cancel", "1 job")
    assert states(up) == {hidden: "QUEUED", shown: "CANCELLED", beside: "QUEUED"}

    # Nor does a tick outlast its page.
    submit(up, *[command_job("true")] * 100, job_set="many")
    visit(page, up, "jobs")
    expect(job_ids(page)).to_have_count(100)
    page.get_by_label("Select every job on this page").check()
    button(page, "Next").click()
    expect(job_ids(page)).to_have_count(3)
    expect(button(page, "Cancel…")).to_be_disabled()


def test_a_job_is_raised_above_the_default_and_an_action_without_effect_says_so(up, page, tmp_path):
    up.run("queue", "cordon", "default")
    early, late = submit(up, *(command_job("sh", "-c", f"echo {it} >>{tmp_path}/order", cpu="2") for it in "ab"))
    visit(page, up, "jobs")
    expect(job_ids(page)).to_have_text([late, early])
    for said in ["Reprioritised: 1 job.", "Nothing has changed: the job had that priority already"]:
        page.get_by_label(f"Select job {late}").check()
        button(page, "Reprioritise…").click()
        page.get_by_label("New priority").fill("-1")
        button(page, "Reprioritise 1 job").click()
        expect(outcome(page)).to_contain_text(said)

    page.get_by_label("Select every job on this page").check()
    for verb, reason in [("Preempt", "has a node"), ("Release", "no hold to release"), ("Rerun", "without success")]:
        button(page, f"{verb}…").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"no job to {verb.lower()}2 left.*{reason}"))
        expect(page.get_by_role("dialog").get_by_role("button")).to_have_text(["Go back"])
        page.keyboard.press("Escape")

    button(page, "Cancel…").click()
    expect(button(page, "Cancel 2 jobs")).to_be_visible()
    up.run("queue", "uncordon", "default")
    up.run("wait", early, late)
    assert (tmp_path / "order").read_text() == "b\na\n"
    button(page, "Cancel 2 jobs").click()
    expect(outcome(page)).to_contain_text("Nothing has changed")


def test_an_action_on_all_that_match_takes_just_what_was_counted(up, page):
    up.run("queue", "cordon", "default")
    array = up.run("run", "--detach", "--job-set", "sweep", "--array", "1-250", "--", "true").stdout.strip()
    (single,) = submit(up, command_job("true"), job_set="sweep")
    (other,) = submit(up, command_job("true"), job_set="other")

    def jobs():
        return {job["jobId"]: job for job in up.json("jobs")}

    def act_on_all(verb, counted):
        button(page, "Select all that match").click()
        act(page, verb, counted)

    visit(page, up, f"jobs/{array}")
    act_on_all("Hold", "250 jobs")
    assert {id for id, job in jobs().items() if not job.get("held")} == {single, other}
    page.get_by_role("row").nth(2).get_by_role("checkbox").check()
    act(page, "Release", "1 job")
    expect(page.locator("td[data-column=state]").filter(has_text="Held")).to_have_count(99)
    act_on_all("Release", "249 jobs")
    assert not any(job.get("held") for job in jobs().values())

    visit(page, up, "jobs?jobSet=sweep")
    expect(job_ids(page).first).to_have_text(single)
    button(page, "Select all that match").click()
    button(page, "Reprioritise…").click()
    page.get_by_label("New priority").fill("3")
    button(page, "Reprioritise 251 jobs").click()
    expect(outcome(page)).to_contain_text("Reprioritised: 251 jobs.")
    assert [id for id, job in jobs().items() if job.get("priority") != 3] == [other]

    up.run("cancel", f"{array}:100")
    button(page, "Select all that match").click()
    button(page, "Cancel…").click()
    expect(page.get_by_role("dialog")).to_contain_text("250 of job set sweep in queue default")
    (newcomer,) = submit(up, command_job("true"), job_set="sweep")
    (revived,) = [id for id, state in states(up).items() if state == "CANCELLED"]
    up.run("rerun", revived)
    up.run("cancel", single)
    button(page, "Cancel 250 jobs").click()
    expect(outcome(page)).to_contain_text("Cancelled: 249 of 250 jobs.")
    assert {id for id, state in states(up).items() if state != "CANCELLED"} == {newcomer, revived, other}


def test_a_sweeps_failures_are_grouped_by_cause_and_run_again(up, page, tmp_path):
    script = f"""[ -e {tmp_path}/mended ] && exit 0
        seq 100; case $MUSTER_ARRAY_INDEX in 0) ;; 4) echo no licence; exit 7;; *) echo disk full; exit 3;; esac"""
    array = up.run("run", "--detach", "--job-set", "sweep", "--array", "0-4", "--", "sh", "-c", script).stdout.strip()
    up.run("wait", array, status=1)
    visit(page, up, "jobs?jobSet=sweep&sort=submitted")
    expect(page.locator("td[data-column=index]")).to_have_text(list("01234"))
    expect(page.locator("td[data-column=exit]")).to_have_text(list("03337"))
    expect(page.locator("td[data-column=command]").first).to_contain_text("sh -c '[ -e")
    causes = region(page, "Failures").get_by_role("listitem")
    expect(causes).to_contain_text(["3 jobs: Container main exited with code 3", "1 job: Container main exited with"])
    expect(causes.locator("pre")).to_have_text(["96 97 98 99 100 disk full", "96 97 98 99 100 no licence"])

    (tmp_path / "mended").touch()
    act(page, "Rerun", "3 jobs", causes.first)
    expect(page.locator("td[data-column=exit]")).to_have_text(list("00007"))
    page.get_by_label("Group by").select_option("Cause of failure")
    page.get_by_role("link", name="1 job: Container main exited with code 7").click()
    expect(page.locator("td[data-column=index]")).to_have_text(["4"])
    button(page, "Select all that match").click()
    act(page, "Rerun", "1 job", page.locator(".list-tools"))
    up.run("wait", array)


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
    expect(page.get_by_role("dialog")).to_have_accessible_name("Reprioritise 2 jobs?")
    page.keyboard.type("7\n")
    expect(page.get_by_role("cell", name="7", exact=True)).to_have_count(2)

    page.keyboard.type(f"/{first}\n")
    expect(page.get_by_role("heading", level=1)).to_contain_text(first)
    button(page, "Preempt…").press("Enter")
    expect(page.get_by_role("dialog")).to_have_accessible_name("Preempt 1 job?")
    page.keyboard.type("room for another\n")
    expect(region(page, "What happened")).to_contain_text("room for another")
    assert states(up) == {first: "PREEMPTED", second: "RUNNING"}

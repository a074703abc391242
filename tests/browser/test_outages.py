"""The web page says when it is stale, and soon catches up."""

import signal
from datetime import UTC, datetime

from playwright.sync_api import expect

from harness import command_job, submit
from relay import Relay
from steps import button, job_ids, region, visit


def expect_stale(page, cause):
    expect(region(page, "Connection")).to_contain_text(cause)
    expect(region(page, "Connection")).to_contain_text("This is how things stood at")
    expect(region(page, "Time").get_by_role("status")).to_have_text("Stale")


def expect_live(page):
    expect(region(page, "Time").get_by_role("status")).to_have_text("Live")
    expect(region(page, "Connection")).to_be_empty()


def test_a_stopped_and_a_stalled_server(up, page):
    page.clock.install()
    first = submit(up, command_job("true"))
    visit(page, up, "jobs")
    expect(job_ids(page)).to_have_text(first)
    expect_live(page)

    up.stop()
    expect_stale(page, "The server cannot be reached")
    expect(job_ids(page)).to_have_text(first)
    up.start()
    expect_live(page)

    up.process.send_signal(signal.SIGSTOP)
    try:
        page.clock.run_for(20_000)
        expect_stale(page, "The server does not answer")
    finally:
        up.process.send_signal(signal.SIGCONT)
    expect_live(page)
    # A pause of twenty times the stall would outlast this wait many times over.
    expect(job_ids(page)).to_have_text(submit(up, command_job("true")) + first)


def test_reads_that_hang_while_the_server_still_answers(up, page):
    """So it is when the log is out of reach, or when one connection has died."""
    page.clock.install()
    first = submit(up, command_job("true"))
    visit(page, up, "jobs")
    expect(job_ids(page)).to_have_text(first)
    held = []
    with page.expect_request("**/v1/muster/jobs?*"):
        page.route("**/v1/muster/jobs?*", lambda route: route.continue_() if held else held.append(route))
    second = submit(up, command_job("true"))
    expect_stale(page, "The server does not answer")
    page.clock.fast_forward(60_000)
    expect(job_ids(page)).to_have_text(second + first)
    expect_live(page)


def test_a_past_view_recovers(up, page):
    jobs = submit(up, command_job("true"), flags=["--wait"])
    moment = datetime.now(UTC).strftime("%FT%T.%fZ")
    submit(up, command_job("true"))
    with Relay(up.address) as relay:
        page.goto(f"http://{relay.address}/#/jobs")
        expect(job_ids(page)).to_have_count(2)

        # First the rewind fails, and then a read of the moment that it has reached.
        relay.cut()
        page.evaluate("moment => { location.hash += '?at=' + moment }", moment)
        expect(page.get_by_role("alert")).to_contain_text("No connection")
        relay.mend()
        expect(job_ids(page)).to_have_text(jobs)

        relay.cut()
        page.get_by_role("link", name="Nodes", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("No connection")
        expect(region(page, "Connection")).to_contain_text("cannot be reached")
        relay.mend()
        expect(page.get_by_text("1 node, 0 jobs")).to_be_visible()
        button(page, "Back to now").click()
        expect_live(page)

"""The web page, as a user meets it."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from harness import command_job, submit
from steps import button, enter, region, states, visit

HOSTILE = '<img src=x onerror="window.breached=1"><script>window.breached=1</script>'


def test_what_users_wrote_stays_text(up, page):
    up.run("queue", "create", HOSTILE)
    hostile = {**command_job("sh", "-c", f"echo '{HOSTILE}'; sleep 600"), "annotations": {"note": HOSTILE}}
    (job,) = submit(up, hostile, queue=HOSTILE, job_set=HOSTILE)

    def shows_as_text(locator, count=1):
        expect(locator.get_by_text(HOSTILE, exact=True)).to_have_count(count)
        assert page.locator("#root script, img:not([src='ui/icon.svg'])").count() == 0
        assert page.evaluate("window.breached") is None

    visit(page, up, "jobs?column=note")
    shows_as_text(page.get_by_role("table"), 3)
    page.get_by_label("Group by").select_option("Annotation")
    shows_as_text(page.get_by_role("table", name="Jobs by note"))
    visit(page, up)
    expect(page.locator("figcaption").first).to_have_text(f"{HOSTILE}: share of default")
    shows_as_text(region(page, "Queues"))
    visit(page, up, f"jobs/{job}")
    expect(region(page, "Spec")).to_contain_text(HOSTILE)
    shows_as_text(region(page, "Output"))
    button(page, "Cancel…").click()
    shows_as_text(page.get_by_role("dialog"), 2)
    enter(page, "Reason, if you like", HOSTILE)
    expect(region(page, "What happened")).to_contain_text(HOSTILE)
    shows_as_text(region(page, "Output"))


def test_the_policy_would_stop_markup_that_slipped_through(up, browser):
    policy = up.rest("GET", "/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy
    with browser.new_context() as context:
        page = context.new_page()
        visit(page, up)
        attempt = "text => { try { document.body.innerHTML = text } catch (error) { return error.message } }"
        assert "TrustedHTML" in page.evaluate(attempt, HOSTILE)
    known = {"If-None-Match": up.rest("GET", "/ui/page.js").headers["ETag"]}
    assert [up.rest("GET", path, headers=known).status_code for path in ["/ui/page.js", "/"]] == [304, 200]


@pytest.fixture
def other_origin():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<form method=post enctype=text/plain><input></form>")

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_page_of_another_origin_cannot_submit_or_cancel(up, browser, other_origin):
    (job,) = submit(up, command_job("sleep", "600"))
    up.wait_for(job, "running")
    in_set = {"queue": "default", "jobSetId": "set"}
    ours = f"http://{up.address}"
    bodies = {"submit": {**in_set, "jobRequestItems": [command_job("true")]}, "cancel": {**in_set, "jobIds": [job]}}
    by_fetch = "([url, body]) => { fetch(url, {method: 'POST', mode: 'no-cors', body}) }"
    # The equals sign that a form puts after a name falls into a key that the server passes over.
    by_form = """([url, body]) => {
        Object.assign(document.forms[0][0], {name: body.slice(0, -1) + ',"x":"', value: '"}'})
        Object.assign(document.forms[0], {action: url}).submit()
    }"""
    with browser.new_context() as context:
        page = context.new_page()

        def status(origin, script, action):
            page.goto(origin)
            with page.expect_response(f"{ours}/v1/job/{action}") as answer:
                page.evaluate(script, [f"{ours}/v1/job/{action}", json.dumps(bodies[action])])
            if script == by_form:
                page.wait_for_url(answer.value.url)
            return answer.value.status

        assert {status(other_origin, script, action) for script in [by_fetch, by_form] for action in bodies} == {403}
        assert states(up) == {job: "RUNNING"}
        page.goto(other_origin)
        with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
            page.evaluate("src => document.body.append(Object.assign(document.createElement('iframe'), {src}))", ours)
        assert [status(ours, by_fetch, action) for action in bodies] == [200, 200]
        assert states(up)[job] == "CANCELLED" and len(states(up)) == 2


def test_errors_and_the_theme(up, page):
    for view, words in [
        ("jobs/" + "0" * 26, "There is no such job"),
        ("jobs/short", "is not a job id"),
        ("jobs?at=soon", '"soon" is not a time'),
        ("jobs?page=x", "page token"),
        ("elsewhere", "There is no such page"),
        ("jobs", "No jobs yet"),
    ]:
        visit(page, up, view)
        expect(page.get_by_role("main")).to_contain_text(words)

    dark = re.compile(r"rgb\(\d\d, \d\d, \d\d\)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    button(page, "Light theme").click()
    page.reload()
    expect(button(page, "Dark theme")).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", dark)

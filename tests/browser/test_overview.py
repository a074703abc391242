"""The web page's overview, its charts and the choice of a moment."""

import re
from urllib.parse import unquote

from playwright.sync_api import expect

from harness import Server, command_job, submit
from rig import eventually
from steps import button, region, states, visit


def test_shares_and_the_legend(up, page):
    up.run("queue", "create", "other")
    submit(up, *[command_job("sleep", "600", cpu="1")] * 2)
    eventually(lambda: set(states(up).values()) == {"RUNNING"}, "the pool to fill")
    visit(page, up)
    queues = region(page, "Queues")
    expect(queues).to_contain_text("100% of default")
    expect(queues).not_to_contain_text("over its fair share")
    backlog = page.get_by_role("figure").filter(has_text="Backlog")
    expect(backlog).to_contain_text("Queued 0latest")

    submit(up, *[command_job("sleep", "600", cpu="1")] * 7, queue="other")
    expect(queues.get_by_role("row").filter(has_text="over its fair share").locator("td.name")).to_have_text("default")
    expect(backlog).to_contain_text("Queued 7latest")
    backlog.locator(".u-over").hover(position={"x": 1, "y": 20})
    expect(backlog).to_contain_text(re.compile(r"Queued 0.*\d\d:\d\d:\d\d"))
    page.mouse.move(0, 0)
    expect(backlog).to_contain_text("Queued 7latest")

    backlog.get_by_role("slider").press("Home")
    expect(backlog.get_by_role("slider")).to_have_attribute("aria-valuetext", re.compile("Queued 0$"))
    page.keyboard.press("Enter")
    expect(region(page, "Time")).to_contain_text("As of record")
    backlog.get_by_role("slider").blur()
    expect(backlog).to_contain_text(re.compile(r"Queued 0.*\d\d:\d\d:\d\d"))


def test_a_role_that_nobody_holds(tmp_path, page):
    with Server(tmp_path / "data", "embedded", "--roles", "api,executor-api") as server:
        visit(page, server)
        expect(page.get_by_role("alert")).to_have_text("No replica holds the role scheduler.")
        rows = region(page, "Roles").locator("tbody tr")
        expect(rows.filter(has_text="scheduler")).to_contain_text(re.compile(r"Absent[\d.]+ m?s\d+ record"))
        expect(rows.filter(has_text=re.compile("^api"))).to_contain_text(re.compile(f"Healthy.*{server.address}"))


def test_the_moment_stays_as_it_is_typed(server, page):
    page.clock.install()
    visit(page, server, "nodes")
    field = page.get_by_label("Moment")

    def type_slowly(keys):
        for key in keys:
            page.keyboard.press(key)
            page.clock.run_for(1000)

    # The day and the month are the same, since their order depends on the browser's language.
    field.fill("2020-01-01T10:10:10")
    field.focus()
    type_slowly("11112019")
    expect(field).to_have_value("2019-11-11T10:10:10")
    assert "at=2019-11-11T10:10:10" in unquote(page.url)
    type_slowly(["Shift+Tab", *"2999", "Enter"])
    expect(field).to_have_value("2999-11-11T10:10:10")
    expect(field).to_have_js_property("validationMessage", "That moment has not come yet.")
    assert "at=2019-11-11T10:10:10" in unquote(page.url)

    button(page, "Back to now").click()
    expect(field).to_have_value("")
    page.go_back()
    expect(field).to_have_value("2019-11-11T10:10:10")


def test_back_and_a_shared_address_give_the_same_overview(server, page):
    for name in ["b", "a"]:
        server.run("queue", "create", name)
    page.set_viewport_size({"width": 1440, "height": 400})
    visit(page, server)
    button(region(page, "Queues"), "Queue").click()
    expect(page).to_have_url(re.compile("order=queue"))
    button(region(page, "Queues"), "Queue").click()
    page.get_by_role("link", name="6h").click()
    expect(page.get_by_role("link", name="6h")).to_have_attribute("aria-current", "true")
    page.evaluate("scrollTo(0, 120)")
    expect(page).to_have_url(re.compile("scroll=120"))
    region(page, "Queues").get_by_role("link", name="default").click()
    expect(page.get_by_label("Group by")).to_be_visible()
    for arrive in [page.go_back, page.reload]:
        arrive()
        expect(region(page, "Queues").locator("td.name")).to_have_text(["default", "b", "a"])
        expect(page.get_by_role("link", name="6h")).to_have_attribute("aria-current", "true")
        expect(page.locator("html")).to_have_js_property("scrollTop", 120)

"""The web page's view of usage."""

import csv
import re

from playwright.sync_api import expect

from harness import command_job, submit
from steps import button, enter, region, visit

FORMULA = '=1+1,"é";@x'


def test_usage_as_a_chart_and_as_csv(up, page):
    visit(page, up, "usage")
    expect(page.get_by_text("Nothing ran in this period")).to_be_visible()
    up.run("queue", "create", FORMULA)
    submit(up, command_job("sleep", "0.3", cpu="2"), queue=FORMULA, flags=["--wait"])
    between = up.status()["time"]
    submit(up, command_job("true", cpu="1m"), flags=["--wait"])

    page.get_by_role("link", name="24 hours").click()
    bars = page.get_by_role("list", name="Usage by queue").get_by_role("listitem")
    expect(bars.locator("[title]")).to_have_text([FORMULA, "default"])
    longest, shortest = (bar.locator(".used").bounding_box()["width"] for bar in bars.all())
    assert longest > 2 * shortest
    expect(region(page, "By user")).to_contain_text(re.compile("anonymous.*100%"))
    page.get_by_label("Resource").select_option("Memory")
    page.reload()
    expect(region(page, "Total")).to_contain_text("GiB-hours")

    with page.expect_download() as saved:
        button(page, "Download as CSV").click()
    with open(saved.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    printed = up.run("--output", "csv", "usage", "--by", "queue,user").stdout
    assert sorted(rows) == sorted(csv.reader(printed.splitlines()))
    (cores,) = (row for row in rows if row[:3] == ["'=1+1,\"é\";'@x", "anonymous", "cpu"])
    assert float(cores[4]) >= 2 * 0.3 / 3600

    enter(page, "Until", "2020-01-01T00:00")
    expect(page.get_by_text("Nothing ran in this period")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Until")).to_have_value("")
    expect(bars).to_have_count(2)
    visit(page, up, f"usage?at={between}")
    expect(bars.locator("[title]")).to_have_text([FORMULA])

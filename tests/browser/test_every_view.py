"""Every view of the web page works by keyboard and on a phone, and passes axe in light and in dark."""

from playwright.sync_api import expect

from steps import region, visit
from usability import all_faults
from views import SECTIONS, furnish, walk


def test_every_view_is_usable(up, page):
    faults = {name: all_faults(page) for name in walk(page, up, furnish(up))}
    visit(page, up)
    links = page.get_by_role("navigation", name="Views").get_by_role("link")
    expect(links).to_have_count(len(SECTIONS))
    up.stop()
    expect(region(page, "Connection")).to_contain_text("cannot be reached")
    faults["stale"] = all_faults(page)
    found = [f"{name}: {fault}" for name, its in faults.items() for fault in its]
    assert not found, "\n".join(found)


def test_the_checks_find_faults(server, page):
    visit(page, server, "elsewhere")
    expect(page.get_by_text("There is no such page")).to_be_visible()
    page.get_by_role("main").evaluate("""main => {
        const link = Object.assign(document.createElement("a"), {href: "#", text: "x".repeat(60), tabIndex: -1})
        link.style.width = "500px"
        main.querySelector("h2").style.color = "#444"
        main.append(link)
    }""")
    found = "\n".join(all_faults(page))
    for fault in ["Tab never reaches <a", "in dark: the page is", "in dark: overflows: <a", "in dark: color-contrast"]:
        assert fault in found

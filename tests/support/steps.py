"""What a user of the web page does and looks at, in a word each."""

from playwright.sync_api import Locator, Page

from harness import Server


def visit(page: Page, server: Server, view: str = "") -> None:
    page.goto(f"http://{server.address}/#/{view}")


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def job_ids(within: Page | Locator, table: str = "Jobs") -> Locator:
    return within.get_by_role("table", name=table, exact=True).locator("a.id")


def enter(page: Page, label: str, text: str) -> None:
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def states(server: Server) -> dict[str, str]:
    return {job["jobId"]: job["state"] for job in server.json("jobs")}

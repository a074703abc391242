"""Finds what keeps somebody from using the view that a tab shows. Each check returns the faults, in words."""

from playwright.sync_api import Page, ViewportSize

from harness import ROOT

DESK: ViewportSize = {"width": 1440, "height": 900}
PHONE: ViewportSize = {"width": 360, "height": 740}
AXE = ROOT / "web" / "node_modules" / "axe-core" / "axe.min.js"

SERIOUS_VIOLATIONS = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .flatMap(({id, nodes}) => nodes.map(node => `${id}: ${node.html.slice(0, 120)}: ${node.failureSummary}`))"""

# Only a table may be wider than the window, within a box of its own that scrolls.
OVERFLOWS = """async () => {
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame)
    const {clientWidth, scrollWidth} = document.documentElement
    const sticksOut = element => {
        const edge = element.parentElement.closest(".card, dialog")?.getBoundingClientRect().right ?? clientWidth
        return element.getBoundingClientRect().right > Math.min(edge, clientWidth) + 1
    }
    const isClipped = ({parentElement: parent}) => parent && !parent.matches("dialog, .chosen")
        && (getComputedStyle(parent).overflowX !== "visible" || isClipped(parent))
    const elements = [...document.querySelectorAll("#root *:not(dialog)")].filter(it => sticksOut(it) && !isClipped(it))
    const faults = elements.map(element => `overflows: ${element.outerHTML.slice(0, 120)}`)
    return scrollWidth > clientWidth ? [`the page is ${scrollWidth} wide`, ...faults] : faults
}"""

WATCH_FOCUS = """() => {
    const within = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document
    const controls = within.querySelectorAll("a[href], button, input, select, textarea, summary, [tabindex]")
    window.unreached = new Set([...controls].filter(it => it.checkVisibility({visibilityProperty: true})
        && !it.matches(":disabled, main, [role=option][tabindex='-1'], [type=radio]:not(:checked)")))
    window.unmarked = new Set()
    addEventListener("focusin", ({target}) => {
        unreached.delete(target)
        if (getComputedStyle(target).outlineStyle === "none") unmarked.add(target)
    })
    unreached.delete(document.activeElement)
    return unreached.size
}"""

FOCUS_FAULTS = """() => [
    ...[...unreached].filter(it => it.isConnected).map(it => `Tab never reaches ${it.outerHTML.slice(0, 120)}`),
    ...[...unmarked].map(it => `the focus does not show on ${it.outerHTML.slice(0, 120)}`),
]"""

# A field for a date and a time has a stop for each of its parts.
SPARE_STOPS = 30


def violations(page: Page) -> list[str]:
    if not page.evaluate("!!window.axe"):
        page.evaluate(AXE.read_text() + "; null")
    return page.evaluate(SERIOUS_VIOLATIONS)


def overflows(page: Page) -> list[str]:
    return page.evaluate(OVERFLOWS)


def keyboard_faults(page: Page) -> list[str]:
    controls = page.evaluate(WATCH_FOCUS)
    for presses in range(controls + SPARE_STOPS):
        if presses >= controls and not page.evaluate("unreached.size"):
            break
        page.keyboard.press("Tab")
    return page.evaluate(FOCUS_FAULTS)


def all_faults(page: Page) -> list[str]:
    """Looks at the view on a desk in light, and on a phone in dark."""
    faults = [*overflows(page), *violations(page), *keyboard_faults(page)]
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.locator("html[data-theme=dark]").wait_for()
    faults += [f"on a phone, in dark: {fault}" for fault in [*overflows(page), *violations(page)]]
    page.set_viewport_size(DESK)
    page.emulate_media(color_scheme="light")
    return faults

"""The web page's map of nodes."""

import json

from playwright.sync_api import expect

from harness import command_job, submit
from steps import enter, region, visit
from usability import all_faults

PLAIN = {"cpu": 8, "memory": "8Gi"}
WITH_GPUS = {**PLAIN, "nvidia.com/gpu": 4}


def offer(server, folder, nodes):
    listed = [{"name": name, "allocatable": has, "labels": {"Name": name}} for name, has in nodes.items()]
    (folder / "nodes").write_text(json.dumps({"nodes": listed}))
    server.spawn("executor", "simulated", "--nodes", folder / "nodes")


def run_on(server, node, requests):
    job = command_job("sleep", "600", nodeSelector={"Name": node})
    job["podSpec"]["containers"][0]["resources"]["requests"].update(requests)
    submit(server, job)


def squares(page):
    return page.get_by_role("listbox").get_by_role("option")


def test_each_node_is_filled_by_its_scarcest_resource(server, tmp_path, page):
    visit(page, server, "nodes")
    expect(page.get_by_text("No nodes yet")).to_be_visible()
    offer(server, tmp_path, {"a": WITH_GPUS, "b": WITH_GPUS, "c": PLAIN, "d": {**PLAIN, "amd.com/gpu": 2}})
    run_on(server, "a", {"cpu": 8, "nvidia.com/gpu": 1})
    run_on(server, "c", {"memory": "6Gi"})
    run_on(server, "d", {"amd.com/gpu": 1})
    for index, name in enumerate(
        [
            "a: 100% of CPU allocated, 3 GPU stranded",
            "b: nothing allocated",
            "c: 75% of Memory allocated",
            "d: 50% of amd.com/gpu allocated",
        ]
    ):
        expect(squares(page).nth(index)).to_have_accessible_name(name)
    expect(squares(page).nth(2)).to_have_css("--used", "0.75")
    squares(page).first.press("ArrowRight")
    expect(region(page, "b")).to_contain_text("0 of 4")
    expect(squares(page).nth(1)).to_be_focused()

    page.get_by_label("Fill by").select_option("GPU")
    expect(squares(page).nth(2)).to_have_accessible_name("c: has no GPU")
    page.get_by_label("Show").select_option("With stranded GPUs")
    expect(squares(page)).to_have_accessible_name("a: 25% of GPU allocated, 3 GPU stranded")
    page.go_back()
    page.reload()
    expect(squares(page).nth(2)).to_have_accessible_name("c: has no GPU")
    expect(region(page, "b")).to_be_visible()


def test_a_large_fleet_without_gpus(server, tmp_path, page):
    offer(server, tmp_path, {f"Node-{index:03}": PLAIN for index in range(300)})
    run_on(server, "Node-001", {"cpu": 8})
    visit(page, server)
    expect(region(page, "Pools and clusters")).to_contain_text("8 of 2,400")
    expect(page.get_by_role("main")).not_to_contain_text("GPU")
    visit(page, server, "nodes")
    canvas = page.get_by_role("listbox").locator("canvas")
    pixel = "(canvas, x) => [...canvas.getContext('2d').getImageData(x, 8, 1, 1).data]"
    free, full, also_free = (canvas.evaluate(pixel, 18 * index + 8) for index in range(3))
    assert free == also_free != full
    expect(page.get_by_role("main")).not_to_contain_text("GPU")

    canvas.click(position={"x": 18 * 2 + 8, "y": 8})
    expect(region(page, "Node-002")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(":focus")).to_have_accessible_name("Node-001: 100% of CPU allocated")
    page.keyboard.press("End")
    expect(region(page, "Node-299")).to_be_visible()
    assert not all_faults(page)
    for text, found in [("nODE-01 ", 10), (" name=node-123", 1)]:
        enter(page, "Name or label", text)
        expect(squares(page)).to_have_count(found)

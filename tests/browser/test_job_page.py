"""The web page's views of one job, of workloads and of secrets."""

import re
import sys

from playwright.sync_api import expect

from harness import ROOT, command_job, configured, muster, submit
from manifests import apply, manifest, members, training
from manifests import job as workload
from rig import eventually
from steps import button, enter, job_ids, region, states, visit


def test_the_timeline_moves_while_a_job_runs_and_its_use_is_shown_when_it_has_ended(up, page, tmp_path):
    program = f"""import os, time
ballast = b"x" * (200 << 20)
while not os.path.exists("{tmp_path}/go"): time.sleep(0.05)"""
    job = up.run(
        "run", "--detach", "--job-set", "set", "--memory", "600Mi", "--", sys.executable, "-c", program
    ).stdout.strip()
    up.wait_for(job, "running")
    visit(page, up, f"jobs/{job}")
    expect(region(page, "Timeline")).to_contain_text("Running on")
    length = region(page, "Timeline").locator(".length").last
    for _ in range(2):
        expect(length).not_to_have_text(length.text_content())
    (tmp_path / "go").touch()
    memory = region(page, "Resources").get_by_role("row", name="Memory").get_by_role("cell")
    expect(memory).to_have_text(["600 MiB", re.compile(r"^2\d\d MiB$"), re.compile(r"^[34]\d.*%$")])
    cpu = region(page, "Resources").get_by_role("row", name="CPU").get_by_role("cell")
    expect(cpu).to_have_text(["1", re.compile(r"^[01]\.\d+$"), re.compile("%$")])


def test_a_large_output_opens_at_its_end_and_a_progress_bar_is_one_line(up, page, tmp_path):
    numbers = "".join(f"{number}\n" for number in range(1, 1_000_001))
    (large,) = submit(up, command_job("seq", "1000000"), flags=["--wait"])
    pieces = []
    page.on("request", lambda request: pieces.append(request) if "/output" in request.url else None)
    visit(page, up, f"jobs/{large}")
    log = page.get_by_role("log")
    end = log.text_content()
    assert numbers.endswith(f"\n{end}") and len(end) > 50_000 and len(pieces) <= 3
    assert log.evaluate("it => it.scrollHeight - it.scrollTop - it.clientHeight") < 2
    button(page, "Show more").click()
    more = eventually(lambda: len(text := log.text_content()) > 3 * len(end) and text, "more of it")
    assert numbers.endswith(f"\n{more}")
    with page.expect_download() as download:
        button(page, "Download all").click()
    assert download.value.path().read_text() == numbers

    # The pause falls within an escape sequence.
    script = rf"""printf 'dos\r\nouter 1\n'; for n in 1 2 50; do printf '\r%s%%  done' $n; done; printf '\033['
        until [ -e {tmp_path}/go ]; do sleep 0.05; done
        printf '32m\r100%%\033[K\033[A\router 2\033[0m\n\nspin |\b/\b-\n'"""
    (bar,) = submit(up, command_job("sh", "-c", script))
    visit(page, up, f"jobs/{bar}")
    expect(log).to_have_js_property("textContent", "dos\nouter 1\n50%  done")
    (tmp_path / "go").touch()
    expect(log).to_have_js_property("textContent", "dos\nouter 2\n100%\nspin -\n")


def test_a_gang_and_a_workload_that_was_made_again_have_their_own_members(up, page):
    up.run("submit", "--wait", ROOT / "examples" / "gang.yaml")
    pair = list(states(up))
    visit(page, up, f"jobs/{pair[0]}")
    expect(job_ids(region(page, "Gang pair"), "Members")).to_have_text(pair)
    expect(page.get_by_role("table", name="Jobs by Cluster")).to_contain_text("local2")

    def make(workers):
        apply(up, training("PyTorchJob", "train", Master=(1, ["true"]), Worker=(workers, ["true"])))

    def made(count):
        found = members(up, "pytorchjobs/default/train")
        return len(found) == count and [job["jobId"] for job in found]

    up.run("queue", "cordon", "default")
    make(workers=1)
    earlier = eventually(lambda: made(2), "the first members")
    up.run("delete", "pytorchjob", "train")
    make(workers=2)
    later = eventually(lambda: made(5), "the new members")[2:]

    def has_members(ids, places):
        table = page.get_by_role("table", name="Members")
        expect(table.locator("tbody tr")).to_contain_text(places)
        assert sorted(table.locator("a.id").all_text_contents()) == ids
        expect(page.get_by_role("table", name="Jobs by Cluster").locator("td").nth(1)).to_have_text(str(len(ids)))

    visit(page, up, f"jobs/{earlier[0]}")
    expect(region(page, "Workload PyTorchJob/train")).to_contain_text("It has been deleted")
    has_members(earlier, ["master0", "worker0"])
    visit(page, up, f"jobs/{later[0]}")
    expect(region(page, "Why it waits")).to_contain_text("cordoned")
    has_members(later, ["master0", "worker0", "worker1"])
    page.get_by_role("link", name="Open the workload").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("PyTorchJob train")
    has_members(later, ["master0", "worker0", "worker1"])
    page.get_by_role("link", name="See them in the list of jobs").click()
    expect(job_ids(page)).to_have_text(later[::-1])


def test_workloads_of_each_kind_are_listed_and_secrets_by_name_only(up, page):
    up.run("queue", "cordon", "default")
    template = {"spec": workload("any", "true")["spec"]}
    parts = {"replicatedJobs": [{"name": "part", "template": template}]}
    apply(
        up,
        manifest("batch/v1", "CronJob", "nightly", {"schedule": "0 0 29 2 *", "jobTemplate": template}),
        manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "parts", parts),
        *(workload(f"plain-{number:03}", "true", suspend=True) for number in range(100)),
    )
    visit(page, up, "workloads")
    names = page.locator("td[data-column=name]")
    expect(names).to_have_text(["nightly", "parts-part-0", *(f"plain-{number:03}" for number in range(98))])
    expect(page.get_by_role("row", name="nightly")).to_contain_text("0 0 29 2 *")
    button(page, "Next").click()
    expect(names).to_have_text(["plain-098", "plain-099", "parts"])
    enter(page, "Name", "PART ")
    expect(names).to_have_text(["parts-part-0", "parts"])
    page.get_by_label("Kind").select_option("JobSet")
    expect(names).to_have_text(["parts"])
    names.get_by_role("link").click()
    region(page, "Its workloads").get_by_role("link", name="parts-part-0").click()
    expect(job_ids(page, "Members")).to_have_count(1)
    # A JobSet's Jobs have indexed completions, and a plain Job's members have no index.
    expect(page.locator("td[data-column=member]")).to_have_text(["0"])
    apply(up, workload("alike", "true"))
    assert "memberIndex" not in eventually(lambda: members(up, "jobs/default/alike"), "its member")[0]
    page.get_by_role("link", name="JobSet parts").click()
    expect(region(page, "Manifest")).to_contain_text("replicatedJobs")

    up.run("secret", "create", "db", "--from-literal", "inner-key=inner-value")
    with page.expect_response(re.compile("/v1/muster/secrets")) as answer:
        page.get_by_role("link", name="Secrets", exact=True).click()
    expect(names).to_have_text(["db"])
    assert set(answer.value.json()["objects"][0]) == {"kind", "key", "uid", "owner", "created"}


def test_a_history_has_each_decision_with_its_reason_and_evidence_also_after_pruning(tmp_path, page):
    with configured(tmp_path, {"finishedJobRetentionSeconds": 1}, "embedded") as server:
        (job,) = submit(server, command_job("sleep", "600"))
        server.wait_for(job, "running")
        visit(page, server, f"jobs/{job}")
        lines = region(page, "History").get_by_role("listitem")
        steps = ["Submitted by anonymous", re.compile("Leased +on .* by scheduleron free room"), "Running on"]
        expect(lines).to_contain_text(steps)
        server.run("cancel", job, "--reason", "wrong data")
        expect(page.get_by_role("main")).to_contain_text("has been pruned")
        expect(lines).to_contain_text([*steps, "Cancelled by anonymouswrong data"])
        with page.expect_download() as download:
            button(page, "Download evidence").click()
        assert download.value.suggested_filename == f"{job}.evidence.json"
        verdict = muster("evidence", "verify", download.value.path(), "--key", server.status()["publicKey"]).stdout
        assert job in verdict and "wrong data" in verdict

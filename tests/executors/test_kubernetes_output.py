"""A pod's output where the kubelet alone would not give all of it."""

import subprocess

from playwright.sync_api import expect

from harness import submit
from kubelet import another, exited, job, now, running
from page import chromium, tab
from rig import eventually
from steps import button, region, visit


def stamp(nanoseconds):
    return f"{SECOND}.{nanoseconds:09}Z"


SECOND = now()[:-1]


def start(server, node, sent=None, *flags):
    executor = node.start_executor(server, *flags)
    (job_id,) = submit(server, sent or job())
    node.run(job_id)
    server.wait_for(job_id, "running")
    return job_id, executor


def test_a_follower_outlasts_restarts_and_a_rotation_within_a_line_and_sees_the_grace_period(server, node):
    node.answers["main"] = f"{stamp(1)} one\n"
    job_id, executor = start(server, node, job(terminationGracePeriodSeconds=60))
    following = server.spawn("logs", "--follow", job_id, stdout=subprocess.PIPE)

    def serve(answer, new=""):
        node.answers["main"] = answer
        known = node.reads["main"]
        eventually(lambda: node.reads["main"] > known + 1, "the log to be read")
        assert following.stdout.read(len(new)) == new

    assert following.stdout.readline() == "one\n"
    executor.kill()
    executor.wait()
    node.answers["main"] = ("the kubelet is starting", 500)
    node.start_executor(server)
    serve(node.answers["main"])
    serve(f"{stamp(1)} one\n{stamp(2)} t", "t")
    serve(f"{stamp(1)} one\n{stamp(2)} tw", "w")
    serve(f"{stamp(3)} o\n", "o\n")
    server.run("cancel", job_id)
    eventually(lambda: node.pod(job_id)["metadata"].get("deletionTimestamp"), "the deletion")
    serve(f"{stamp(3)} o\n{stamp(4)} saved\n", "saved\n")
    node.terminate(job_id)
    assert (following.wait(60), following.stdout.read()) == (0, "")


def test_the_output_of_a_stopped_pod_is_kept_for_a_while(server, node):
    node.logs["main"] = [(stamp(1), "working")]
    job_id, _ = start(server, node, job(), "--max-kept-pods", 1)
    server.run("cancel", job_id)
    node.terminate(job_id)
    eventually(lambda: not node.find(job_id), "the pod to go")
    kept = server.run("logs", job_id)
    assert (kept.stdout, kept.stderr) == ("working\n", "")
    (newer,) = submit(server, job())
    node.run(newer)
    node.succeed(newer)
    eventually(lambda: "no longer in the cluster" in server.run("logs", job_id, status=(0, 1)).stderr, "its end")


def test_a_reader_gets_the_bytes_as_written_and_is_told_what_is_missing(server, node):
    long = "x" * 600_000
    node.logs["main"] = [(stamp(1), long)]
    job_id, _ = start(server, node, job(initContainers=[another("side", restartPolicy="Always")]))
    eventually(lambda: node.reads["main"], "the executor to see how the log begins")

    def read(words):
        return eventually(lambda: words in (done := server.run("logs", job_id)).stderr and done, words).stdout

    whole = server.run("logs", job_id)
    assert (whole.stdout, whole.stderr) == (f"{long}\n", "")
    node.logs["main"] = [(stamp(9), "after the rotation")]
    assert read("Earlier output of container main is no longer kept") == "after the rotation\n"
    node.status(job_id, "Running", running(), initContainerStatuses=[running("side", restartCount=2)])
    read("Container side has been restarted")
    node.status(job_id, "Failed", exited(137), reason="Evicted")
    server.wait_for(job_id, "failed")
    node.answers["main"] = "unable to retrieve container logs for containerd://1"
    assert read("The kubelet has removed the output of container main") == ""


def test_the_web_page_has_each_line_once_although_offsets_are_nanoseconds(server, node):
    # These times are closer than a JavaScript number can tell apart, and the lines fill more than one piece.
    early = [f"early {number} {'x' * 1000}" for number in range(1200)]
    node.logs["main"] = [(stamp(time), line) for time, line in enumerate([*early, "10%\r100%"], 1)]
    job_id, _ = start(server, node)
    with chromium() as browser, tab(browser) as page:
        visit(page, server, f"jobs/{job_id}")
        log = page.get_by_role("log")
        expect(log).to_contain_text("100%")
        node.logs["main"].append((stamp(1202), "the end"))
        expect(log).to_contain_text("the end")
        node.succeed(job_id)
        expect(page.get_by_role("main")).to_contain_text("Succeeded")
        assert log.text_content().splitlines()[-4:] == [*early[-2:], "100%", "the end"]
        expect(region(page, "Output").locator("p")).to_have_count(0)
        with page.expect_download() as download:
            button(page, "Download all").click()
        assert download.value.path().read_bytes().decode() == "".join(f"{line}\n" for _, line in node.logs["main"])

"""A job's output from a real kubelet, which rotates logs, removes them, and is restarted."""

import pytest

from harness import submit
from real_node import IDLE, IMAGE, PATIENCE, event, guest, job_of, kubectl, printed, shell, soon

pytestmark = pytest.mark.usefixtures("executor")

# The kubelet rotates a log that has more than 10 MiB.
FLOOD = "yes $(head -c 4000 /dev/zero | tr '\\0' x) | head -n 2800"


def until_told(step):
    return f"until [ -e /tmp/{step} ]; do sleep 0.5; done"


def tell(job, step):
    kubectl("exec", f"armada-{job}-0", "--", "touch", f"/tmp/{step}")


def await_rotation(job):
    soon(lambda: "0.log.2" in guest(f"ls /var/log/pods/*{job}*/main"), "the log to be rotated")


def spawn_into(file, server, *words):
    with file.open("w") as output:
        return server.spawn(*words, stdout=output)


def restart_kubelet():
    """The guest's first process does not start it again, so this repeats its command line."""
    words = "words=$(tr '\\0' ' ' </proc/$(cat /run/kubelet.pid)/cmdline); kill -9 $(cat /run/kubelet.pid); sleep 3"
    guest(f"{words}; cd /etc/node; $words </dev/null >>/var/log/kubelet.log 2>&1 & echo $! >/run/kubelet.pid")


def test_a_follower_sees_the_grace_period_and_the_output_outlasts_the_pod(server, tmp_path):
    script = "trap 'echo saving; sleep 3; echo saved; exit' TERM; echo ready; sleep 3000 & wait"
    (job,) = submit(server, job_of(shell(script), terminationGracePeriodSeconds=30))
    following = spawn_into(file := tmp_path / "output", server, "logs", "--follow", job)
    soon(file.read_text, "the first line")
    server.run("cancel", job)
    assert following.wait(PATIENCE) == 0 and file.read_text() == "ready\nsaving\nsaved\n"
    soon(lambda: job not in kubectl("get", "pods"), "the pod to go")
    kept = server.run("logs", job)
    assert (kept.stdout, kept.stderr) == (file.read_text(), "")


def test_output_goes_on_when_the_kubelet_or_the_executor_is_restarted(server, executor, tmp_path):
    script = f"(n=0; while :; do echo $((n += 1)); sleep 0.5; done) & {until_told('end')}; kill $!; wait; echo end"
    flags = "--image", IMAGE, "--cpu", "10m", "--memory", "24Mi", "--job-set", "set"
    running = spawn_into(file := tmp_path / "output", server, "run", *flags, "--", "sh", "-c", script)
    soon(file.read_text, "the first line")
    for restart in restart_kubelet, executor.restart:
        restart()
        known = len(file.read_text())
        soon(lambda enough=known + 10: len(file.read_text()) > enough, "more lines")
    tell(server.json("jobs")[0]["jobId"], "end")
    assert running.wait(PATIENCE) == 0
    *numbers, last = file.read_text().split()
    assert (numbers, last) == ([str(number + 1) for number in range(len(numbers))], "end")


def test_a_rotation_costs_a_follower_no_byte_and_a_later_reader_is_told(server, tmp_path):
    # The runtime writes a line in pieces of 16 KiB, so the log is rotated after the first piece of this one.
    half = "head -c 20000 /dev/zero | tr '\\0' y"
    script = f"echo first; {until_told('flood')}; {half}; echo; {FLOOD}; {half}; {until_told('end')}; echo last"
    (job,) = submit(server, job_of(shell(script)))
    following = spawn_into(file := tmp_path / "output", server, "logs", "--follow", job)
    soon(file.read_text, "the first line")
    tell(job, "flood")
    await_rotation(job)
    tell(job, "end")
    assert following.wait(PATIENCE) == 0
    lengths = [len(line) for line in file.read_text().splitlines()]
    assert lengths == [len("first"), 20000, *[4000] * 2800, 20000 + len("last")]
    later = server.run("logs", job)
    assert later.stdout.endswith("last\n") and "Earlier output of container main is no longer kept" in later.stderr


def test_a_long_line_comes_whole(server):
    (job,) = submit(server, job_of(shell("head -c 600000 /dev/zero | tr '\\0' x; echo")))
    event(server, job, "succeeded")
    assert [len(line) for line in server.run("logs", job).stdout.split("\n")] == [600_000, 0]


def test_a_reader_is_told_that_an_eviction_has_removed_the_output(server):
    (job,) = submit(server, job_of(shell(f"echo hello; head -c 3000000 /dev/zero >/tmp/big; {IDLE}", storage="1Mi")))
    assert event(server, job, "failed")["cause"] == "Evicted"
    read = soon(lambda: (done := server.run("logs", job)).stdout != "hello\n" and done, "the output to be removed")
    assert read.stdout == "" and "The kubelet has removed the output of container main" in read.stderr


def test_a_reader_is_told_that_a_sidecar_was_restarted(server):
    side = shell("echo alive; sleep 5; exit 1", "side", restartPolicy="Always")
    (job,) = submit(server, job_of(shell(IDLE), initContainers=[side]))
    printed(server, job, "alive")
    soon(lambda: "Container side has been restarted" in server.run("logs", job, status=(0, 1)).stderr, "the note")

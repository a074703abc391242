"""The local executor in the guest, whose cgroups are of version 2."""

import os

import pytest

from harness import submit
from real_node import event, guest, job_of, shell, soon
from rig import unique


class GuestExecutor:
    """An executor in the cgroup `own`, whose parent hands it `controllers`."""

    def __init__(self, server, controllers):
        self.server = server
        self.name = unique("machine")
        self.parent = f"/sys/fs/cgroup/{self.name}"
        self.own = f"{self.parent}/own"
        assert not guest(f"mkdir -p {self.own}; echo {controllers} >{self.parent}/cgroup.subtree_control")

    def start(self):
        address = self.server.address.replace("127.0.0.1", "10.0.2.100")
        words = f"/opt/muster/muster --server {address} executor local --name {self.name} --data /tmp/{self.name}"
        script = f"echo 0 >{self.own}/cgroup.procs && LD_LIBRARY_PATH=/opt/muster exec {words}"
        self.pid = guest(f"sh -c '{script}' </dev/null >/tmp/{self.name}.log 2>&1 & echo $!")
        soon(lambda: self.server.json("nodes"), "the node")

    def stop(self, signal):
        guest(f"kill -{signal} {self.pid}")
        soon(lambda: "populated 0" in guest(f"cat {self.own}/cgroup.events"), "its processes to end")

    def log(self):
        return guest(f"cat /tmp/{self.name}.log")


@pytest.fixture
def machine(server):
    server.stop()
    server.address = os.environ["MUSTER_NODE_FORWARDED"]
    server.flags = (*server.flags, "--allow-unauthenticated")
    server.start()
    made = []

    def make(controllers="+memory +cpu"):
        made.append(GuestExecutor(server, controllers))
        return made[-1]

    yield make
    for executor in made:
        print(executor.log())
        guest(f"echo 1 >{executor.parent}/cgroup.kill")


def limits_of_a_job(server, *files):
    script = f"cd /sys/fs/cgroup/$(cut -d : -f 3 /proc/self/cgroup); cat {' '.join(files)}"
    container = shell(script, memory="30Mi")
    container["resources"]["limits"]["cpu"] = "900m"
    (job,) = submit(server, job_of(container))
    event(server, job, "succeeded")
    return server.run("logs", job).stdout.splitlines()


def test_limits_are_set_and_it_starts_again_in_the_same_cgroup_however_it_ended(server, machine):
    executor = machine()
    for signal in "KILL", "TERM", "TERM":
        executor.start()
        assert limits_of_a_job(server, "memory.max", "cpu.max") == [str(32 << 20), "90000 100000"]
        executor.stop(signal)
        assert not guest(f"cat {executor.own}/cgroup.subtree_control")
    assert not guest(f"find {executor.own} -mindepth 1 -type d")


def test_it_offers_no_more_memory_than_its_cgroup_allows(server, machine):
    executor = machine()
    guest(f"echo 300M >{executor.own}/memory.max")
    executor.start()
    assert server.json("nodes")[0]["node"]["capacity"]["memory"] == (300 << 20) * 1000


def test_without_the_cpu_controller_a_job_still_fails_when_its_child_runs_out_of_memory(server, machine):
    executor = machine("+memory")
    executor.start()
    hungry = [shell(f"tail /dev/zero; {after}") for after in ("echo survived", "sleep 3000")]
    for job in submit(server, *map(job_of, hungry)):
        assert event(server, job, "failed")["cause"] == "OOM"
    assert "CPU limits are not enforced" in executor.log() and "memory and CPU" not in executor.log()


def test_a_job_outlives_its_executor_and_has_its_limits_again_once_it_is_adopted(server, machine):
    executor = machine()
    executor.start()
    gate = f"/tmp/{executor.name}.gate"
    script = f"until [ -e {gate} ]; do sleep 1; done; echo woken; tail /dev/zero"
    (job,) = submit(server, job_of(shell(script, memory="30Mi")))
    event(server, job, "running")
    for signal in "KILL", "TERM":
        guest(f"kill -{signal} {executor.pid}")
        soon(lambda: not guest(f"cat {executor.own}/cgroup.subtree_control"), "the cgroup to be open again")
        executor.start()
        soon(lambda: str(32 << 20) in guest(f"cat {executor.own}/*/0/memory.max"), "the limit")
    guest(f"touch {gate}")
    assert event(server, job, "failed")["cause"] == "OOM"
    assert server.run("logs", job).stdout.startswith("woken\n")
    assert [kind for kind, _ in server.events(job)].count("leased") == 1

"""Jobs as real processes on the local executor."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness import BINARY, command_job, submit
from manifests import apply, deployment, ending, members, outputs, pod_spec
from manifests import job as batch_job
from rig import eventually, is_alive

# It prints its own id, a child's, and that of a daemon with a session and an environment of its own.
ESCAPING = "echo $$$$; sleep 600 & echo $!; (env -i setsid sleep 600 & echo $!); sleep 0.2"
HUNGRY = "a=x; while :; do a=$a$a; done"
needs_root = pytest.mark.usefixtures("root")


@pytest.fixture
def root():
    assert os.geteuid() == 0, "cgroups, other users and podman are tested as root"


def start_executor(server, *flags, **options):
    executor = server.spawn("executor", "local", "--data", server.data.parent / "machine", *flags, **options)
    eventually(lambda: server.json("nodes"), "the executor")
    return executor


def output_of(server, job, status=0):
    return server.run("logs", *submit(server, job, flags=["--wait"], status=status)).stdout


def last_event(server):
    return server.json("watch", "default", "set", "--exit-if-inactive")[-1]["message"]


def test_a_job_gets_its_environment_and_not_the_executors(up):
    assert "PYTEST_CURRENT_TEST" in os.environ
    env = [
        {"name": "A", "value": "é $HOME"},
        {"name": "B", "value": "$(A)!"},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    script = 'echo "$B|$POD|$ARMADA_JOB_ID|$ARMADA_QUEUE|$PYTEST_CURRENT_TEST|$0"; echo trouble >&2'
    job = command_job("sh", "-c", container={"args": [script, "$(A)"], "env": env})
    (job_id,) = submit(up, job, flags=["--wait"])
    assert up.run("logs", job_id).stdout == f"é $HOME!|armada-{job_id}-0|{job_id}|default||é $HOME\ntrouble\n"


@pytest.mark.parametrize(
    ("job", "code", "reason"),
    [
        (command_job("sh", "-c", "exit 7"), 7, "exited with code 7"),
        (command_job("sh", "-c", "kill -9 $$$$"), 137, "exited with code 137"),
        (command_job("no-such-program"), 128, 'cannot run "no-such-program"'),
        (command_job(), 128, "no command"),
        (command_job(container={"args": ["true"]}), 128, "needs its image"),
        (command_job("true", container={"volumeMounts": [{"name": "data"}]}), 128, 'cannot mount volume "data"'),
        (command_job("true", container={"livenessProbe": {}}), 128, "probe needs Kubernetes"),
        (
            command_job("true", container={"env": [{"name": "A", "valueFrom": {"secretKeyRef": {}}}]}),
            128,
            "Muster has no secret",
        ),
        (command_job("true", container={"workingDir": "/no/such"}), 128, "working directory"),
        (command_job("sleep", "600", activeDeadlineSeconds=1), 143, "deadline"),
    ],
)
def test_a_failure_says_why(up, job, code, reason):
    submit(up, job, flags=["--wait"], status=1)
    failure = last_event(up)["failed"]
    assert reason in failure["reason"]
    assert [each["exitCode"] for each in failure["containerStatuses"]] == [code]


def test_cancelling_stops_the_whole_process_group(up):
    script = "trap '' TERM; sleep 600 & echo $!; (sleep 600 & echo $!; wait) & wait"
    (job_id,) = submit(up, command_job("sh", "-c", script))
    pids = eventually(lambda: len(found := up.run("logs", job_id).stdout.split()) == 2 and found, "the children")
    assert all(map(is_alive, pids))
    assert up.run("cancel", job_id).stdout == f"{job_id} cancelled\n"
    eventually(lambda: not any(map(is_alive, pids)), "the children to die")


def test_what_a_job_leaves_running_is_killed(up):
    pids = up.run("run", "--", "sh", "-c", ESCAPING).stdout.split()
    assert len(pids) == 3 and not any(map(is_alive, pids))
    assert not list((up.data / "executor" / "work").iterdir())


def test_init_containers_come_first_and_sidecars_end_with_the_job(up):
    def init(name, script, **fields):
        return command_job("sh", "-c", script, container={"name": name, **fields})["podSpec"]["containers"][0]

    first = [init("sidecar", "sleep 600", restartPolicy="Always"), init("prepare", "sleep 0.2; echo ready > file")]
    (job_id,) = submit(up, command_job("cat", "file", initContainers=first), flags=["--wait"])
    assert up.run("logs", job_id).stdout == "ready\n"

    (job_id,) = submit(
        up, command_job("echo", "ran", initContainers=[init("bad", "exit 3")]), flags=["--wait"], status=1
    )
    assert up.run("logs", job_id).stdout == ""


def test_the_downward_api_and_what_is_passed_on(server):
    start_executor(
        server, "--address", "10.1.2.3", "--pass-env", "SHARED", env={**os.environ, "SHARED": "s", "SECRET": "x"}
    )
    fields = ["metadata.labels['armada_queue_id']", "metadata.annotations['armada_owner']", "status.podIP"]
    sources = [{"fieldRef": {"fieldPath": path}} for path in fields]
    sources += [
        {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}},
        {"resourceFieldRef": {"resource": "requests.cpu"}},
    ]
    env = [{"name": f"V{index}", "valueFrom": source} for index, source in enumerate(sources)]
    variables = dict(
        line.split("=", 1) for line in output_of(server, command_job("env", container={"env": env})).splitlines()
    )
    assert [variables[f"V{index}"] for index in range(5)] == ["default", "anonymous", "10.1.2.3", "16", "1"]
    assert variables["SHARED"] == "s" and "SECRET" not in variables and "/work/" in variables["HOME"]


def test_a_job_has_its_grace_period_after_sigterm(up):
    script = "trap 'sleep 1; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"
    (job_id,) = submit(up, command_job("sh", "-c", script, terminationGracePeriodSeconds=30))
    eventually(lambda: up.run("logs", job_id).stdout, "the trap")
    up.run("cancel", job_id)
    assert up.run("logs", "--follow", job_id).stdout.endswith("saved\n")


def test_a_container_that_fails_ends_the_others(up):
    job = command_job("sleep", "600")
    job["podSpec"]["containers"] += command_job("false", container={"name": "bad"})["podSpec"]["containers"]
    failure = up.wait_for(*submit(up, job), "failed")
    assert failure["reason"] == "Container bad exited with code 1" and len(failure["containerStatuses"]) == 1


def test_any_exit_restarts_a_deployments_member(up):
    sent = deployment("web", "sleep", "600")
    sent["spec"]["template"]["spec"]["containers"] += pod_spec("true", name="brief")["containers"]
    apply(up, sent)
    eventually(lambda: len(members(up, "deployments/default/web")) > 1, "another member")


@needs_root
def test_a_pod_has_a_limit_only_if_it_or_each_of_its_containers_states_one(up):
    limit = {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}
    script = "echo $LIMIT; dd if=/dev/zero of=/dev/null bs=80M count=1 2>/dev/null"
    machine = eventually(lambda: up.json("nodes"), "the node")[0]["node"]["capacity"]["memory"] // 1000
    for name, whole, end, shown in [
        ("free", {}, "Complete", machine),
        ("held", {"memory": "70Mi"}, "Failed", 70 << 20),
    ]:
        sent = batch_job(name, "true", backoffLimit=0)
        pod = sent["spec"]["template"]["spec"]
        unlimited = {"env": [limit], "resources": {"requests": {"memory": "1Mi"}}}
        pod["containers"].append({**pod_spec("sh", "-c", script, name="hungry")["containers"][0], **unlimited})
        pod["resources"] = {"limits": whole}
        apply(up, sent)
        assert (ending(up, f"job/{name}"), outputs(up, f"jobs/default/{name}")) == (end, f"{shown}\n")


@pytest.mark.parametrize("flags", [[], ["--no-limits"]])
def test_with_stop_jobs_no_process_outlives_an_executor_that_is_killed(server, flags):
    executor = start_executor(server, *flags)
    (job_id,) = submit(server, command_job("sh", "-c", f"trap '' TERM; {ESCAPING}; touch file; sleep 600"))
    pids = eventually(lambda: len(found := server.run("logs", job_id).stdout.split()) == 3 and found, "the children")
    supervisor = Path(f"/proc/{pids[0]}/stat").read_text().split()[3]
    assert all(map(is_alive, pids))
    executor.kill()
    eventually(lambda: not any(map(is_alive, [*pids, supervisor])), "every process to die")
    start_executor(server, *flags)
    server.wait_for(job_id, "lease-returned")
    assert len(list((server.data.parent / "machine" / "executor" / "work").iterdir())) <= 1


@needs_root
def test_a_job_that_kills_its_supervisor_leaves_nothing_either(up, tmp_path):
    script = f"[ -e {tmp_path}/pids ] && exit; ({ESCAPING}) > {tmp_path}/pids; kill -9 $PPID; sleep 600"
    (job_id,) = submit(up, command_job("sh", "-c", script))
    assert "the process that kept it" in up.wait_for(job_id, "lease-returned")["reason"]
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 3 and not any(map(is_alive, pids))
    up.wait_for(job_id, "succeeded")


@needs_root
def test_limits_are_enforced(up):
    for script in [HUNGRY, *(f"({HUNGRY}); {after}" for after in ["exit 1", "echo survived", "sleep 600"])]:
        failure = up.wait_for(*submit(up, command_job("sh", "-c", script)), "failed")
        assert failure["cause"] == "OOM" and "limit is 16Mi" in failure["reason"]
        assert [(each["name"], each["reason"]) for each in failure["containerStatuses"]] == [("main", "OOMKilled")]
    assert up.wait_for(*submit(up, command_job("sh", "-c", "kill -9 $$$$")), "failed")["cause"] == "Error"
    spinning = "timeout 2 sh -c 'while :; do :; done'; cut -d ' ' -f 16,17 /proc/$$$$/stat"
    ticks = sum(map(int, output_of(up, command_job("sh", "-c", spinning, cpu="50m")).split()))
    assert ticks / os.sysconf("SC_CLK_TCK") < 0.5


@needs_root
def test_an_executor_that_cannot_enforce_limits_says_so_once(server):
    # Otherwise the server would take no call from another user.
    server.stop()
    server.flags = ("--allow-unauthenticated",)
    server.start()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as errors:
        shutil.chown(directory, "nobody")
        # It may read as root does, since the binary's libraries are in root's home.
        unprivileged = ["setpriv", "--reuid=nobody", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        words = [*unprivileged, BINARY, "--server", server.address, "executor", "local", "--data", directory]
        assert "only root" in subprocess.run([*words, "--user", "root"], capture_output=True, text=True).stderr
        server.children.append(subprocess.Popen(words, stderr=errors, text=True))
        assert [output_of(server, command_job("id", "-un")) for _ in range(2)] == ["nobody\n"] * 2
        errors.seek(0)
        assert errors.read().count("limits are not enforced") == 1


@needs_root
def test_jobs_can_run_as_another_user(server):
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)
        executor = server.spawn("executor", "local", "--data", directory, "--user", "nobody")
        secrets = f"/proc/{executor.pid}/environ ../../output/*"
        script = f"id -un; id -G; touch file; echo on >/dev/stderr; cat {secrets} 2>&-; stat -c %a ."
        assert output_of(server, command_job("sh", "-c", script)).split() == ["nobody", "65534", "on", "700"]
        as_root = command_job("true", securityContext={"runAsUser": 0})
        assert "jobs here run as 65534" in server.wait_for(*submit(server, as_root), "failed")["reason"]


def test_gpus_are_found_and_each_run_sees_its_own(tmp_path, server):
    lines = "".join(f"{index}, GPU-{index}abc, NVIDIA A100\n" for index in range(4))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncat <<END\n{lines}END\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    variables = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0,2,GPU-3"}
    start_executor(server, "--taint", "armadaproject.io/armada=true", "--pool", "gpu", env=variables)
    node = server.json("nodes")[0]["node"]
    assert (node["capacity"]["nvidia.com/gpu"], node["labels"]["nvidia.com/gpu.product"]) == (3000, "NVIDIA-A100")
    assert (node["pool"], node["taints"][0]["effect"]) == ("gpu", "NoSchedule")

    def start(gpus):
        script = "trap '' TERM; echo \"<$CUDA_VISIBLE_DEVICES>\"; sleep 600"
        own = {"env": [{"name": "CUDA_VISIBLE_DEVICES", "value": "1"}]}
        job = command_job("sh", "-c", script, container=own, terminationGracePeriodSeconds=2)
        job["podSpec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = gpus
        (job_id,) = submit(server, job)
        return job_id, eventually(lambda: server.run("logs", job_id).stdout.strip(), "the job")

    whole, *others = map(start, ["2", "500m", "500m", "0"])
    assert [devices for _, devices in [whole, *others]] == ["<GPU-0abc,GPU-2abc>", "<GPU-3abc>", "<GPU-3abc>", "<>"]
    cancelled = time.monotonic()
    server.run("cancel", whole[0])
    assert start("1")[1] == "<GPU-0abc>" and time.monotonic() - cancelled > 2, "it waits for the grace period"


def test_a_gpu_that_is_split_is_offered_as_its_slices(tmp_path, server):
    table = "0, GPU-a, NVIDIA A100\n1, GPU-b, NVIDIA A100"
    slices = [f"  MIG {size}  Device  {index}: (UUID: MIG-{index})" for index, size in enumerate(["3g.20gb", "1g.5gb"])]
    tree = "\n".join(["GPU 0: NVIDIA A100 (UUID: GPU-a)", *slices, "GPU 1: NVIDIA A100 (UUID: GPU-b)"])
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nif [ $1 = -L ]; then echo '{tree}'; else echo '{table}'; fi\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    start_executor(server, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    devices = {"nvidia.com/gpu": "GPU-b", "nvidia.com/mig-3g.20gb": "MIG-0", "nvidia.com/mig-1g.5gb": "MIG-1"}
    for resource, device in devices.items():
        assert server.json("nodes")[0]["node"]["capacity"][resource] == 1000
        done = server.run("run", "--resource", f"{resource}=1", "--", "printenv", "CUDA_VISIBLE_DEVICES")
        assert done.stdout == f"{device}\n"


def test_output_is_bounded_on_disk(server):
    start_executor(server, "--max-output", "64Ki", "--max-kept-output", "64Ki")
    first, second = (submit(server, command_job("seq", "200000", cpu="1"), flags=["--wait"])[0] for _ in range(2))
    whole = "".join(f"{number}\n" for number in range(1, 200_001))
    kept = server.run("logs", second)
    assert 32 << 10 <= len(kept.stdout) <= 64 << 10 and whole.endswith(kept.stdout)
    assert f"[{len(whole) - len(kept.stdout)} bytes of output are no longer kept]" in kept.stderr
    assert len(server.run("logs", first).stdout) < len(kept.stdout)
    assert (
        sum(file.stat().st_size for file in (server.data.parent / "machine" / "executor" / "output").iterdir())
        <= 64 << 10
    )


def test_draining_a_node(up):
    node = eventually(lambda: up.json("nodes"), "the node")[0]["node"]["name"]
    short, _, _ = submit(
        up,
        command_job("sleep", "2"),
        command_job("sleep", "600"),
        command_job("sleep", "600", priorityClassName="armada-preemptible"),
    )
    up.wait_for(short, "running")
    assert "2 of its jobs have not ended" in up.run("nodes", "drain", node, "--timeout", "6s", status=1).stderr
    submit(up, command_job("true"))
    assert "1 of its jobs" in up.run("nodes", "drain", node, "--then", "preempt", status=1).stderr
    assert "drained node" in up.run("nodes", "drain", node, "--then", "cancel").stdout
    assert [job["state"] for job in up.json("jobs")] == ["SUCCEEDED", "CANCELLED", "PREEMPTED", "QUEUED"]
    up.run("nodes", "uncordon", node)
    up.run("nodes", "drain", node)


@pytest.mark.parametrize("flags", [[], ["--no-limits"]])
def test_each_runs_peak_memory_and_cpu_time_are_recorded(server, flags):
    start_executor(server, *flags)
    hold = f"{sys.executable} -c 'import time; held = b\"x\" * 100_000_000; time.sleep(4)'"
    spin = "import time\nwhile time.process_time() < 1: pass\nexit(3)"
    server.run("run", "--", sys.executable, "-c", "held = b'x' * 200_000_000")
    server.run("run", "--", "sh", "-c", f"{hold} & {hold} & {hold}; wait")
    server.run("run", "--", sys.executable, "-c", spin, status=3)
    server.run("run", "--", "sleep", "2")
    brief, three, spinning, idle = (
        (int(job["peakMemoryBytes"]) / 1e6, job["cpuSeconds"]) for job in server.json("jobs")
    )
    assert 200 < brief[0] < 260 and 300 < three[0] < 400 and idle[0] < 10
    assert 1 <= spinning[1] < 2 and idle[1] < 0.1

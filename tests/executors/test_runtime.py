"""`muster executor local --runtime`, on a real podman with an image made of busybox."""

import os
import shutil
import subprocess
import tempfile

import pytest

from harness import Server, command_job, submit
from rig import eventually

IMAGE = "localhost/box"


def in_image(*command, container=None, **pod):
    return command_job(*command, cpu="500m", container={"image": IMAGE, **(container or {})}, **pod)


@pytest.fixture
def short_path():
    """Podman takes no long path for its sockets."""
    with tempfile.TemporaryDirectory() as directory:
        yield directory


@pytest.fixture
def podman(tmp_path, short_path):
    """Its environment, with a store of its own."""
    assert os.geteuid() == 0, "podman is tested as root"
    (tmp_path / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/store"\nrunroot = "{short_path}/run"\n'
    )
    # Podman's default limits are above what a sandbox may have, and crun does not take cgroups of both versions.
    settings = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n[engine]\nruntime = "runc"\n'
    (tmp_path / "containers.conf").write_text(settings + f'cgroup_manager = "cgroupfs"\ntmp_dir = "{short_path}/tmp"\n')
    variables = {
        **os.environ,
        "CONTAINERS_CONF": f"{tmp_path}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{tmp_path}/storage.conf",
    }
    (programs := tmp_path / "image" / "bin").mkdir(parents=True)
    for name in ["sh", "echo", "cat", "sleep", "id"]:
        shutil.copy("/bin/busybox", programs / name)
    archive = shutil.make_archive(str(tmp_path / "image"), "tar", tmp_path / "image")
    changes = "--change", 'ENTRYPOINT=["echo"]', "--change", 'CMD=["unchanged"]', "--change", "ENV=PATH=/bin"
    subprocess.run(["podman", "import", "--quiet", *changes, archive, IMAGE], env=variables, check=True)
    return variables


def containers(podman):
    return subprocess.run(
        ["podman", "ps", "--all", "--quiet"], env=podman, capture_output=True, check=True
    ).stdout.split()


@pytest.fixture
def server(tmp_path, podman):
    with Server(tmp_path / "data") as running:
        words = "executor", "local", "--data", tmp_path / "machine", "--runtime", "podman"
        running.executor = running.spawn(*words, env={**podman, "SECRET": "x", "http_proxy": "x"})
        yield running


def test_images_run_as_in_kubernetes(server, podman):
    def output(job):
        return server.run("logs", *submit(server, job, flags=["--wait"])).stdout

    assert output(in_image()) == "unchanged\n"
    assert output(in_image(container={"args": ["--rm", "$(ARMADA_QUEUE)"]})) == "--rm default\n"
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    env = [
        {"name": "A", "value": 'a "b" #c '},
        {"name": "B", "value": "two\nlines"},
        {"name": "CONTAINERS_CONF", "value": "/absent"},
    ]
    first = in_image("sh", "-c", "echo passed > /shared/file", container={"name": "first", **shared})["podSpec"][
        "containers"
    ]
    own = {**shared, "env": env, "workingDir": "/shared", "securityContext": {"runAsUser": 1000}}
    script = 'cat file; id -u; echo "$A|$B|$SECRET$http_proxy"'
    job = in_image(
        "sh", "-c", script, container=own, initContainers=first, volumes=[{"name": "shared", "emptyDir": {}}]
    )
    assert output(job) == 'passed\n1000\na "b" #c |two\nlines|\n'

    on_host = [{"name": "shared", "hostPath": {"path": "/"}}]
    for job, cause, words in [
        (in_image("sh", "-c", "exit 125"), "Error", "exited with code 125"),
        (in_image("sh", "-c", "a=x; while :; do a=$a$a; done"), "OOM", "OOMKilled"),
        (in_image(container={"image": "localhost/absent", "imagePullPolicy": "Never"}), "Error", "podman failed"),
        (in_image(container={"image": "--privileged"}), "Error", "not the name of an image"),
        (in_image(container=shared, volumes=on_host), "Error", "only a whole emptyDir"),
        (in_image("sleep", "600", activeDeadlineSeconds=3), "DeadlineExceeded", "deadline"),
    ]:
        failure = server.wait_for(*submit(server, job), "failed")
        assert failure["cause"] == cause and words in failure["reason"], failure
    assert not containers(podman)


def test_a_container_gets_sigterm_and_does_not_outlive_the_executor(server, podman):
    script = "trap 'echo saved; exit' TERM; echo ready; while :; do sleep 1; done"
    ids = submit(server, *[in_image("sh", "-c", script, terminationGracePeriodSeconds=30)] * 2)
    eventually(lambda: all(server.run("logs", each).stdout for each in ids), "the traps")
    server.run("cancel", ids[0])
    eventually(lambda: "saved" in server.run("logs", ids[0]).stdout and len(containers(podman)) == 1, "the stop")
    server.executor.kill()
    eventually(lambda: not containers(podman), "the other container to go")


def test_docker_gets_the_same_command_line(tmp_path, podman):
    """Podman stands in for it, since there is no Docker engine."""
    (tmp_path / "docker").symlink_to(shutil.which("podman"))
    with Server(tmp_path / "data") as server:
        words = "executor", "local", "--data", tmp_path / "machine", "--runtime", "docker"
        assert "`docker info` fails" in server.run(*words, env={"PATH": str(tmp_path / "absent")}, status=1).stderr
        server.spawn(*words, env={**podman, "PATH": f"{tmp_path}:{podman['PATH']}"})
        assert server.run("logs", *submit(server, in_image(), flags=["--wait"])).stdout == "unchanged\n"


def test_a_container_gets_secrets_as_variables_and_as_files_that_it_cannot_change(server):
    server.run("secret", "create", "db", "--from-literal", "token=private")
    container = {"envFrom": [{"secretRef": {"name": "db"}}], "volumeMounts": [{"name": "db", "mountPath": "/etc/db"}]}
    container["securityContext"] = {"runAsUser": 1000}
    script = "echo $token; cat /etc/db/token; (echo x > /etc/db/token) 2>&- || echo"
    job = in_image("sh", "-c", script, container=container, volumes=[{"name": "db", "secret": {"secretName": "db"}}])
    assert server.run("logs", *submit(server, job, flags=["--wait"])).stdout == "private\nprivate\n"


def test_a_command_goes_to_the_kind_of_node_that_it_needs_and_a_container_gets_only_its_script(server, tmp_path):
    server.spawn("executor", "local", "--name", "plain", "--data", tmp_path / "plain")
    eventually(lambda: len(server.json("nodes")) == 2, "both nodes")
    script = "pwd; echo ${MARKED-unset} $1"
    options = {"input": script, "cwd": tmp_path, "env": {"MARKED": "mine"}}
    assert server.run("run", "--image", IMAGE, "--script", "-", "word", **options).stdout == "/\nunset word\n"
    assert server.run("run", "--script", "-", **options).stdout == f"{tmp_path}\nmine\n"

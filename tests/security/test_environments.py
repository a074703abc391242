"""Whose a command is: who gets its environment and script, where those are kept, its account and its turn."""

import grp
import os
import pwd
import tempfile
from pathlib import Path

import pytest

from harness import Server, command_job, configured, muster
from rig import eventually
from team import GROUPS, Team, as_user, files_with

VALUE = "marked-variable-7c41d9"
MARKED = {"env": {"MARKED": VALUE}}
SHOW = "--", "sh", "-c", "echo ${MARKED-unset}"


def kept(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def marked(user):
    return {"env": MARKED["env"] | as_user(user)["env"]}


@pytest.fixture
def shared_folder():
    assert os.geteuid() == 0, "other users are tested as root"
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
def team(tmp_path):
    """Its users `nobody`, `daemon` and `root` also have accounts on every machine."""
    with Team(tmp_path) as running:
        users = ["nobody", "daemon", "root", "0"]
        running.write_users(GROUPS | {user: [] for user in users})
        running.grant(**{user: ["submit", "watch"] for user in users})
        eventually(lambda: running.call("nobody", "GET", "/v1/muster/whoami").ok, "the new users")
        yield running


def test_an_environment_is_kept_once_outside_the_journal_and_outlives_the_server(tmp_path, log):
    with Server(tmp_path / "data", log, command="up") as up:
        up.run("queue", "cordon", "default")
        jobs = [up.run("run", "--detach", "--job-set", "set", *SHOW, **MARKED).stdout.strip() for _ in range(3)]
        assert len(kept(up.data / "secrets")) == 1 and not up.json("get", "secrets")
        up.run("run", "--detach", "--job-set", "set", "--script", "-", input=f": {VALUE}")
        shown = up.rest("GET", f"/v1/muster/jobs/{jobs[0]}/description").text + str(up.history())
        up.kill()
        shown += muster("log", "dump", *up.storage).stdout + up.errors()
        assert VALUE not in shown and not files_with(up.data, VALUE)
        up.start()
        up.run("queue", "uncordon", "default")
        up.run("wait", "default", "set")
        assert [up.run("logs", job).stdout for job in jobs] == [f"{VALUE}\n"] * 3


def test_an_environment_is_erased_with_the_last_of_its_jobs(tmp_path):
    def age_and_restart():
        for path in kept(up.data / "secrets"):
            os.utime(path, (0, 0))
        up.stop()
        up.start()

    checkpoints = tmp_path / "checkpoints"
    with configured(tmp_path, {"finishedJobRetentionSeconds": 1}, "embedded") as up:
        up.flags += ("--checkpoints", checkpoints, "--checkpoint-interval", "100ms")
        waiting = up.run("run", "--detach", "--begin", "+1h", "true", **MARKED).stdout.strip()
        (needed,) = kept(up.data / "secrets")
        up.run("run", "true", **MARKED)
        up.run("run", "true")
        eventually(lambda: len(up.json("jobs")) == 1, "the pruning")
        age_and_restart()
        eventually(lambda: kept(up.data / "secrets") == [needed], "the sweep")

        # A state that comes from a checkpoint knows as well which files are in use.
        up.run("run", "true")
        eventually(lambda: len(up.json("jobs")) == 1 and kept(checkpoints), "the pruning and a checkpoint")
        up.stop()
        (up.data / "state").rename(tmp_path / "state")
        age_and_restart()
        eventually(lambda: kept(up.data / "secrets") == [needed], "the sweep")

        up.run("cancel", waiting)
        eventually(lambda: not up.json("jobs"), "the pruning")
        age_and_restart()
        eventually(lambda: not kept(up.data / "secrets"), "the sweep")


def test_an_environment_survives_a_rotation_of_the_key(tmp_path):
    old, new = (muster("secret", "new-key").stdout for _ in range(2))
    (key := tmp_path / "key").write_text(old)
    with Server(tmp_path / "data", "embedded", "--secrets-key", key) as server:
        job = server.run("run", "--detach", "--job-set", "set", *SHOW, **MARKED).stdout.strip()
        key.write_text(new + old)
        server.run("secret", "rotate")
        key.write_text(new)
        server.spawn("executor", "local", "--data", tmp_path / "machine")
        server.wait_for(job, "succeeded")
        assert server.run("logs", job).stdout == f"{VALUE}\n"


def test_a_cell_that_keeps_no_secrets_says_so(tmp_path):
    with Server(tmp_path / "data", "kafka") as server:
        server.spawn("executor", "local", "--data", tmp_path / "machine")
        done = server.run("run", *SHOW, **MARKED)
        assert done.stdout == "unset\n" and "--secrets-key" in done.stderr
        assert server.run("run", "--no-env", "true").stderr == ""
        assert "keeps no secrets" in server.run("run", "--script", "-", input="true", status=125).stderr


def test_a_job_under_another_account_does_not_get_the_environment(server, shared_folder, tmp_path):
    server.spawn("executor", "local", "--data", shared_folder / "machine", "--user", "nobody")
    assert server.run("run", *SHOW, cwd=shared_folder, **MARKED).stdout == "unset\n"
    assert server.run("run", "--script", "-", input="id -un", cwd=shared_folder).stdout == "nobody\n"
    tmp_path.chmod(0o700)
    assert str(tmp_path) in server.run("run", "true", cwd=tmp_path, status=126).stderr


def test_where_users_sign_in_only_that_name_counts(team):
    team.spawn("executor", "local", "--name", "east", "--data", team.folder / "machine", **as_user("east"))
    assert pwd.getpwuid(os.geteuid()).pw_name == "root"
    assert team.run("run", "--queue", "team", *SHOW, **marked("owner")).stdout == "unset\n"
    assert team.run("run", "--queue", "team", *SHOW, **marked("root")).stdout == f"{VALUE}\n"


def test_a_root_executor_runs_each_job_as_its_submitter(team, shared_folder):
    # The executor sees one more group than the machine has.
    (groups := shared_folder / "group").write_text(Path("/etc/group").read_text() + "lab:x:4242:daemon\n")
    assert 4242 not in {group.gr_gid for group in grp.getgrall()}
    with_groups = ["unshare", "--mount", "sh", "-c", f'mount --bind {groups} /etc/group && exec "$@"', "sh"]
    flags = "--name", "east", "--data", shared_folder / "machine", "--as-submitter"
    team.spawn("executor", "local", *flags, through=with_groups, **as_user("east"))

    def run(user, *words, **options):
        return team.run("run", "--queue", "team", *words, cwd=shared_folder, **marked(user), **options)

    daemon = pwd.getpwnam("daemon")
    script = "id -un; id -G; echo $MARKED"
    assert run("daemon", "--script", "-", input=script).stdout == f"daemon\n{daemon.pw_gid} 4242\n{VALUE}\n"
    assert run("nobody", "id", "-un").stdout == "nobody\n"
    assert run("daemon", "--no-env", "printenv", "HOME").stdout == f"{daemon.pw_dir}\n"
    for user, cause in [("root", "never as root"), ("0", "no user"), ("owner", "no user")]:
        assert cause in run(user, "true", status=125).stderr

    # A job that names another user's attachments gets none.
    job = run("daemon", "--detach", "true").stdout.strip()
    seen = team.call("nobody", "GET", f"/v1/muster/jobs/{job}/description").json()["spec"]["annotations"]
    copy = command_job("env") | {"annotations": {"muster/attachments": seen["muster/attachments"]}}
    copied = team.reaches(team.submit("nobody", copy), "FAILED")
    assert "none that are its owner's" in team.cli("nobody", "watch", "team", "set", "--no-follow"), copied


def test_a_job_of_somebody_who_has_not_signed_in_has_no_submitter_to_run_as(tmp_path):
    with Server(tmp_path / "data", "embedded", "--as-submitter", command="up") as up:
        assert "has not signed in" in up.run("run", "true", status=125).stderr


def test_a_second_user_of_a_queue_does_not_wait_for_the_firsts_whole_backlog(team, tmp_path):
    def submit(user, *flags):
        team.run("run", "--queue", "team", "--job-set", "set", "--detach", *flags, *note(user), **as_user(user))

    def note(user):
        return "--", "sh", "-c", f"echo {user} >> {tmp_path}/order"

    submit("daemon", "--array", "1-4")
    for user in ["daemon"] * 4 + ["nobody"]:
        submit(user)
    flags = "--name", "east", "--data", team.folder / "machine", "--resource", "cpu=1"
    team.spawn("executor", "local", *flags, **as_user("east"))
    team.run("wait", "team", "set", **as_user("daemon"))
    assert (tmp_path / "order").read_text().split() == ["daemon", "nobody"] + ["daemon"] * 7

"""`muster run`, and the call behind it: a command behaves as it does in its caller's shell."""

import base64
import json
import os
import subprocess
import sys

import pytest

from harness import BINARY, Server, command_job, configured, submit
from rig import eventually


def described(server, job):
    return server.rest("GET", f"/v1/muster/jobs/{job}/description").json()["spec"]


def detach(server, *words, **options):
    return server.run("run", "--detach", "--job-set", "set", *words, **options).stdout.strip()


def call(server, *commands, **fields):
    return server.rest("POST", "/v1/muster/commands", {"commands": commands, **fields})


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_a_command_runs_in_the_callers_directory_and_its_files_stay(up, tmp_path):
    (project := tmp_path / "my $(project) {JobId}").mkdir()
    (project / "data.txt").write_text("b\na\n")
    (project / "script.sh").write_text('#!/bin/sh\nsort "$1" > sorted.txt\n')
    (project / "script.sh").chmod(0o755)
    up.run("run", "--", "./script.sh", "data.txt", cwd=project)
    assert (project / "sorted.txt").read_text() == "a\nb\n"

    (link := tmp_path / "link").symlink_to(project)
    assert up.run("run", "printenv", "PWD", cwd=link, env={"PWD": str(link)}).stdout == f"{link}\n"
    assert up.run("run", "--workdir", "..", "pwd", "-P", cwd=project).stdout == f"{tmp_path}\n"
    assert up.run("run", "--scratch", "ls", cwd=project).stdout == ""


def test_a_node_without_the_directory_says_so(up, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    up.run("queue", "cordon", "default")
    running = up.spawn("run", "true", cwd=gone, stderr=subprocess.PIPE)
    eventually(lambda: up.json("jobs"), "the job")
    gone.rmdir()
    up.run("queue", "uncordon", "default")
    assert f"{gone} does not exist on this node" in running.communicate()[1]
    assert running.returncode == 125


def test_a_command_has_the_callers_variables_and_not_the_executors(tmp_path):
    with Server(tmp_path / "data", command="up", env={"OF_THE_EXECUTOR": "private"}) as up:

        def variables(*flags, **env):
            words = [BINARY, "--server", up.address, "run", *flags, "--", "/usr/bin/env", "-0"]
            shown = subprocess.run(words, capture_output=True, check=True, **env).stdout
            return dict(entry.split(b"=", 1) for entry in shown.split(b"\0")[:-1])

        own = {b"HOME": b"/home/x", b"PATH": b"/\xff:/bin", b"f%%": b"() { :\n}", b"\xe9": b"$(HOME) $$", b"E": b""}
        of_an_outer_job = {b"MUSTER_ARRAY_INDEX": b"7", b"ARMADA_JOB_ID": b"outer"}
        found = variables("--env", "SET=flag", env=own | of_an_outer_job | {b"SET": b"shell"})
        assert own.items() <= found.items() and found[b"SET"] == b"flag"
        assert not {b"OF_THE_EXECUTOR", b"MUSTER_ARRAY_INDEX"} & found.keys() and found[b"ARMADA_JOB_ID"] != b"outer"
        assert b"E" not in variables("--no-env", env=own)


def test_run_passes_words_as_typed_and_adds_nothing_to_the_output(up):
    words = ["$(ARMADA_QUEUE)", "$$", "a b", "", "--flag"]
    done = up.run("run", "--", "printf", "%s\n", *words)
    assert (done.stdout.splitlines(), done.stderr) == (words, "")
    assert "succeeded" in up.run("run", "--verbose", "true").stderr


def test_run_exits_as_its_job_did(up):
    failed = up.run("run", "--env", "CODE=3", "--", "sh", "-c", "echo before; exit $CODE", status=3)
    assert (failed.stdout, failed.stderr) == ("before\n", "")
    up.run("run", "--", "sh", "-c", "exit 255", status=255)
    up.run("run", "--", "sh", "-c", "kill -SEGV $$", status=139)
    assert "deadline" in up.run("run", "--deadline", "1s", "sleep", "600", status=143).stderr
    assert '"absent"' in up.run("run", "absent", status=127).stderr
    assert "denied" in up.run("run", "/etc/passwd", status=126).stderr
    assert "queue" in up.run("run", "--queue", "absent", "true", status=125).stderr
    assert "capacity" in up.run("run", "--cpu", "1000", "true", status=125).stderr

    piped = up.spawn("run", "--job-set", "piped", "yes", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert piped.stdout.readline() == "y\n"
    piped.stdout.close()
    assert piped.wait(30) == 141
    assert [job["state"] for job in up.json("jobs", "default", "piped")] == ["CANCELLED"]


def test_a_script_is_copied_when_it_is_submitted(up, tmp_path):
    (script := tmp_path / "step.py").write_text(
        f"#!{sys.executable} -I\nimport sys; print(sys.flags.isolated, sys.argv)"
    )
    up.run("queue", "cordon", "default")
    job = detach(up, "--script", script, "--", "$(A)", "-x")
    script.unlink()
    up.run("queue", "uncordon", "default")
    up.wait_for(job, "succeeded")
    shown = up.run("logs", job).stdout
    assert shown.startswith("1 [") and shown.endswith("/step.py', '$(A)', '-x']\n")

    assert up.run("run", "--no-env", "--script", "-", "a", input="echo $1 $$ | wc -w").stdout == "2\n"
    for text, cause in [("", "empty"), ("\x7fELF\0", "not text"), ("x" * 9_000_000, "8")]:
        assert cause in up.run("run", "--script", "-", input=text, status=125).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_that_was_saved_on_windows_runs_like_any_other(up, tmp_path, encoding):
    for first_line in ["#!/bin/bash -e\r\n", ""]:
        (script := tmp_path / "my step.sh").write_bytes(f"{first_line}word=é\r\n\r\necho $word.".encode(encoding))
        done = up.run("run", "--script", script)
        assert (done.stdout, done.stderr) == ("é.\n", "")


def test_a_command_that_names_an_image_does_not_run_outside_it(up, tmp_path):
    eventually(lambda: up.json("nodes"), "the node")
    trace = tmp_path / "ran-on-the-machine"
    assert "--runtime" in up.run("run", "--image", "absent", "--", "touch", trace, status=125).stderr
    # This job lacks the affinity that keeps a command off the node, so it is the executor that refuses it.
    job = command_job("touch", str(trace), container={"image": "absent"}) | {"annotations": {"muster/command": "true"}}
    assert "must run in its image" in up.wait_for(*submit(up, job), "failed")["reason"]
    assert not trace.exists()


def test_only_memory_that_was_asked_for_is_a_limit(up):
    assert os.geteuid() == 0, "cgroups are tested as root"
    command = "--", sys.executable, "-c", "print(len(b'x' * 400_000_000))"
    assert up.run("run", *command).stdout == "400000000\n"
    assert "out of memory" in up.run("run", "--memory", "100Mi", *command, status=137).stderr
    requests = ["--cpu=500m", "--cpu=1", "--memory=1Gi"]
    scores = [int(up.run("run", flag, "cat", "/proc/self/oom_score_adj").stdout) for flag in requests]
    assert scores == [875, 750, 500]


def test_a_command_gets_none_of_the_defaults_that_job_files_get(tmp_path):
    settings = {"defaultActiveDeadlineSeconds": 60, "minJobResources": {"memory": "1Gi"}}
    with configured(tmp_path, settings, "embedded", "serve") as server:
        pod = described(server, detach(server, "true"))["podSpec"]
        assert "activeDeadlineSeconds" not in pod and int(pod["terminationGracePeriodSeconds"]) == 30
        assert pod["containers"][0]["resources"] == {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "1"}}

        pod = described(server, detach(server, "--deadline", "1h", "--grace", "2m", "true"))["podSpec"]
        assert (int(pod["activeDeadlineSeconds"]), int(pod["terminationGracePeriodSeconds"])) == (3600, 120)
        assert "maxTerminationGrace" in server.run("run", "--grace", "1d", "true", status=125).stderr
        assert "minimum" in server.run("run", "--memory", "1Mi", "true", status=125).stderr

        pod = described(server, *submit(server, {"podSpec": {"containers": [{"name": "main"}]}}))["podSpec"]
        assert (int(pod["activeDeadlineSeconds"]), int(pod["terminationGracePeriodSeconds"])) == (60, 1)
        assert set(pod["containers"][0]["resources"]["limits"]) == {"cpu", "memory", "ephemeral-storage"}


def test_slurms_forms_are_read_as_it_reads_them_or_refused_with_a_hint(server):
    def pod(*flags):
        return described(server, detach(server, *flags, "true"))["podSpec"]

    for text, seconds in [("01:30:00", 5400), ("2-00:00:01", 172_801), ("1h30m", 5400)]:
        assert int(pod("--deadline", text)["activeDeadlineSeconds"]) == seconds
    for text, amount in [("4GiB", "4Gi"), ("4GB", "3906250Ki")]:
        assert pod("--memory", text)["containers"][0]["resources"]["limits"]["memory"] == amount
    for flag, hint in [
        ("--memory=4096", "512Mi"),
        ("--memory=512m", "512Mi"),
        ("--memory=4g", "write 4Gi"),
        ("--deadline=30", "30m"),
        ("--deadline=1:30", "HH:MM:SS"),
        ("--deadline=0", "leave the flag out"),
    ]:
        assert hint in server.run("run", flag, "true", status=2).stderr
    script = "#!/bin/sh\n#SBATCH --mem 4G\ntrue\n"
    assert "#SBATCH lines are not read" in server.run("run", "--detach", "--script", "-", input=script).stderr


def test_a_cancelled_command_has_time_to_write_its_checkpoint(up, tmp_path):
    script = "trap 'sleep 2; touch saved; exit' TERM; touch started; while :; do sleep 0.1; done"
    job = detach(up, "--", "sh", "-c", script, cwd=tmp_path)
    eventually((tmp_path / "started").exists, "the job to start")
    up.run("cancel", job)
    eventually((tmp_path / "saved").exists, "the checkpoint")


def test_a_gang_runs_on_the_nodes_that_it_selects_and_fails_with_a_member(server, tmp_path):
    for name, room in [("left", "lab"), ("right", "lab"), ("other", "hall")]:
        flags = "--data", tmp_path / name, "--resource", "cpu=1", "--label", f"room={room}", "--no-limits"
        server.spawn("executor", "local", "--name", name, "--address", "127.0.0.1", *flags)
    eventually(lambda: len(server.json("nodes")) == 3, "the nodes")
    script = "echo $MUSTER_GANG_RANK/$MUSTER_GANG_SIZE; mkdir first 2>&- || exit 4"
    done = server.run("run", "--gang", "2", "--node-selector", "room=lab", "sh", "-c", script, cwd=tmp_path, status=4)
    assert sorted(done.stdout.split()) == ["0/2", "1/2"]
    assert {job["executor"] for job in server.json("jobs")} == {"left", "right"}
    annotations = described(server, server.json("jobs")[0]["jobId"])["annotations"]
    assert annotations["muster/gangRequiredTopology"] == "muster/network"


def test_a_job_is_warned_before_its_deadline(up):
    script = "trap 'echo warned; exit 7' USR1; while sleep 0.1; do :; done"
    assert up.run("run", "--deadline=1m", "--signal=USR1@57", "sh", "-c", script, status=7).stdout == "warned\n"
    assert "must be one of" in up.run("run", "--deadline=1h", "--signal=KILL", "true", status=125).stderr
    assert "only 5 s" in up.run("run", "--deadline=5s", "--signal=USR1@1m", "true", status=125).stderr


def test_a_command_waits_for_its_time_or_its_release_and_is_retried_as_often_as_it_asks(up):
    later, held = detach(up, "--begin", "+1h", "true"), detach(up, "--hold", "true")
    up.run("run", "--not-before", "2001-01-01T00:00:00Z", "true")
    assert {kind for job in [later, held] for kind, _ in up.events(job)} <= {"submitted", "queued"}
    up.run("release", held)
    up.wait_for(held, "succeeded")
    assert "in the past" in up.run("run", "--begin", "yesterday", "true", status=2).stderr

    assert up.run("run", "--retries", "2", "--", "sh", "-c", "echo try; exit 3", status=3).stdout == "try\n" * 3
    assert up.run("run", "--retries", "0", "--", "sh", "-c", "echo try; exit 3", status=3).stdout == "try\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_command_runs_for_each_line_of_a_file_however_that_was_saved(up, tmp_path, encoding):
    def tasks(*flags):
        (folder := tmp_path / str(len(flags))).mkdir()
        script = 'printf %s "$MUSTER_ARRAY_ENTRY" > $MUSTER_ARRAY_INDEX'
        up.run("run", "--each-line", lines, *flags, "--", "sh", "-c", script, cwd=folder)
        return {int(path.name): path.read_text() for path in folder.iterdir()}

    (lines := tmp_path / "lines").write_bytes("a b\r\n\r\n$(HOME) $$\r\né".encode(encoding))
    assert tasks() == tasks("--array=%1") == {1: "a b", 3: "$(HOME) $$", 4: "é"}
    assert tasks("--array", "1,4") == {1: "a b", 4: "é"}
    for text in ["", "\n \n"]:
        assert "no line" in up.run("run", "--each-line", "-", "true", input=text, status=125).stderr


def test_one_call_runs_many_commands_with_their_own_files_and_is_safe_to_repeat(up):
    words = ["sh", "-c", 'cd "$MUSTER_FILES" && cat *']
    commands = [{"clientId": f"c{n}", "words": words, "files": {"in.txt": encoded(f"n={n % 3}")}} for n in range(5)]
    commands.append({"clientId": "bare", "words": ["sh", "-c", "echo ${MUSTER_FILES-none}"]})
    answer = call(up, *commands).json()
    assert call(up, *commands).json() == answer
    up.run("wait", "default", answer["jobSet"])
    outputs = [up.run("logs", *each["jobIds"]).stdout for each in answer["commands"]]
    assert outputs == ["n=0", "n=1", "n=2", "n=0", "n=1", "none\n"]
    assert call(up, {**commands[0], "files": {"in.txt": encoded("other")}}).status_code == 409
    assert len(up.json("jobs")) == 6


def test_a_call_with_an_invalid_command_submits_and_keeps_nothing(server):
    fine = {"words": ["true"], "files": {"a": encoded("a")}}
    for fields, cause in [
        ({"words": []}, "no program"),
        ({"words": ["a\0"]}, "zero byte"),
        ({"directory": "relative"}, "not absolute"),
        ({"variables": {"A=B": ""}}, "variable's name"),
        ({"files": {"../up": ""}}, "name of the file"),
        ({"files": {"script": ""}, "script": encoded("true")}, "script's name"),
        ({"files": {"big": encoded("x" * 9_000_000)}}, "limit is 8388608"),
        ({"cpu": "many"}, "many"),
        ({"cpu": "1", "resources": {"cpu": "2"}}, "two amounts"),
        ({"gangSize": 4_000_000_000}, "limit"),
        ({"gangSize": 20_000, "words": ["x" * 60_000]}, "128 MiB"),
        ({"array": "1-3"}, "only job"),
        ({"after": [""]}, "dependency"),
        ({"begin": "soon"}, "soon"),
        ({"umask": 512}, "umask"),
        ({"mergeOutput": True, "stdout": "out"}, "two places"),
        ({"annotations": {"muster/attachments": "../x"}, "files": {}}, "muster/attachments"),
    ]:
        answer = call(server, fine, fine | fields)
        assert answer.status_code == 400 and cause in answer.json()["message"], (cause, answer.text)
    assert "NAME=VALUE" in call(server, fine, environment=[encoded("nameless")]).text
    assert call(server).status_code == 400
    assert not server.json("jobs") and not (server.data / "secrets").exists()


@pytest.mark.parametrize("change", ["delete", "create"])
def test_a_new_server_has_a_default_queue_that_its_operator_can_delete_or_replace(server, change):
    assert json.dumps(server.json("queue", "list")).count("default") == 1
    server.run("queue", change, "default", *(["--priority-factor", "2"] if change == "create" else []))
    server.stop()
    server.start()
    assert [queue["priorityFactor"] for queue in server.json("queue", "list")] == {"delete": [], "create": [2]}[change]

"""`muster.Client` and `muster.Job`, against a real server."""

import os
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import muster
from harness import Server, count, lasting_address

UNTIL_GO = "while [ ! -e go ]; do sleep 0.05; done"


def test_a_command_runs_in_the_callers_directory_and_environment(client, project, monkeypatch):
    monkeypatch.setenv("RATE", "0.01 é\udcff")
    job = client.submit('printf %s "$RATE" > rate; echo out; echo err >&2; printf "\\377"')
    status = job.wait()
    assert (status.outcome, status.job.exit_code, status.counts) == ("success", 0, {"succeeded": 1})
    assert (project / "rate").read_bytes() == "0.01 é".encode() + b"\xff"
    assert job.output() == (b"out\n\xff", b"err\n")
    assert client.job(job.id[:-2].upper()) == job


def test_a_command_has_the_callers_umask(client):
    own = os.umask(0o027)
    try:
        job = client.submit("umask")
    finally:
        os.umask(own)
    job.wait()
    assert job.output().stdout == b"0027\n"


def test_words_are_taken_literally(client):
    words = ["$HOME", "$(PATH)", "$$", "a b", "", "*", "日本"]
    job = client.submit(["printf", "%s|", *words, Path("a/b")])
    job.wait()
    assert job.output().stdout.decode().split("|") == [*words, "a/b", ""]


def test_a_script_and_files_travel_with_the_job(client, project):
    (project / "other").mkdir()
    job = client.submit(
        ["first"],
        script='echo "$1 $(cat "$MUSTER_FILES/note") $OPEN $PRIVATE ${PWD##*/}"',
        files={"note": b"noted"},
        variables={"OPEN": "open"},
        environment={"PRIVATE": "private", "PATH": os.environ["PATH"]},
        directory="other",
        stdout="log-%j",
    )
    job.wait()
    assert (project / "other" / f"log-{job.id}").read_text() == "first noted open private other\n"


def test_options_reach_the_job(up, client):
    job = client.submit(
        ["true"],
        job_set="a set/ü?",
        cpu=0.5,
        memory=1 << 30,
        priority=7,
        deadline=timedelta(minutes=2),
        grace_period=4.5,
        warning_signal="USR1",
        warning_time=10,
        labels={"team": "lab"},
        begin=datetime.now() + timedelta(hours=1),
    )
    details = up.rest("POST", "/v1/job/details", {"jobIds": [job.id], "expandJobSpec": True}).json()
    stored = details["jobDetails"][job.id]["jobSpec"]
    pod = stored["podSpec"]
    assert (stored["jobSetId"], stored["priority"], stored["labels"]) == ("a set/ü?", 7, {"team": "lab"})
    assert (pod["activeDeadlineSeconds"], pod["terminationGracePeriodSeconds"]) == (120, 5)
    assert pod["containers"][0]["resources"]["limits"] == {"cpu": "0.5", "memory": str(1 << 30)}
    assert stored["annotations"]["muster/warningSeconds"] == "10"
    assert "no earlier than" in up.run("explain", job.id).stdout
    assert [event.kind for event in client.events(job.job_set, follow=False)] == ["submitted", "queued"]


def test_a_failure_has_the_exit_code_and_the_last_words(client):
    job = client.submit("echo no such data >&2; exit 3")
    with pytest.raises(muster.JobFailed, match="no such data") as failure:
        job.wait()
    assert (failure.value.job_id, failure.value.state, failure.value.exit_code) == (job.id, "failed", 3)
    assert job.wait(check=False).outcome == "failed"
    with pytest.raises(muster.JobFailed, match="no-such-program"):
        client.submit(["no-such-program"]).wait()


def test_a_timeout_leaves_the_job_running_and_cancel_ends_it(client):
    job = client.submit(["sleep", "600"])
    quick = client.submit(["true"])
    with pytest.raises(TimeoutError):
        job.wait(0.2)
    assert [status.outcome for status in client.wait([job, quick.id], until="any")] == ["running", "success"]
    assert client.cancel([job, quick], "not needed") == 1
    with pytest.raises(muster.JobFailed, match="was cancelled.*not needed"):
        job.wait()
    assert client.wait([]) == []


def test_an_array_is_one_job_and_its_failed_tasks_run_again(client, project):
    array = client.submit("echo $MUSTER_ARRAY_INDEX; [ $MUSTER_ARRAY_INDEX != 5 -o -e mended ]", array=[9, 2, 5])
    with pytest.raises(muster.JobFailed, match=f"1 of 3 tasks did not succeed; task {array.id}:5 failed"):
        array.wait()
    assert [(task.index, task.exit_code) for task in array.tasks()] == [(2, 0), (5, 1), (9, 0)]
    assert array.task(9).output().stdout == b"9\n"
    with pytest.raises(ValueError, match="task"):
        array.output()

    (project / "mended").touch()
    assert array.rerun({"cpu": "500m"}) == 1
    endings = [event.kind for event in array.events() if event.is_final]
    assert sorted(endings) == ["failed", "succeeded", "succeeded", "succeeded"]
    assert array.wait().counts == {"succeeded": 3}


def test_entries_holds_and_dependencies(client, project):
    array = client.submit('echo "$MUSTER_ARRAY_ENTRY" >> seen', entries=["a b", "$c"], max_running=1, held=True)
    report = client.submit("cat seen", after=array)
    assert [(task.entry, task.held) for task in array.tasks()] == [("a b", True), ("$c", True)]
    assert array.release() == 2
    report.wait()
    assert report.output().stdout == b"a b\n$c\n"


def test_a_large_array_is_listed_whole_and_cancelled_whole(client):
    array = client.submit(["true"], array=range(0, 20_002, 2), held=True)
    assert [task.index for task in array.tasks()] == list(range(0, 20_002, 2))
    assert array.cancel() == 10_001


def test_a_gang_gives_a_job_for_each_member(client):
    members = client.submit_gang(2, ["true"])
    assert [status.outcome for status in client.wait(members)] == ["success", "success"]
    assert members[0].id != members[1].id


def test_output_streams_while_the_job_runs_and_over_its_retries(client, project):
    job = client.submit(f"[ -e go ] && echo second && exit; echo first; {UNTIL_GO}; echo why >&2; exit 1", retries=1)
    chunks = job.stream_output()
    assert next(chunks) == ("stdout", b"first\n")
    (project / "go").touch()
    assert list(chunks) == [("stderr", b"why\n"), ("stdout", b"second\n")]


def test_events_resume_after_an_id_and_end_with_a_closed_set(up, client):
    job = client.submit(["true"], job_set="set")
    events = list(job.events())
    assert [event.kind for event in events] == ["submitted", "queued", "leased", "pending", "running", "succeeded"]
    assert abs(events[0].time - datetime.now(UTC)) < timedelta(minutes=5)
    up.rest("POST", "/v1/muster/job-sets/default/set/close", {}).raise_for_status()
    assert list(client.events("set", after=events[2].id)) == events[3:]


def test_streams_and_waits_go_on_across_a_crash_of_the_server(server, tmp_path, project):
    server.spawn("executor", "local", "--data", tmp_path / "node", "--resource", "cpu=1")
    job = muster.Client(server.address).submit(f"echo before; {UNTIL_GO}; echo after")
    events = job.events()
    chunks = job.stream_output()
    kinds = [next(events).kind for _ in range(5)]
    assert next(chunks).data == b"before\n"
    server.kill()
    restart = threading.Thread(target=lambda: (server.start(), (project / "go").touch()))
    restart.start()
    assert job.wait().outcome == "success"
    restart.join()
    assert kinds + [event.kind for event in events] == "submitted queued leased pending running succeeded".split()
    assert [chunk.data for chunk in chunks] == [b"after\n"]


def test_a_submission_whose_answer_is_lost_makes_one_job(up, monkeypatch):
    client = muster.Client(up.address)
    client.whoami()
    server = client._connection._servers[0]
    send = server.send

    def lose_one_answer(*arguments):
        monkeypatch.setattr(server, "send", send)
        send(*arguments)
        raise muster.Unreachable("the connection broke")

    monkeypatch.setattr(server, "send", lose_one_answer)
    client.submit(["true"], array=range(3)).wait()
    assert count(up) == 3


def test_a_replica_that_is_away_is_passed_over(up):
    assert muster.Client(f"{lasting_address()},{up.address}").submit(["true"]).wait().outcome == "success"


def test_a_server_that_stays_away_ends_the_patience(server):
    client = muster.Client(server.address, patience=0.3)
    job = client.submit(["true"])
    server.stop()
    for attempt in [job.wait, lambda: list(job.events()), muster.Client(server.address).whoami]:
        with pytest.raises(muster.Unreachable, match=server.address):
            attempt()


def test_a_cell_that_keeps_no_secrets_takes_commands_with_a_warning(tmp_path):
    with Server(tmp_path / "data", "kafka") as server:
        client = muster.Client(server.address)
        with pytest.warns(muster.MusterWarning, match="without your environment"):
            assert client.submit(["true"]).status().counts == {"queued": 1}
        with muster.Executor(client) as executor, pytest.raises(muster.FailedPrecondition, match="--secrets"):
            executor.submit(abs, 1).result()


def test_bad_input_names_its_cause_and_submits_nothing(up, client):
    for options, kind, cause in [
        ({"cpus": 2}, TypeError, "unknown option 'cpus'"),
        ({"memory": "lots"}, muster.InvalidArgument, "lots"),
        ({"deadline": -1}, ValueError, "deadline"),
        ({"deadline": 0}, ValueError, "deadline"),
        ({"queue": "absent"}, muster.ApiError, "absent"),
        ({"array": []}, ValueError, "at least one task"),
        ({"array": range(0)}, ValueError, "at least one task"),
        ({"array": 10}, TypeError, r"range\(10\)"),
        ({"array": "5-1"}, muster.InvalidArgument, "5-1"),
        ({"entries": "abc"}, TypeError, "list"),
        ({"entries": ["a\nb"]}, muster.InvalidArgument, "line break"),
        ({"entries": ["a", " "]}, ValueError, "blank"),
        ({"max_running": 2}, ValueError, "array"),
        ({"files": {"../up": b""}}, muster.InvalidArgument, "../up"),
        ({"files": {"large": bytes(9 << 20)}}, muster.ApiError, "limit"),
    ]:
        with pytest.raises(kind, match=cause):
            client.submit(["true"], **options)
    with pytest.raises(muster.InvalidArgument, match="no program"):
        client.submit([])
    with pytest.raises(muster.NotFound):
        client.job("0" * 26)
    with pytest.raises(muster.ConfigurationError, match="not a server address"):
        muster.Client("localhost")
    assert count(up) == 0

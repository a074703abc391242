"""Checkpoints, pruning, and moving the journal."""

import json
import shutil
import subprocess

from harness import Server, command_job, json_lines, log_location, muster, submit
from rig import eventually
from topics import Topics

OFTEN = "--checkpoint-interval", "200ms", "--checkpoints-kept", 2


def run_and_checkpoint(server, names):
    """Gives the position of a checkpoint that has the job."""
    submit(server, command_job("true"), flags=["--wait"])
    position = int(server.history()[-1]["id"].split(":")[0])

    def newest():
        return max((int(name.split("-")[1]) for name in names()), default=0)

    eventually(lambda: newest() >= position, "a checkpoint")
    return newest()


def test_a_new_replica_starts_from_a_checkpoint_in_s3(tmp_path, bucket):
    flags = "--checkpoints", f"s3://{bucket.name}/cell"
    with Server(tmp_path / "old", "kafka", *flags, *OFTEN, command="up") as old:
        for _ in range(3):
            run_and_checkpoint(old, lambda: [each.key for each in bucket.objects.all()])
        eventually(lambda: len(list(bucket.objects.filter(Prefix="cell/"))) == 2, "old checkpoints to go")
        with Server(tmp_path / "new", old.storage[3], *flags) as new:
            assert "starting from the checkpoint" in new.errors()
            assert new.history() == old.history()
            status = new.status("--digest")
            assert status["digest"] == old.replay("--at", status["position"])["digest"]


def test_a_damaged_checkpoint_is_passed_over(tmp_path, log):
    folder = tmp_path / "checkpoints"
    with Server(tmp_path / "data", log, "--checkpoints", folder, *OFTEN, command="up") as server:
        for _ in range(2):
            run_and_checkpoint(server, lambda: [each.name for each in folder.glob("*.checkpoint")])
        events = server.history()
        server.stop()
        *_, older, newest = sorted(folder.glob("*.checkpoint"))
        newest.write_bytes(newest.read_bytes()[:-50])
        shutil.rmtree(server.data / "state")
        server.start()
        assert f"passing over {newest.name}" in server.errors()
        assert f"checkpoint at position {int(older.name.split('-')[1])}" in server.errors()
        assert server.history() == events
    other = "--data", tmp_path / "other", "--log", log_location(log), "--checkpoints", folder
    assert "of another journal" in muster("serve", "--listen", "127.0.0.1:0", *other, status=1).stderr


def test_finished_jobs_are_pruned_and_a_watch_cannot_resume_among_them(tmp_path, log):
    (config := tmp_path / "config.json").write_text(json.dumps({"finishedJobRetentionSeconds": 3}))
    with Server(tmp_path / "data", log, "--config", config, command="up") as server:
        (live,) = submit(server, command_job("sleep", "600"))
        watch = server.spawn("--output", "json", "watch", "default", "set", stdout=subprocess.PIPE)
        submit(server, command_job("true"), command_job("false"))
        seen = [json.loads(watch.stdout.readline()) for _ in range(17)]
        eventually(lambda: server.status()["jobsPruned"] == 2, "pruning")
        assert [each["jobId"] for each in server.json("jobs")] == [live]
        assert server.history() == [each for each in seen if each["jobId"] == live]
        gone = next(each["id"] for each in seen if each["jobId"] != live)
        assert "may have been pruned" in server.run("watch", "default", "set", "--from", gone, status=1).stderr

        server.run("cancel", live)
        assert json.loads(watch.stdout.readline())["kind"] == "cancelling"
        status = server.status("--digest")
        assert server.replay("--at", status["position"])["digest"] == status["digest"]


def test_a_copy_to_kafka_and_back_keeps_the_digest_and_the_event_ids(tmp_path):
    kafka = log_location("kafka")
    with Server(tmp_path / "small", command="up") as small:
        submit(small, command_job("true"), command_job("true", "x" * 60_000), flags=["--wait"])
        events = small.history()
        assert "stop the server first" in muster("log", "copy", *small.storage, "--to", kafka, status=1).stderr
    before = small.replay()
    (copied,) = json_lines("log", "copy", *small.storage, "--to", kafka)
    assert (copied["position"], copied["hash"]) == (before["position"], before["hash"])
    assert "not empty" in muster("log", "copy", *small.storage, "--to", kafka, status=1).stderr

    # The state directory fits the copy as it is.
    with Server(small.data, kafka, command="up") as grown:
        assert grown.replay("--at", before["position"]) == before and grown.history() == events
        submit(grown, command_job("true"), flags=["--wait"])
        events = grown.history()
        Topics(grown).read("events", len(events))
    after = grown.replay()
    muster("log", "copy", *grown.storage, "--to", "embedded", "--to-data", tmp_path / "back")
    with Server(tmp_path / "back") as back:
        assert back.replay("--at", after["position"]) == after and back.history() == events


def test_a_copy_from_a_position_begins_with_the_state_there(tmp_path, log):
    with Server(tmp_path / "old", command="up") as old:
        submit(old, command_job("true"), flags=["--wait"])
        cut = old.replay()
        submit(old, command_job("true"), flags=["--wait"])
        events = old.history()
        end = old.replay()
        target = "--to", (location := log_location(log)), "--to-data", tmp_path / "new"
        (copied,) = json_lines("log", "copy", *old.storage, *target, "--from", cut["position"], "--live")
    assert copied["beginsAfter"] == {"position": cut["position"], "hash": cut["hash"]}
    with Server(tmp_path / "new", location, command="up") as new:
        assert new.history() == events and new.replay("--at", end["position"]) == end
        assert "made from" in muster("replay", *new.storage, "--at", cut["position"] - 1, status=1).stderr
        assert new.run("run", "echo", "on").stdout == "on\n"

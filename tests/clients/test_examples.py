"""The programs in examples/kafka, run as their reader would run them."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from harness import ROOT, Server, command_job, post
from rig import eventually
from topics import PATIENCE, Topics

EXAMPLES = ROOT / "examples" / "kafka"
LANGUAGES = ["python", "java"]


class Cell:
    """A server on Kafka, and one language's examples, which are pointed at the job set default/set."""

    def __init__(self, server, language, folder, cleanup):
        self.server = server
        self.topics = Topics(server)
        self.language = language
        self.folder = folder
        self.cleanup = cleanup

    def command(self, program, *words):
        if self.language == "python":
            launch = [sys.executable, "-u", EXAMPLES / f"{program}.py"]
        else:
            classpath = subprocess.check_output([ROOT / "scripts" / "kafka.sh", "classpath"], text=True).strip()
            options = os.environ.get("MUSTER_KAFKA_JAVA_OPTIONS", "").split()
            launch = ["java", *options, "-cp", classpath, EXAMPLES / f"{program.title()}.java"]
        return [*launch, self.topics.brokers, self.topics.prefix, "default", "set", *words]

    def run(self, program, *words, status=0):
        done = subprocess.run(self.command(program, *words), capture_output=True, text=True, timeout=240)
        assert done.returncode == status, done.stderr
        return done

    def produce(self, *words, status=0):
        return json.loads(self.run("produce", *words, status=status).stdout)

    def start(self, program, *words):
        with (self.folder / "printed").open("w") as printed:
            process = self.cleanup.enter_context(subprocess.Popen(self.command(program, *words), stdout=printed))
        self.cleanup.callback(process.kill)
        return process

    def lines(self, file="printed"):
        return (self.folder / file).read_text().splitlines()

    def wait_for_line(self, consumer, text, file="printed"):
        def is_shown():
            assert consumer.poll() is None, f"the consumer stopped early, after {self.lines(file)}"
            return (self.folder / file).exists() and any(text in line for line in self.lines(file))

        eventually(is_shown, f"a line with {text}", PATIENCE)

    def expected_lines(self, client_ids=None):
        """The set's events according to gRPC. `client_ids` is keyed by job id."""
        return [
            f"{event['id']} {event['jobId']} {event['kind']} {(client_ids or {}).get(event['jobId'], '-')}"
            for event in self.server.history()
        ]

    def submit(self, *jobs, job_set="set"):
        """This goes over REST because the command line would give each job a client id."""
        answer = post(self.server, *jobs, job_set=job_set)
        assert answer.ok, answer.text
        return [item["jobId"] for item in answer.json()["jobResponseItems"]]

    def close_set(self):
        self.server.run("close", "default", "set")

    def publish_progress(self, **fields):
        """Says that the set is finished, which lets a test decide when that news arrives."""
        producer = self.topics.producer()
        progress = json.dumps({"queue": "default", "jobSetId": "set", "closed": True, "finished": True, **fields})
        headers = {"state": "finished", "content-type": "application/json"}
        producer.produce(self.topics.name("job-sets"), progress, "default/set", headers=headers)
        assert producer.flush(PATIENCE) == 0


@pytest.fixture
def start_cell(tmp_path):
    with contextlib.ExitStack() as cleanup:

        def start(language, event_format="json", runs_jobs=False):
            config = tmp_path / "config.yaml"
            config.write_text(json.dumps({"kafka": {"eventFormat": event_format}}))
            command, *flags = ["up", "--resource", "cpu=2"] if runs_jobs else ["serve"]
            server = Server(tmp_path / "data", "kafka", "--config", config, *flags, command=command)
            cleanup.enter_context(server)
            return Cell(server, language, tmp_path, cleanup)

        yield start


def crash(process):
    process.kill()
    assert process.wait() == -signal.SIGKILL, "it had ended by itself"


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_examples_submit_cancel_close_and_follow_a_job_set(start_cell, language):
    cell = start_cell(language, runs_jobs=True)
    (greeting,) = cell.produce("submit", "greeting", "echo", "hello")["jobIds"]
    (mistake,) = cell.produce("submit", "mistake", "sleep", "600")["jobIds"]
    assert cell.produce("cancel", "mistake")["jobIds"] == [mistake]
    cell.produce("close")

    lines = cell.run("consume").stdout.splitlines()
    assert lines == cell.expected_lines({greeting: "greeting", mistake: "mistake"})
    assert {job: kind for _, job, kind, _ in map(str.split, lines)} == {greeting: "succeeded", mistake: "cancelled"}
    assert cell.server.run("logs", greeting).stdout == "hello\n"
    assert "closed" in cell.produce("submit", "late", "true", status=1)["error"]


@pytest.mark.parametrize(
    ("language", "event_format"),
    [("python", "protobuf"), ("python", "json"), ("python", "protojson"), ("java", "json"), ("java", "protojson")],
)
def test_the_consumer_follows_a_job_set_until_it_is_closed_and_finished(start_cell, tmp_path, language, event_format):
    cell = start_cell(language, event_format, runs_jobs=True)
    cell.submit(command_job("true"), job_set="other")
    cell.server.run("close", "default", "other")
    (first,) = cell.submit(command_job("true"))
    consumer = cell.start("consume")
    cell.wait_for_line(consumer, f"{first} succeeded")

    gate = tmp_path / "gate"
    (last,) = cell.submit(command_job("sh", "-c", f"until [ -e '{gate}' ]; do sleep 0.1; done"))
    cell.close_set()
    cell.wait_for_line(consumer, f"{last} running")
    gate.touch()
    assert consumer.wait(PATIENCE) == 0
    assert cell.lines() == cell.expected_lines() and f"{last} succeeded" in cell.lines()[-1]


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_consumer_stops_neither_for_an_earlier_set_nor_before_the_last_event(start_cell, language):
    cell = start_cell(language)
    cell.publish_progress(lastEventId="")
    (first,) = cell.submit(command_job("true"))
    eventually(lambda: b"open" in cell.topics.everything("job-sets"), "the set to be open", PATIENCE)
    consumer = cell.start("consume")
    cell.wait_for_line(consumer, f"{first} queued")

    cell.publish_progress(lastEventId="999999:0:0")
    cell.server.run("cancel", first)
    cell.close_set()
    assert consumer.wait(PATIENCE) == 0
    assert cell.lines() == cell.expected_lines() and f"{first} cancelled" in cell.lines()[-1]


@pytest.mark.parametrize(("language", "event_format"), [("python", "protobuf"), ("java", "json")])
def test_a_consumer_that_is_killed_in_mid_set_handles_each_event_once(start_cell, tmp_path, language, event_format):
    cell = start_cell(language, event_format)
    file = tmp_path / "handled"
    jobs = cell.submit(*[command_job("true")] * 100)
    consumer = cell.start("consume", file)
    cell.wait_for_line(consumer, jobs[1], "handled")
    crash(consumer)
    # A kill seldom lands within a write, so the last line is torn here. The mark shows that earlier lines are kept.
    written = file.read_text()
    file.write_text(written[: written.rfind("\n") - 3].replace("\n", " kept\n", 1))

    # The refill puts the events that it has handled on the topic a second time.
    cell.server.run("events", "refill")
    cell.server.run("cancel", *jobs)
    cell.close_set()
    first, *others = cell.expected_lines()
    for _ in range(2):
        cell.run("consume", file)
        assert cell.lines("handled") == [f"{first} kept", *others]
    assert sum(" cancelled " in line for line in others) == len(jobs)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_producer_that_repeats_itself_after_a_crash_makes_no_second_job(start_cell, language):
    cell = start_cell(language)
    # Without a server no receipt comes, so the producer dies when it cannot know what became of its request.
    cell.server.stop()
    producer = cell.start("produce", "submit", "once", "true")
    cell.topics.read("submit", 1)
    crash(producer)
    cell.server.start()

    receipt = cell.produce("submit", "once", "true")
    assert (receipt["offset"], receipt["duplicates"]) == (1, [0])
    # A producer that starts over from the top may find that it had already closed the set.
    cell.close_set()
    assert cell.produce("submit", "once", "true")["jobIds"] == receipt["jobIds"]
    cell.produce("close")
    assert [job["jobId"] for job in cell.server.json("jobs")] == receipt["jobIds"]


def test_both_producers_send_a_job_sets_requests_to_one_partition(start_cell):
    cell = start_cell("python")
    submitted = cell.produce("submit", "shared", "true")
    cell.language = "java"
    cancelled = cell.produce("cancel", "shared")
    assert (cancelled["partition"], cancelled["jobIds"]) == (submitted["partition"], submitted["jobIds"])


def test_the_java_consumer_says_that_it_cannot_read_protobuf(start_cell):
    cell = start_cell("java", "protobuf")
    cell.submit(command_job("true"))
    assert "kafka.eventFormat" in cell.run("consume", status=1).stderr


def test_the_kcat_scripts_submit_a_file_and_show_its_events(start_cell):
    cell = start_cell("shell", "protobuf", runs_jobs=True)

    def script(name, *words):
        command = [EXAMPLES / name, cell.topics.brokers, cell.topics.prefix, *words]
        return subprocess.check_output(command, text=True, timeout=240)

    (job,) = json.loads(script("produce.sh", EXAMPLES / "request.json"))["jobIds"]
    lines = script("consume.sh", "-c", "6").splitlines()
    assert all(line.startswith("default/from-kafka ") for line in lines) and "kind=succeeded" in lines[-1]
    assert cell.server.run("logs", job).stdout == "hello\n"

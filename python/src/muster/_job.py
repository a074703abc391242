"""The handle of a job or of an array."""

import contextlib
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from . import _selection
from ._connection import Connection, Json
from ._errors import ApiError, JobFailed, MusterError, MusterWarning, NotFound, Unavailable
from ._events import Event, EventStream
from ._options import Duration, Quantity, whole_seconds
from ._output import TAIL_BYTES, Output, OutputChunk, RunOutput, describe_failure
from ._status import JobSummary, Status

POLL_SECONDS = 0.2
LARGEST_PAGE = 10_000
# An array's id and the ids of its tasks have this many characters in common.
ARRAY_PREFIX = 20


@dataclass(frozen=True)
class Job:
    """A job, or an array with all of its tasks. `Client.submit` and `Client.job` give one."""

    id: str
    queue: str
    job_set: str
    task_count: int
    """It is zero for a job that is no array."""
    _connection: Connection = field(repr=False, compare=False)

    def status(self) -> Status:
        return _selection.statuses(self._connection, [self.id])[0]

    def wait(self, timeout: float | None = None, *, check: bool = True) -> Status:
        """Waits until it has ended. Raises `JobFailed` unless it succeeded or `check` is false.

        After `timeout` seconds this raises `TimeoutError`, and the job goes on.
        """
        (status,) = _selection.wait(self._connection, [self.id], timeout, for_any=False)
        if not status.has_ended:
            raise TimeoutError(f"job {self.id} has not ended within {timeout} s")
        if check and status.outcome == "failed":
            raise self._failure(status)
        return status

    def cancel(self, reason: str = "") -> int:
        """Returns how many jobs were cancelled, which leaves out those that had ended."""
        return _selection.change(self._connection, "cancel", [self.id], reason=reason)

    def hold(self) -> int:
        """Keeps queued jobs from starting until `release`, and returns their number."""
        return _selection.change(self._connection, "hold", [self.id])

    def release(self) -> int:
        return _selection.change(self._connection, "release", [self.id])

    def rerun(self, resources: Mapping[str, Quantity] | None = None, *, deadline: Duration | None = None) -> int:
        """Queues the jobs that failed again, such as with `{"memory": "8Gi"}`, and returns their number."""
        fields: Json = {"resources": {name: str(amount) for name, amount in (resources or {}).items()}}
        if deadline is not None:
            fields["deadlineSeconds"] = whole_seconds("deadline", deadline)
        return _selection.change(self._connection, "rerun", [self.id], **fields)

    def task(self, index: int) -> "Job":
        """Returns the array's task with this index."""
        return find_job(self._connection, f"{self.id}:{index}")

    def tasks(self) -> Iterator[JobSummary]:
        """Lists the array's tasks in order, or else the job alone."""
        query = {"id": self.id, "pageSize": LARGEST_PAGE, "pageToken": ""}
        while True:
            page = self._connection.get("/v1/muster/jobs", query)
            yield from map(JobSummary.from_json, page.get("jobs", []))
            if "nextPageToken" not in page:
                return
            query["pageToken"] = page["nextPageToken"]

    def events(self) -> Iterator[Event]:
        """Gives its events from the first, as they happen, until it has ended."""
        stream = EventStream(self._connection, self.queue, self.job_set)
        prefix = self.id[:ARRAY_PREFIX] if self.task_count else self.id
        total = self.task_count or 1
        ended: set[str] = set()
        # A job that has ended may have been run again, so only the end of the events so far can be the end.
        follow = False
        while True:
            for event in stream.read(follow=follow):
                if not event.job_id.startswith(prefix):
                    continue
                yield event
                if event.kind == "queued":
                    ended.discard(event.job_id)
                elif event.is_final:
                    ended.add(event.job_id)
                    if follow and len(ended) == total:
                        break
            if not follow and len(ended) == total:
                return
            if not follow:
                # This raises for a job that has been pruned, whose events would never come.
                self.status()
            follow = not follow

    def output(self) -> Output:
        """Returns what the job's latest run has printed so far. Output that is no longer kept gives a warning."""
        run = RunOutput(self._connection, self._own_id())
        chunks = list(run.read())
        self._warn(run.gaps)
        return Output(*(b"".join(data for stream, data in chunks if stream == name) for name in Output._fields))

    def stream_output(self) -> Iterator[OutputChunk]:
        """Gives what the job prints, as it does and run after run, until the job has ended."""
        run = RunOutput(self._connection, self._own_id(), follow=True)
        gaps_told = 0
        while True:
            failure: ApiError | None = None
            try:
                yield from run.read()
            except (NotFound, Unavailable) as error:
                failure = error
            self._warn(run.gaps[gaps_told:])
            gaps_told = len(run.gaps)
            if failure or run.is_finished:
                has_ended = self.status().has_ended
                latest_run = self._latest_run()
                if run.run_id and latest_run != run.run_id:
                    self._warn([str(failure)] if failure else [])
                    run = RunOutput(self._connection, self.id, latest_run, follow=True)
                    gaps_told = 0
                    continue
                if has_ended and failure:
                    raise failure
                if has_ended:
                    return
            time.sleep(POLL_SECONDS)

    def _own_id(self) -> str:
        if self.task_count:
            raise ValueError("each task of an array has its own output; choose one with task(index)")
        return self.id

    def _latest_run(self) -> str:
        details = self._connection.post("/v1/job/details", {"jobIds": [self.id]})
        return details.get("jobDetails", {}).get(self.id, {}).get("latestRunId", "")

    def _warn(self, gaps: list[str]) -> None:
        for gap in gaps:
            warnings.warn(f"job {self.id}: {gap}", MusterWarning, stacklevel=3)

    def _failure(self, status: Status) -> JobFailed:
        job = status.job
        if job is None:
            return JobFailed(f"job {self.id} did not succeed: {dict(status.counts)}", self.id, "failed", "", None)
        name = f"job {job.id}"
        if self.task_count:
            failed = self.task_count - status.counts.get("succeeded", 0)
            name = f"{failed} of {self.task_count} tasks did not succeed; task {self.id}:{job.index}"
        stderr = b""
        # The job's executor may be gone, which must not hide why the job failed.
        with contextlib.suppress(MusterError):
            for stream, data in RunOutput(self._connection, job.id).read(patience=0):
                if stream == "stderr":
                    stderr = (stderr + data)[-TAIL_BYTES:]
        message = describe_failure(name, job.state, job.reason, stderr)
        return JobFailed(message, job.id, job.state, job.reason, job.exit_code)


def find_job(connection: Connection, reference: str) -> Job:
    (target,) = connection.post("/v1/muster/jobs/resolve", {"ids": [reference]})["targets"]
    return Job(target["id"], target["queue"], target["jobSet"], int(target.get("tasks", 0)), connection)

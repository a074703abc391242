"""Follows the events of a job set across broken connections and restarts of the server."""

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self
from urllib.parse import quote

import urllib3
from urllib3.exceptions import HTTPError

from ._connection import Backoff, Connection, Json, error_in
from ._errors import MusterError, NotFound, Unauthenticated

REOPEN_SECONDS = 0.05


@dataclass(frozen=True)
class Event:
    """One thing that happened to one job."""

    id: str
    """A stream can resume after this id."""
    kind: str
    """A job that goes well has `submitted`, `queued`, `leased`, `pending`, `running` and `succeeded`."""
    job_id: str
    time: datetime
    details: Json = field(repr=False)
    """All fields of this kind of event, as the REST API has them."""

    @property
    def reason(self) -> str:
        return self.details.get("reason", "").strip()

    @property
    def is_final(self) -> bool:
        """Whether the job has ended. A failure that will be retried is not final."""
        return self.kind in ("succeeded", "cancelled") or (self.kind == "failed" and not self.details.get("retryable"))

    @classmethod
    def from_json(cls, result: Json) -> Self:
        ((name, details),) = result["message"].items()
        # These are the command line's names, such as `lease-returned`.
        kind = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in name)
        created = details.get("created", {})
        if isinstance(created, str):
            moment = datetime.fromisoformat(created)
        else:
            moment = datetime.fromtimestamp(int(created.get("seconds", 0)) + created.get("nanos", 0) / 1e9, UTC)
        return cls(result["id"], kind, details.get("jobId", ""), moment, details)


class EventStream:
    """A place in a job set's events. Reading goes on from there, with no gap and no repeat."""

    def __init__(self, connection: Connection, queue: str, job_set: str, after: str = "") -> None:
        self._connection = connection
        self._set_path = f"{quote(queue, safe='')}/{quote(job_set, safe='')}"
        self._last_id = after
        self._response: urllib3.BaseHTTPResponse | None = None
        self._is_interrupted = False

    def read(self, *, follow: bool) -> Iterator[Event]:
        """Gives the events so far. With `follow` it goes on until the set is closed and its last job has ended."""
        backoff = Backoff(self._connection.patience)
        while not self._is_interrupted:
            request = {"watch": follow, "fromMessageId": self._last_id}
            response = self._response = self._connection.open_stream(f"/v1/job-set/{self._set_path}", request)
            try:
                for event in self._events_in(response):
                    self._last_id = event.id
                    backoff = Backoff(self._connection.patience)
                    yield event
                if not follow:
                    return
                # A server also ends its streams when it stops.
                follow = not self._is_set_over()
            except (HTTPError, Unauthenticated):
                # The stream broke, was silent for long or outlived its token. Opening it again finds out which.
                time.sleep(REOPEN_SECONDS)
            except MusterError as error:
                backoff.pause_after(error)
            finally:
                response.close()

    def interrupt(self) -> None:
        """Makes a `read` in another thread end."""
        self._is_interrupted = True
        if self._response:
            # It fails if the response has been closed meanwhile.
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                self._response.shutdown()

    def _events_in(self, response: urllib3.BaseHTTPResponse) -> Iterator[Event]:
        rest = b""
        while not self._is_interrupted and (data := response.read1(1 << 16)):
            *lines, rest = (rest + data).split(b"\n")
            for line in map(json.loads, lines):
                if "error" in line:
                    raise error_in(line)
                yield Event.from_json(line["result"])

    def _is_set_over(self) -> bool:
        if self._is_interrupted:
            return True
        try:
            summary = self._connection.get(f"/v1/muster/job-sets/{self._set_path}/wait", {"timeoutSeconds": 0})
        except NotFound:
            return False
        return bool(summary.get("closed") and summary.get("finished"))

"""Reads the messages that `_worker` prints, and turns them, or their absence, into results and exceptions."""

import binascii
import codecs
import contextlib
import hmac
import marshal
import pickle
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from . import _worker
from ._connection import Connection
from ._errors import JobFailed, MusterError, RemoteTraceback, ResultLost
from ._events import Event
from ._output import TAIL_BYTES, OutputChunk, RunOutput, describe_failure

# The pause between two looks at a running job is a quarter of its age, within these bounds.
SHORTEST_PAUSE = 0.4
LONGEST_PAUSE = 15.0
LONGEST_PLAIN_WORD = 4096


class Message(NamedTuple):
    kind: int
    position: int
    value: bytes
    traceback: str

    def deliver(self, future: Future[Any], job_id: str) -> None:
        """Gives a future what its call returned or raised."""
        has_returned = self.kind == _worker.RETURNED
        try:
            value = pickle.loads(self.value)
        except Exception as error:
            if has_returned:
                lost = ResultLost(f"what job {job_id} returned cannot be unpickled here: {error!r}")
                lost.__cause__ = error
                future.set_exception(lost)
                return
            last_line = self.traceback.strip().splitlines()[-1]
            value = ResultLost(f"job {job_id} raised an exception that does not survive pickling: {last_line}")
        if has_returned:
            future.set_result(value)
        else:
            value.__cause__ = RemoteTraceback(f"in job {job_id}\n{self.traceback.rstrip()}")
            future.set_exception(value)


class ResultReader:
    """A place in the output of one run. What the function printed goes on to the caller's standard error."""

    def __init__(self, connection: Connection, job_id: str, key: bytes, task: int) -> None:
        self._patience = connection.patience
        self._output = RunOutput(connection, job_id, attached=True)
        self._key = key
        self._task = task
        self._created = time.monotonic()
        self._line = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.last_printed = b""
        self.is_busy = False
        # Why the latest read stopped early.
        self.error: Exception | None = None

    @property
    def gaps(self) -> list[str]:
        return self._output.gaps

    def next_look(self) -> float:
        now = time.monotonic()
        return now + min(LONGEST_PAUSE, max(SHORTEST_PAUSE, (now - self._created) / 4))

    def read(self, *, has_succeeded: bool) -> Iterator[Message]:
        """Gives the new messages. Only those of a job that succeeded are worth waiting for an executor that is away."""
        self.error = None
        deadline = time.monotonic() + self._patience
        try:
            while True:
                for chunk in self._output.read(None if has_succeeded else 0):
                    yield from self._parse(chunk)
                if not has_succeeded or self._output.is_finished or time.monotonic() > deadline:
                    return
                time.sleep(0.02)
        except Exception as error:
            self.error = error

    def _parse(self, chunk: OutputChunk) -> Iterator[Message]:
        if chunk.stream == "stderr":
            self._print(chunk.data)
            return
        self._line += chunk.data
        if b"\n" not in chunk.data:
            return
        *lines, self._line = self._line.split(b"\n")
        for line in map(bytes, lines):
            # Kubernetes gives both streams as one, so a message may follow printed text.
            printed, marker, encoded = line.rpartition(_worker.MARKER)
            if marker and (message := self._verify(encoded)):
                self._print(printed)
                yield message
            # A long line without a space is the rest of a message whose start is no longer kept.
            elif len(line) < LONGEST_PLAIN_WORD or b" " in encoded:
                self._print(line + b"\n")

    def _verify(self, encoded: bytes) -> Message | None:
        try:
            tagged = binascii.a2b_base64(encoded)
        except binascii.Error:
            return None
        tag, message = tagged[: _worker.TAG_BYTES], tagged[_worker.TAG_BYTES :]
        if not hmac.compare_digest(tag, _worker.tag_of(self._key, self._task, message)):
            return None
        return Message(*marshal.loads(message))

    def _print(self, data: bytes) -> None:
        if data:
            self.last_printed = (self.last_printed + data)[-TAIL_BYTES:]
            # The caller's standard error may be closed or absent, which must not cost a result.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(self._decoder.decode(data))


def missing_result(function_name: str, ending: Event, reader: ResultReader | None) -> MusterError:
    """Says why a job that has ended left calls without a result."""
    job_id = ending.job_id
    if ending.kind != "succeeded":
        exit_code = next(iter(ending.details.get("exitCodes", {}).values()), None)
        printed = reader.last_printed if reader else b""
        message = describe_failure(f"job {job_id} of {function_name}", ending.kind, ending.reason, printed)
        return JobFailed(message, job_id, ending.kind, ending.reason, exit_code)
    if reader and reader.error:
        return ResultLost(f"cannot read the result of job {job_id}: {reader.error}")
    if reader and reader.gaps:
        return ResultLost(f"the result of job {job_id} is lost: {reader.gaps[0]}. Write large results to files")
    return ResultLost(f"job {job_id} exited before {function_name} returned")

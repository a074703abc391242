"""Reads what a job has printed. The output is on the job's executor, and each run of the job has its own."""

import base64
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ._connection import Connection, Json

TAIL_LINES = 10
TAIL_BYTES = 4000


class OutputChunk(NamedTuple):
    """A piece of output, which may end in the middle of a line or of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


class Output(NamedTuple):
    stdout: bytes
    stderr: bytes


class RunOutput:
    """A place in the output of one run: the one that is named, or else the latest at the first read."""

    def __init__(
        self, connection: Connection, job_id: str, run_id: str = "", *, follow: bool = False, attached: bool = False
    ) -> None:
        self._connection = connection
        self._path = f"/v1/muster/jobs/{job_id}/output"
        self._flags = {name: "true" for name, is_set in [("follow", follow), ("attached", attached)] if is_set}
        self._offset = 0
        self.run_id = run_id
        self.is_finished = False
        # Sentences about output that is missing.
        self.gaps: list[str] = []

    def read(self, patience: float | None = None) -> Iterator[OutputChunk]:
        """Gives what the run has printed since the last read."""
        while True:
            query = {"runId": self.run_id, "offset": self._offset, **self._flags}
            piece = self._connection.get(self._path, query, patience=patience)
            self.run_id = piece.get("runId", "")
            self._offset = int(piece.get("nextOffset", 0))
            if "droppedBytes" in piece:
                self.gaps.append(f"{piece['droppedBytes']} bytes of output are no longer kept")
            self.gaps += [gap for gap in piece.get("gaps", []) if gap not in self.gaps]
            if "data" not in piece:
                self.is_finished = piece.get("finished", False)
                return
            yield from _chunks_in(piece)


def _chunks_in(piece: Json) -> Iterator[OutputChunk]:
    data = base64.b64decode(piece["data"])
    position = 0
    for stderr in piece.get("stderrRanges", []):
        start = stderr.get("start", 0)
        if position < start:
            yield OutputChunk("stdout", data[position:start])
        position = stderr["end"]
        yield OutputChunk("stderr", data[start:position])
    if position < len(data):
        yield OutputChunk("stdout", data[position:])


def describe_failure(name: str, state: str, reason: str, printed: bytes) -> str:
    """Words the message of a `JobFailed`. It ends with the last lines that the job printed, which often say why."""
    ending = "failed" if state == "failed" else f"was {state}"
    lines = printed[-TAIL_BYTES:].decode(errors="replace").splitlines()[-TAIL_LINES:]
    return "\n    ".join([f"{name} {ending}" + (f": {reason}" if reason else ""), *lines])

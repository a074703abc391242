"""The calls that take a list of jobs and arrays, for lists of any length."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ._connection import READ_SECONDS, Connection, Json
from ._status import Status

IDS_PER_CALL = 10_000
LONGEST_WAIT_SECONDS = READ_SECONDS // 2


def change(connection: Connection, verb: str, ids: Sequence[str], **fields: Any) -> int:
    """Returns how many jobs the verb has changed."""
    return sum(int(answer.get("changed", 0)) for answer in _call(connection, verb, ids, fields))


def statuses(connection: Connection, ids: Sequence[str]) -> list[Status]:
    return _statuses_in(_call(connection, "status", ids, {}))


def wait(connection: Connection, ids: Sequence[str], timeout: float | None, *, for_any: bool) -> list[Status]:
    """Returns the statuses once all have ended, or one has with `for_any`, or else at the timeout."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        remaining = max(0, deadline - time.monotonic())
        # The server waits only for whole seconds, and only for the ids of one call.
        seconds = int(min(remaining, LONGEST_WAIT_SECONDS)) if len(ids) <= IDS_PER_CALL else 0
        fields = {"timeoutSeconds": seconds, "any": for_any}
        found = _statuses_in(_call(connection, "wait", ids, fields, min(remaining, connection.patience)))
        ended = [status.has_ended for status in found]
        if all(ended) or (for_any and any(ended)) or time.monotonic() >= deadline:
            return found
        if not seconds:
            time.sleep(min(remaining, 0.05 + len(ids) / IDS_PER_CALL))


def _call(
    connection: Connection, verb: str, ids: Sequence[str], fields: Json, patience: float | None = None
) -> Iterator[Json]:
    for start in range(0, len(ids), IDS_PER_CALL):
        request = {"ids": list(ids[start : start + IDS_PER_CALL]), **fields}
        yield connection.post(f"/v1/muster/jobs/{verb}", request, patience=patience)


def _statuses_in(answers: Iterator[Json]) -> list[Status]:
    return [Status.from_json(target) for answer in answers for target in answer["targets"]]

"""Groups an `Executor`'s calls into *batches*, one for each job, and packs them into the files that `_worker` reads."""

import io
import itertools
import marshal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from importlib import resources
from types import CodeType
from typing import Any, NamedTuple, Self

import cloudpickle

from . import _worker
from ._events import Event
from ._results import ResultReader

# `-c` puts the job's directory first on the path. It goes, since other users may be able to write modules there.
BOOTSTRAP = "import os,sys;sys.path[:]=filter(None,sys.path);exec(open(os.environ['MUSTER_FILES']+'/worker').read())"
WORKER_SOURCE = resources.files(__package__).joinpath("_worker.py").read_bytes()
KEY_BYTES = 32

# Each task of an array gets the files of all, so an array has no more arguments than this, unless one batch does.
ARRAY_BYTES = 256 << 10
# On Kubernetes a job's files may have twice this size, and the function is among them.
BATCH_BYTES = 512 << 10


@dataclass(frozen=True)
class Function:
    name: str
    pickled: bytes
    # After so many seconds a job hands back the calls that it has not started. Zero means never.
    time_slice: float
    # Where the job looks for the function's modules.
    path: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., object], path: tuple[str, ...], time_slice: float = 0) -> Self:
        file = io.BytesIO()
        _FunctionPickler(file).dump(function)
        return cls(str(getattr(function, "__name__", type(function).__name__)), file.getvalue(), time_slice, path)


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the names of source files, which cloudpickle leaves out, so that a job's traceback shows its lines."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class Call(NamedTuple):
    pickled_arguments: bytes
    future: Future[Any]


class Batch:
    """The calls that one job makes."""

    def __init__(self, function: Function, calls: Sequence[Call], *, is_alone: bool = False) -> None:
        self.function = function
        # The calls that still wait for this job, by their position in it.
        self.calls = dict(enumerate(calls))
        # Its one future comes from `submit`, so the user can see whether it is running.
        self.is_alone = is_alone
        self.is_abandoned = False
        self.job_id = ""
        self.key = b""
        self.task = 0
        # This reads the job's latest run, once it has one.
        self.reader: ResultReader | None = None
        self.ending: Event | None = None

    def mark_running(self) -> None:
        if self.is_alone and self.calls and not self.calls[0].future.running():
            self.calls[0].future.set_running_or_notify_cancel()

    def take_calls(self, start: int = 0) -> list[Call]:
        """Removes the calls from this position on."""
        return [self.calls.pop(position) for position in list(self.calls) if position >= start]


def split(calls: Sequence[Call], size: int) -> Iterator[list[Call]]:
    """Gives batches of `size` calls, or of fewer where their arguments are large."""
    batch: list[Call] = []
    batch_bytes = 0
    for call in calls:
        batch_bytes += len(call.pickled_arguments)
        if batch and (len(batch) == size or batch_bytes > BATCH_BYTES):
            yield batch
            batch = []
            batch_bytes = len(call.pickled_arguments)
        batch.append(call)
    if batch:
        yield batch


def take_array(waiting: deque[Batch]) -> list[Batch]:
    """Removes as many batches from the front as one array holds, and leaves out those that were cancelled."""
    batches: list[Batch] = []
    total_bytes = 0
    while waiting:
        total_bytes += sum(len(call.pickled_arguments) for call in waiting[0].calls.values())
        if batches and total_bytes > ARRAY_BYTES:
            break
        if (batch := waiting.popleft()).calls:
            batches.append(batch)
    return batches


def job_files(batches: Sequence[Batch], key: bytes) -> dict[str, bytes]:
    """The batches have one function, and become the tasks of one array."""
    function = batches[0].function
    parts = [marshal.dumps([call.pickled_arguments for call in batch.calls.values()]) for batch in batches]
    offsets = itertools.accumulate(map(len, parts), initial=_worker.OFFSET_BYTES * (len(parts) + 1))
    settings = {
        "version": f"{sys.version_info.major}.{sys.version_info.minor}",
        "path": function.path,
        "key": key,
        "is_array": len(batches) > 1,
        "time_slice": function.time_slice,
    }
    return {
        "worker": WORKER_SOURCE,
        "settings": marshal.dumps(settings),
        "function": function.pickled,
        "batches": b"".join([*(offset.to_bytes(_worker.OFFSET_BYTES, "big") for offset in offsets), *parts]),
    }

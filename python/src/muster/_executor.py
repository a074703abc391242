"""Runs functions as jobs, behind the interface of `concurrent.futures`."""

import atexit
import concurrent.futures
import math
import os
import sys
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack, cast

import cloudpickle

from ._batches import Batch, Call, Function, split
from ._client import Client
from ._dispatcher import Dispatcher
from ._options import CommandOptions, JobOptions, check_names

P = ParamSpec("P")
T = TypeVar("T")

# `map` starts with this many jobs. Each hands back the calls that it has not started when its slice is over.
FIRST_JOBS = 16
SLICE_SECONDS = 1.0

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Executor(concurrent.futures.Executor):
    """Runs each call in a job, with the directory and the environment that the caller has now.

    The options apply to every job. `python` is the interpreter on the nodes, which must have the caller's minor
    version. It is the caller's own by default, or `python3` in an `image`.

    What a function raises is raised by its future, with a `RemoteTraceback` as its cause. If its job dies, the future
    raises `JobFailed`. What it prints appears on the caller's standard error.
    """

    def __init__(self, client: Client | None = None, *, python: str | None = None, **options: Unpack[JobOptions]):
        check_names(options, JobOptions)
        if not isinstance(client, Client | None):
            raise TypeError("the first argument is a muster.Client; the scheduler decides how many calls run at once")
        client = client or Client()
        # A wrong address or token should fail here, and not in the first future.
        client.whoami()

        self.queue = options.get("queue") or "default"
        self.job_set = options.get("job_set") or f"python-{uuid.uuid4().hex[:12]}"
        command = cast(CommandOptions, {**options, "queue": self.queue, "job_set": self.job_set})
        command.setdefault("environment", dict(os.environ))
        # An attached job waits for its reader, so that no result is too large for what its executor keeps.
        command["annotations"] = {**(options.get("annotations") or {}), "muster/attached": "true"}
        if options.get("image"):
            python = python or "python3"
            self._shared_path = slice(0)
        else:
            command["directory"] = os.path.abspath(options.get("directory") or ".")
            # Another interpreter has packages of its own, and needs only the modules beside the caller's script.
            self._shared_path = slice(1 if python else None)
        self._dispatcher = Dispatcher(client, python or sys.executable, command)
        _dispatchers.add(self._dispatcher)
        weakref.finalize(self, self._dispatcher.close).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Runs one call in a job of its own. The future can be cancelled until the job is given a node."""
        future = _JobFuture[T]()
        batches = []
        try:
            call = Call(cloudpickle.dumps((args, kwargs)), future)
            batches.append(Batch(Function.of(fn, self._module_path()), [call], is_alone=True))
            future.withdraw = partial(self._dispatcher.withdraw, batches[0])
        except Exception as error:
            future.set_exception(error)
        self._dispatcher.add(batches)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
    ) -> Iterator[T]:
        """Submits all calls at once, and gives their results in order.

        By default a job makes as many calls as it can start in about a second, so quick calls share a job and slow
        ones each get their own. With `chunksize`, a job makes that many calls.

        If a call raises, the timeout passes or the iterator is closed, the jobs that have not started are cancelled.
        """
        if chunksize is not None and chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        function = Function.of(fn, self._module_path(), 0 if chunksize else SLICE_SECONDS)
        calls = [Call(cloudpickle.dumps((arguments, {})), Future()) for arguments in zip(*iterables, strict=False)]
        size = chunksize or math.ceil(len(calls) / FIRST_JOBS)
        self._dispatcher.add([Batch(function, part) for part in split(calls, size)])
        # They are taken from the end, so that no result is kept after it has been given.
        return _results(self._dispatcher, function, [call.future for call in reversed(calls)], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. Ctrl-C during the wait cancels all jobs, as it would end a pool's processes."""
        if cancel_futures:
            self._dispatcher.abandon()
        self._dispatcher.close()
        if wait:
            _finish(self._dispatcher, is_interrupted=False)

    def terminate(self) -> None:
        """Shuts down at once, and cancels the running jobs too."""
        _finish(self._dispatcher, is_interrupted=True)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _finish(self._dispatcher, is_interrupted=isinstance(error, KeyboardInterrupt))

    def _module_path(self) -> tuple[str, ...]:
        """This is read for each call, since a notebook adds to it long after it has made its executor."""
        return tuple(map(os.path.abspath, sys.path[self._shared_path]))


class _JobFuture(Future[T]):
    """A future whose cancellation depends on the server, which alone knows whether the job has started."""

    withdraw: Callable[[], None]

    def cancel(self) -> bool:
        if not self.running() and not self.done():
            self.withdraw()
        return self.cancelled()


def _results(
    dispatcher: Dispatcher, function: Function, futures: list[Future[T]], deadline: float | None
) -> Iterator[T]:
    try:
        while futures:
            futures[-1].exception(None if deadline is None else deadline - time.monotonic())
            yield futures.pop().result()
    finally:
        if futures:
            dispatcher.abandon(function)


def _finish(dispatcher: Dispatcher, *, is_interrupted: bool) -> None:
    dispatcher.close()
    try:
        if is_interrupted:
            dispatcher.terminate()
        dispatcher.join()
    except KeyboardInterrupt:
        if not is_interrupted:
            _finish(dispatcher, is_interrupted=True)
        raise


@atexit.register
def _finish_all() -> None:
    """A program waits for its calls before it exits, as with the standard executors, unless Ctrl-C has ended it."""
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    for dispatcher in list(_dispatchers):
        _finish(dispatcher, is_interrupted=is_interrupted)

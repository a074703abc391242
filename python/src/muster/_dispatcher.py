"""Takes the calls of an `Executor` to jobs, and their results back to its futures.

One thread owns all state, and other threads give it work through its inbox. It submits the batches that have gathered
as one array. A second thread follows the job set's events, and a few more read the output of jobs: when one ends, and
now and then while it runs.
"""

import contextlib
import heapq
import itertools
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import partial

from . import _selection, _worker
from ._batches import BOOTSTRAP, KEY_BYTES, Batch, Call, Function, job_files, split, take_array
from ._client import Client
from ._errors import ApiError, JobFailed, MusterError
from ._events import Event, EventStream
from ._options import CommandOptions
from ._results import Message, ResultReader, missing_result

READER_THREADS = 4


class Dispatcher:
    def __init__(self, client: Client, python: str, options: CommandOptions) -> None:
        self._client = client
        self._connection = client._connection
        self._python = python
        self._options = options
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._reads: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._unsent: dict[Function, deque[Batch]] = {}
        self._sent: dict[str, Batch] = {}
        self._next_looks: list[tuple[float, int, Batch, ResultReader]] = []
        self._look_numbers = itertools.count()
        self._events = EventStream(self._connection, options["queue"], options["job_set"])
        self._has_jobs = threading.Event()
        self._is_closing = False
        # This guards `is_stopped`, so that nothing is put into an inbox that nobody reads any more.
        self._lock = threading.RLock()
        self.is_stopped = False
        self.failure: BaseException | None = None

        # Python starts no threads while it exits, and calls may still be under way then, so all start now.
        self._thread = threading.Thread(target=self._work, name="muster-dispatcher", daemon=True)
        self._thread.start()
        threading.Thread(target=self._follow_events, name="muster-events", daemon=True).start()
        for _ in range(READER_THREADS):
            threading.Thread(target=self._serve_reads, name="muster-output", daemon=True).start()

    # These methods are for other threads.

    def add(self, batches: Sequence[Batch]) -> None:
        with self._lock:
            if self.failure:
                raise BrokenExecutor(f"the executor has stopped: {self.failure}") from self.failure
            if self._is_closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._inbox.put(partial(self._enqueue, batches))

    def withdraw(self, batch: Batch) -> None:
        """Cancels the batch unless its job has started, and returns when it is known which."""
        if threading.current_thread() is self._thread:
            # A future's callback is cancelling another, which may still be in the inbox.
            self._withdraw([batch])
            return
        done = threading.Event()

        def withdraw_and_tell() -> None:
            try:
                self._withdraw([batch])
            finally:
                done.set()

        with self._lock:
            if self.is_stopped:
                return
            self._inbox.put(withdraw_and_tell)
        done.wait()

    def abandon(self, function: Function | None = None) -> None:
        """Cancels the calls that have not started: those of one `map`, or all. This does not wait."""
        self._inbox.put(lambda: self._withdraw(self._batches(function)))

    def terminate(self) -> None:
        """Cancels all jobs, also those that are running."""
        self._inbox.put(self._terminate)

    def close(self) -> None:
        """Takes no more calls. The threads end when the last future is done."""
        with self._lock:
            self._is_closing = True
            self._inbox.put(lambda: None)

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()

    # The dispatcher's own thread.

    def _work(self) -> None:
        try:
            while self._step():
                pass
        except BaseException as error:
            self._break(error)
        finally:
            self._events.interrupt()
            self._has_jobs.set()
            for _ in range(READER_THREADS):
                self._reads.put(None)

    def _step(self) -> bool:
        """Does all that is in the inbox before it submits, so that calls which come together share an array."""
        with self._lock:
            self.is_stopped = self._is_closing and self._inbox.empty() and not self._unsent and not self._sent
            if self.is_stopped:
                return False
        if not self._unsent:
            pause = max(0, self._next_looks[0][0] - time.monotonic()) if self._next_looks else None
            with contextlib.suppress(queue.Empty):
                self._inbox.get(timeout=pause)()
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()
        if self._unsent:
            self._submit_array()
        while self._next_looks and self._next_looks[0][0] <= time.monotonic():
            _, _, batch, reader = heapq.heappop(self._next_looks)
            if batch.reader is reader and batch.calls:
                self._start_read(batch, reader)
        return True

    def _enqueue(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._unsent.setdefault(batch.function, deque()).append(batch)

    def _submit_array(self) -> None:
        function, waiting = next(iter(self._unsent.items()))
        batches = take_array(waiting)
        if not waiting:
            del self._unsent[function]
        try:
            if batches:
                self._submit(batches)
        except BaseException as error:
            for batch in batches:
                self._fail(batch, error)
            # A refusal concerns only these calls.
            if not isinstance(error, ApiError):
                raise

    def _submit(self, batches: list[Batch]) -> None:
        key = os.urandom(KEY_BYTES)
        options: CommandOptions = {**self._options, "files": job_files(batches, key)}
        if len(batches) > 1:
            options["array"] = range(len(batches))
        # The function's name is there for whoever lists the jobs.
        job = self._client.submit([self._python, "-c", BOOTSTRAP, batches[0].function.name], **options)
        ids = [task.id for task in job.tasks()] if job.task_count else [job.id]
        for task, (batch, job_id) in enumerate(zip(batches, ids, strict=True)):
            batch.job_id = job_id
            batch.key = key
            batch.task = task
            self._sent[job_id] = batch
        self._has_jobs.set()

    def _on_event(self, event: Event) -> None:
        batch = self._sent.get(event.job_id)
        if batch is None:
            return
        if event.kind == "leased":
            batch.mark_running()
            batch.reader = ResultReader(self._connection, batch.job_id, batch.key, batch.task)
            self._look_later(batch, batch.reader)
            return
        batch.ending = event
        if batch.reader:
            self._start_read(batch, batch.reader)
        else:
            self._fail(batch, missing_result(batch.function.name, event, None))

    def _look_later(self, batch: Batch, reader: ResultReader) -> None:
        heapq.heappush(self._next_looks, (reader.next_look(), next(self._look_numbers), batch, reader))

    def _start_read(self, batch: Batch, reader: ResultReader) -> None:
        if not reader.is_busy:
            reader.is_busy = True
            self._reads.put(partial(self._read, batch, reader, batch.ending))

    def _on_message(self, batch: Batch, message: Message) -> None:
        if message.kind == _worker.HANDED_BACK:
            calls = batch.take_calls(message.position)
            if batch.is_abandoned:
                _cancel(calls)
            else:
                # A little less than fitted into this job's slice, so that the next jobs need not hand back again.
                size = max(1, (message.position - 1) * 3 // 4)
                self._enqueue(Batch(batch.function, part) for part in split(calls, size))
        elif call := batch.calls.pop(message.position, None):
            message.deliver(call.future, batch.job_id)
        if not batch.calls:
            self._sent.pop(batch.job_id, None)

    def _on_read(self, batch: Batch, reader: ResultReader, ending: Event | None) -> None:
        """`ending` is what was known when the read began, so with one the read has seen all that there is."""
        reader.is_busy = False
        if not batch.calls or batch.reader is not reader:
            return
        if ending:
            self._fail(batch, missing_result(batch.function.name, ending, reader))
        elif batch.ending:
            self._start_read(batch, reader)
        else:
            self._look_later(batch, reader)

    def _batches(self, function: Function | None = None) -> list[Batch]:
        batches = [*self._sent.values(), *itertools.chain.from_iterable(self._unsent.values())]
        return [batch for batch in batches if function is None or batch.function is function]

    def _withdraw(self, batches: list[Batch]) -> None:
        """A future that says it was cancelled must never run. So its job is held first, and then looked at."""
        batches = [batch for batch in batches if batch.calls]
        ids = [batch.job_id for batch in batches if batch.job_id and not batch.reader and not batch.ending]
        # A journal at level 1 has no holds, which leaves a moment in which a job can start and is then stopped.
        with contextlib.suppress(ApiError):
            _selection.change(self._connection, "hold", ids)
        jobs = [status.job for status in _selection.statuses(self._connection, ids) if status.job]
        never_run = {job.id for job in jobs if not job.runs}
        _selection.change(self._connection, "cancel", list(never_run), reason="its future was cancelled")
        _selection.change(self._connection, "release", [job.id for job in jobs if job.runs and job.held])
        for batch in batches:
            batch.is_abandoned = True
            if not batch.job_id or batch.job_id in never_run:
                _cancel(self._take_calls(batch))
            else:
                batch.mark_running()

    def _terminate(self) -> None:
        reason = "the executor was terminated"
        _selection.change(self._connection, "cancel", list(self._sent), reason=reason)
        for batch in self._batches():
            if batch.reader:
                message = f"job {batch.job_id} was cancelled: {reason}"
                self._fail(batch, JobFailed(message, batch.job_id, "cancelled", reason, None))
            else:
                _cancel(self._take_calls(batch))

    def _break(self, error: BaseException) -> None:
        """Fails every future, since nothing would ever complete them."""
        with self._lock:
            self.failure = error
            self.is_stopped = True
        ids = list(self._sent)
        while True:
            for batch in self._batches():
                self._fail(batch, error)
            if self._inbox.empty():
                break
            with contextlib.suppress(Exception):
                self._inbox.get()()
        with contextlib.suppress(MusterError):
            _selection.change(self._connection, "cancel", ids, reason="the executor that submitted it has stopped")

    def _fail(self, batch: Batch, error: BaseException) -> None:
        for call in self._take_calls(batch):
            call.future.set_exception(error)

    def _take_calls(self, batch: Batch) -> list[Call]:
        self._sent.pop(batch.job_id, None)
        return batch.take_calls()

    # The other threads.

    def _follow_events(self) -> None:
        self._has_jobs.wait()
        try:
            for event in self._events.read(follow=True):
                if event.kind == "leased" or event.is_final:
                    self._inbox.put(partial(self._on_event, event))
        except Exception as error:
            self._inbox.put(partial(_raise, error))

    def _serve_reads(self) -> None:
        while read := self._reads.get():
            read()

    def _read(self, batch: Batch, reader: ResultReader, ending: Event | None) -> None:
        for message in reader.read(has_succeeded=ending is not None and ending.kind == "succeeded"):
            self._inbox.put(partial(self._on_message, batch, message))
        self._inbox.put(partial(self._on_read, batch, reader, ending))


def _cancel(calls: Iterable[Call]) -> None:
    for call in calls:
        # A subclass's own `cancel` would ask the dispatcher again. `wait` and `as_completed` need the second step.
        Future.cancel(call.future)
        call.future.set_running_or_notify_cancel()


def _raise(error: Exception) -> None:
    raise error

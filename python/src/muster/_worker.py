"""The program that a job of `muster.Executor` runs. It travels with the job, so the node needs no `muster` package.

Most of a short call's time goes into starting Python, so this imports as little as it can. It takes `_pickle` and
`_thread`, because their public wrappers would import a dozen more modules.

It reads these private files from `$MUSTER_FILES`:

- `settings`: a marshalled dictionary.
- `function`: the pickled function.
- `batches`: a table of offsets, and then for each task of the array a marshalled list of pickled arguments.

It writes one *message* on each line of standard output, and sends all that the function prints to standard error.
The caller unpickles messages, and on Kubernetes they share a stream with whatever the function prints. So each has a
tag, from a key that only the caller and the job have.
"""

import _pickle
import _thread
import binascii
import hashlib
import marshal
import os
import sys
import time

MARKER = b"muster-result "
OFFSET_BYTES = 8
TAG_BYTES = 32

# A message is a tuple of its kind, the call's position in the batch, a pickle and a traceback.
RETURNED = 0
RAISED = 1
# The job will not start the calls from this position on, so other jobs must.
HANDED_BACK = 2


def tag_of(key: bytes, task: int, message: bytes) -> bytes:
    """The tag covers the task too, so that one task's message cannot pass for another's."""
    return hashlib.blake2b(message, key=key, salt=task.to_bytes(16, "little"), digest_size=TAG_BYTES).digest()


class Worker:
    def __init__(self, key: bytes, task: int, calls: "list[bytes]") -> None:
        self.key = key
        self.task = task
        self.calls = calls
        self.pid = os.getpid()
        self.lock = _thread.allocate_lock()
        self.position = 0
        self.end = len(calls)
        self.messages = open(os.dup(1), "wb")
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def run(self, pickled_function: bytes, time_slice: float) -> None:
        started = time.monotonic()
        try:
            function = _pickle.loads(pickled_function)
        except BaseException as error:
            for position in range(self.end):
                self.send(RAISED, position, *describe(error))
            return
        if time_slice and self.end > 1:
            # Each further job would have to load the function's modules again, so slow ones earn a longer slice.
            _thread.start_new_thread(self.hand_back_after, (max(time_slice, 4 * (time.monotonic() - started)),))
        while self.position < self.end:
            try:
                arguments, keywords = _pickle.loads(self.calls[self.position])
                result = pickled(function(*arguments, **keywords))
            except BaseException as error:
                self.send(RAISED, self.position, *describe(error))
            else:
                self.send(RETURNED, self.position, result)
            with self.lock:
                self.position += 1

    def hand_back_after(self, seconds: float) -> None:
        """Runs beside the calls, so that the rest of a batch need not wait for the end of a slow one."""
        time.sleep(seconds)
        with self.lock:
            if self.position + 1 < self.end:
                self.end = self.position + 1
                self.write(HANDED_BACK, self.end, b"", "")

    def send(self, kind: int, position: int, value: bytes, traceback: str = "") -> None:
        if os.getpid() != self.pid:
            # The function has forked, and this is the child, whose value is not the call's.
            os._exit(0)
        with self.lock:
            self.write(kind, position, value, traceback)

    def write(self, kind: int, position: int, value: bytes, traceback: str) -> None:
        message = marshal.dumps((kind, position, value, traceback))
        self.messages.write(MARKER + binascii.b2a_base64(tag_of(self.key, self.task, message) + message))
        self.messages.flush()


def pickled(value: object) -> bytes:
    try:
        return _pickle.dumps(value, 5)
    except Exception:
        # Only cloudpickle can take lambdas, and instances of the classes of the caller's `__main__`.
        import cloudpickle

        return cloudpickle.dumps(value)


def describe(error: BaseException) -> "tuple[bytes, str]":
    """Returns the error's pickle, which is empty if it has none, and its traceback without this file's own frame."""
    import traceback

    text = "".join(traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next))
    try:
        return pickled(error), text
    except Exception:
        return b"", text


def read_file(name: str, start: int = 0, size: int = -1) -> bytes:
    with open(os.path.join(os.environ["MUSTER_FILES"], name), "rb") as file:
        file.seek(start)
        return file.read(size)


def main() -> None:
    settings = marshal.loads(read_file("settings"))
    version = ".".join(map(str, sys.version_info[:2]))
    if version != settings["version"]:
        sys.exit(f"the function comes from Python {settings['version']}, but {sys.executable} is Python {version}")
    sys.path[:0] = settings["path"]
    task = int(os.environ["MUSTER_ARRAY_INDEX"]) if settings["is_array"] else 0
    start, end = (
        int.from_bytes(read_file("batches", OFFSET_BYTES * at, OFFSET_BYTES), "big") for at in (task, task + 1)
    )
    calls = marshal.loads(read_file("batches", start, end - start))
    Worker(settings["key"], task, calls).run(read_file("function"), settings["time_slice"])


if __name__ == "__main__":
    main()

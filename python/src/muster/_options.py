"""The options of a submission, and the request that they become. The server checks them and gives the defaults."""

import base64
import math
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Protocol, TypedDict

from ._connection import Json
from ._sign_in import StrPath

Quantity = str | int | float
Duration = float | timedelta


class HasId(Protocol):
    @property
    def id(self) -> str: ...


class JobOptions(TypedDict, total=False):
    """Where and how a job runs. A duration is a number of seconds or a `timedelta`."""

    queue: str
    job_set: str
    cpu: Quantity
    """Cores, such as `4` or `"500m"`. The default is one."""
    memory: Quantity
    """Bytes, or a quantity such as `"8Gi"`. The job is stopped if it uses more."""
    gpus: Quantity
    resources: Mapping[str, Quantity]
    """Other resources, such as `{"amd.com/gpu": 1}`."""
    image: str
    node_selector: Mapping[str, str]
    priority: int
    """Within a queue, a lower number goes first."""
    priority_class: str
    deadline: Duration
    """How long the job may run."""
    warning_signal: str
    """A signal such as `"USR1"`, which the job gets `warning_time` before its deadline."""
    warning_time: Duration
    grace_period: Duration
    """The time between SIGTERM and SIGKILL."""
    retries: int
    directory: StrPath
    """The directory to run in. The default is the caller's."""
    environment: Mapping[str, str]
    """Takes the place of `os.environ`. It is private, and only a process under the caller's own account gets it."""
    variables: Mapping[str, str]
    """Variables that the job gets wherever it runs. They are part of the job, and so of the journal."""
    labels: Mapping[str, str]
    annotations: Mapping[str, str]


class CommandOptions(JobOptions, total=False):
    """The options of `Client.submit`."""

    script: str | bytes
    """The text of a program that travels with the job. The command then has only its arguments."""
    files: Mapping[str, bytes]
    """Private files, which the job finds in the directory `$MUSTER_FILES`."""
    array: str | Iterable[int]
    """Runs a task for each index, which is in `$MUSTER_ARRAY_INDEX`. A text is as for `muster run --array`."""
    entries: Iterable[str]
    """Runs a task for each entry, which is in `$MUSTER_ARRAY_ENTRY`. Their indexes count from 1."""
    max_running: int
    """How many of an array's tasks may be under way at once."""
    after: HasId | str | Iterable[HasId | str]
    """Jobs and arrays that must succeed first. A text is as for `muster run --after`."""
    begin: datetime
    held: bool
    stdout: StrPath
    """A pattern for the file that gets the standard output, as for `muster run --stdout`."""
    stderr: StrPath
    client_id: str
    """Submitting the same command again with this id gives the same job."""


_AS_THEY_ARE = {
    "image": "image",
    "priority": "priority",
    "priority_class": "priorityClass",
    "warning_signal": "warningSignal",
    "retries": "retries",
    "held": "held",
    "client_id": "clientId",
}
_MAPS = {"node_selector": "nodeSelector", "variables": "variables", "labels": "labels", "annotations": "annotations"}
_DURATIONS = {"deadline": "deadlineSeconds", "warning_time": "warningSeconds", "grace_period": "graceSeconds"}


def check_names(options: Mapping[str, object], known: type) -> None:
    """Python checks keywords that are declared by a `TypedDict` only in a type checker."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(known.__annotations__)}")


def run_request(words: Sequence[StrPath], options: CommandOptions) -> Json:
    """Returns a `RunCommandsRequest` with one command."""
    check_names(options, CommandOptions)
    given: Json = {name: value for name, value in options.items() if value is not None}
    command: Json = {"clientId": uuid.uuid4().hex, "words": [os.fspath(word) for word in words]}
    command |= {field: given[name] for name, field in _AS_THEY_ARE.items() if name in given}
    command |= {field: _texts(given[name]) for name, field in _MAPS.items() if name in given}
    command |= {field: whole_seconds(name, given[name]) for name, field in _DURATIONS.items() if name in given}
    command |= {name: os.fspath(given[name]) for name in ["stdout", "stderr"] if name in given}
    command |= {name: str(given[name]) for name in ["cpu", "memory"] if name in given}
    command |= _array_fields(given)
    command["resources"] = _texts(given.get("resources", {}))
    command["files"] = {name: _base64(content) for name, content in given.get("files", {}).items()}
    if given.get("gpus"):
        command["resources"]["nvidia.com/gpu"] = str(given["gpus"])
    if "script" in given:
        command["script"] = _base64(given["script"])
    if "after" in given:
        after = given["after"]
        entries = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
        command["after"] = [reference_of(entry) for entry in entries]
    if "begin" in given:
        command["begin"] = given["begin"].astimezone(UTC).isoformat()
    if "directory" in given:
        command["workingDirectory"] = os.path.abspath(given["directory"])
    else:
        command["directory"] = os.getcwd()
    if (umask := _umask()) is not None:
        command["umask"] = umask

    environment = given.get("environment", os.environ)
    return {
        "queue": given.get("queue", ""),
        "jobSet": given.get("job_set", ""),
        "environment": [_base64(f"{name}={value}") for name, value in environment.items()],
        "account": _account(),
        "commands": [command],
    }


def reference_of(job: HasId | str) -> str:
    return job if isinstance(job, str) else job.id


def whole_seconds(option: str, duration: Duration) -> int:
    """Rounds up. The server would take zero for no limit or for its default, so only a grace period may be that."""
    seconds = math.ceil(duration.total_seconds() if isinstance(duration, timedelta) else duration)
    if seconds < 0 or (seconds == 0 and option != "grace_period"):
        raise ValueError(f"{option} must be a positive time, and not {duration!r}")
    return seconds


def _array_fields(given: Json) -> Json:
    fields: Json = {}
    if "array" in given:
        fields["array"] = _index_list(given["array"])
    if "entries" in given:
        if isinstance(given["entries"], str):
            raise TypeError("entries must be a list of texts, and not one text")
        fields["arrayEntries"] = [str(entry) for entry in given["entries"]]
        # The server passes over blank lines, which in a list would lose a task without a word.
        if not all(map(str.strip, fields["arrayEntries"])):
            raise ValueError("an array's entry is blank")
    # The server would take an empty one for no array at all, and run the command once.
    if not all(fields.values()):
        raise ValueError("an array needs at least one task")
    if "max_running" in given:
        if not fields:
            raise ValueError("max_running is for an array")
        fields["array"] = f"{fields.get('array', '')}%{given['max_running']}"
    return fields


def _index_list(indexes: str | Iterable[int]) -> str:
    if isinstance(indexes, str):
        return indexes
    if isinstance(indexes, int):
        raise TypeError(f"array takes the indexes, such as range({indexes})")
    if isinstance(indexes, range) and indexes.step > 0 and indexes:
        return f"{indexes[0]}-{indexes[-1]}:{indexes.step}"
    return ",".join(map(str, indexes))


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}


def _base64(content: str | bytes) -> str:
    return base64.b64encode(os.fsencode(content) if isinstance(content, str) else content).decode()


def _umask() -> int | None:
    """Only Linux tells it. `os.umask` would change it for a moment, also for the caller's other threads."""
    try:
        with open("/proc/self/status", "rb") as status:
            return next((int(line.split()[1], 8) for line in status if line.startswith(b"Umask:")), None)
    except OSError:
        return None


def _account() -> str:
    if os.name != "posix":
        return os.environ.get("USERNAME", "")
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())

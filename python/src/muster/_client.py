"""The client, which submits commands and acts on many jobs at once."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Unpack

from . import _selection
from ._connection import Connection, Json
from ._errors import FailedPrecondition, MusterWarning
from ._events import Event, EventStream
from ._job import Job, find_job
from ._options import CommandOptions, reference_of, run_request
from ._sign_in import StrPath, resolve
from ._status import Status


class Client:
    """A client of one Muster cell. Threads may share it.

    Each argument that is left out comes from the command line's variable of that name, such as `MUSTER_SERVER`, and
    then from armadactl's context. `server` may list several replicas, with commas between them.

    The first call fails at once if no server is there. If the server goes away later, calls and streams keep trying
    for `patience` seconds.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        token_file: StrPath | None = None,
        user: str | None = None,
        password: str | None = None,
        ca_cert: StrPath | None = None,
        client_cert: StrPath | None = None,
        client_key: StrPath | None = None,
        context: str | None = None,
        armadactl_config: StrPath | None = None,
        patience: float = 60,
    ) -> None:
        settings = resolve(
            server=server,
            context=context,
            armadactl_config=armadactl_config,
            token=token,
            token_file=token_file,
            user=user,
            password=password,
            ca_cert=ca_cert,
            client_cert=client_cert,
            client_key=client_key,
        )
        self._connection = Connection(settings, patience)

    def whoami(self) -> str:
        """Returns the name that the server knows the caller by."""
        return self._connection.get("/v1/muster/whoami")["name"]

    def submit(self, command: str | Sequence[StrPath] = (), **options: Unpack[CommandOptions]) -> Job:
        """Submits a job or an array, which runs in the caller's directory and environment as `muster run` does.

        `command` is a program with its arguments, or one text for `/bin/sh`.
        """
        return self._run(run_request(_words(command, options), options))[0]

    def submit_gang(
        self, size: int, command: str | Sequence[StrPath] = (), **options: Unpack[CommandOptions]
    ) -> list[Job]:
        """Submits copies of a command that start together or not at all."""
        if size < 1:
            raise ValueError("a gang needs at least one member")
        request = run_request(_words(command, options), options)
        request["commands"][0]["gangSize"] = size
        return self._run(request)

    def job(self, reference: str) -> Job:
        """Finds a job or an array by its id or the start of it, or a task by `ARRAY:INDEX`."""
        return find_job(self._connection, reference)

    def status(self, jobs: Iterable[Job | str]) -> list[Status]:
        return _selection.statuses(self._connection, _references(jobs))

    def wait(
        self, jobs: Iterable[Job | str], timeout: float | None = None, *, until: Literal["all", "any"] = "all"
    ) -> list[Status]:
        """Returns each job's status, in order, once they have ended or `timeout` seconds have passed."""
        if until not in ("all", "any"):
            raise ValueError(f"until must be 'all' or 'any', and not {until!r}")
        return _selection.wait(self._connection, _references(jobs), timeout, for_any=until == "any")

    def cancel(self, jobs: Iterable[Job | str], reason: str = "") -> int:
        """Returns how many jobs were cancelled, which leaves out those that had ended."""
        return _selection.change(self._connection, "cancel", _references(jobs), reason=reason)

    def events(self, job_set: str, *, queue: str = "default", after: str = "", follow: bool = True) -> Iterator[Event]:
        """Gives the events of a job set, from the first or `after` the one with that id.

        With `follow` it waits for more, until the set has been closed and its last job has ended.
        """
        return EventStream(self._connection, queue, job_set, after).read(follow=follow)

    def _run(self, request: Json) -> list[Job]:
        try:
            answer = self._connection.post("/v1/muster/commands", request)
        except FailedPrecondition as error:
            if "keeps no secrets" not in str(error) or not request["environment"]:
                raise
            jobs = self._run({**request, "environment": []})
            warnings.warn(f"the job runs without your environment: {error}", MusterWarning, stacklevel=3)
            return jobs
        (submitted,) = answer["commands"]
        task_count = submitted.get("taskCount", 0)
        return [Job(id, answer["queue"], answer["jobSet"], task_count, self._connection) for id in submitted["jobIds"]]


def _words(command: str | Sequence[StrPath], options: CommandOptions) -> Sequence[StrPath]:
    if not isinstance(command, str):
        return command
    if options.get("script") is not None:
        raise TypeError("with a script, the command must be the list of its arguments")
    return ["/bin/sh", "-c", command]


def _references(jobs: Iterable[Job | str]) -> list[str]:
    if isinstance(jobs, str):
        raise TypeError("jobs must be a list of jobs or ids, and not one text")
    return [reference_of(job) for job in jobs]

"""A client for Muster, the batch scheduler.

`Client` runs commands and arrays, and gives a `Job` for each. `Executor` runs functions, behind the interface of
`concurrent.futures`. `muster.dask` starts Dask's workers as jobs. All of them find their server and sign in as the
command line does.

    job = muster.Client().submit(["python", "train.py"], cpu=4, memory="8Gi")
    job.wait()

    with muster.Executor() as executor:
        squares = list(executor.map(lambda x: x * x, range(10_000)))
"""

from ._client import Client
from ._errors import (
    AlreadyExists,
    ApiError,
    ConfigurationError,
    FailedPrecondition,
    InvalidArgument,
    JobFailed,
    MusterError,
    MusterWarning,
    NotFound,
    PermissionDenied,
    RemoteTraceback,
    ResultLost,
    Unauthenticated,
    Unavailable,
    Unreachable,
)
from ._events import Event
from ._executor import Executor
from ._job import Job
from ._options import CommandOptions, JobOptions
from ._output import Output, OutputChunk
from ._status import JobSummary, Status

__all__ = [
    "AlreadyExists",
    "ApiError",
    "Client",
    "CommandOptions",
    "ConfigurationError",
    "Event",
    "Executor",
    "FailedPrecondition",
    "InvalidArgument",
    "Job",
    "JobFailed",
    "JobOptions",
    "JobSummary",
    "MusterError",
    "MusterWarning",
    "NotFound",
    "Output",
    "OutputChunk",
    "PermissionDenied",
    "RemoteTraceback",
    "ResultLost",
    "Status",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
]

"""Everything that this package raises, beside Python's own `TypeError`, `ValueError` and `TimeoutError`."""


class MusterError(Exception):
    """The base of this package's errors."""


class MusterWarning(UserWarning):
    """A call went on without something, such as output that is no longer kept."""


class ConfigurationError(MusterError):
    """The server's address, a certificate or the credentials cannot be used."""


class Unreachable(MusterError, ConnectionError):
    """No server answered. A call that fails in this way may still have taken effect."""


class ApiError(MusterError):
    """The server refused a call. The subclasses are named after the gRPC codes."""


class InvalidArgument(ApiError):
    """The request is wrong, such as a quantity that cannot be read."""


class NotFound(ApiError):
    """There is no such job or queue, or none that the caller may see."""


class AlreadyExists(ApiError):
    """The `client_id` belongs to a job that differs."""


class PermissionDenied(ApiError):
    """The caller lacks a permission."""


class FailedPrecondition(ApiError):
    """The request is right, but the server or the job is in no state for it."""


class Unimplemented(ApiError):
    """The server lacks the call, as a replica with other roles or an older release does."""


class Unavailable(ApiError):
    """The server is overloaded, or cannot reach something that it needs."""


class Unauthenticated(ApiError):
    """The server wants credentials, or does not accept these."""


_BY_GRPC_CODE: dict[int, type[ApiError]] = {
    3: InvalidArgument,
    5: NotFound,
    6: AlreadyExists,
    7: PermissionDenied,
    9: FailedPrecondition,
    12: Unimplemented,
    14: Unavailable,
    16: Unauthenticated,
}


def api_error(grpc_code: int, message: str) -> ApiError:
    return _BY_GRPC_CODE.get(grpc_code, ApiError)(message)


class JobFailed(MusterError):
    """A job ended without success. `exit_code` is `None` if its program never ran to an exit."""

    def __init__(self, message: str, job_id: str, state: str, reason: str, exit_code: int | None) -> None:
        # All of them go into `args`, so that the error can be pickled.
        super().__init__(message, job_id, state, reason, exit_code)
        self.job_id = job_id
        self.state = state
        self.reason = reason
        self.exit_code = exit_code

    def __str__(self) -> str:
        return str(self.args[0])


class ResultLost(MusterError):
    """A function ran, but what it returned or raised cannot be had."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a function raised in its job. Its text is the traceback from there."""

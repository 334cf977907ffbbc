"""The package's exceptions. Each also derives from the built-in one that matches it."""


class Error(Exception):
    """The base of every error that replayring raises."""


class InvalidArgument(Error, ValueError):
    """The request can never succeed."""


class NotFound(Error, LookupError):
    """There is no such table, or the steps are overwritten or not yet written."""


class Timeout(Error, TimeoutError):
    """A wait ran out. The message says what it was for."""


class Unavailable(Error, ConnectionError):
    """The server cannot be reached, or has stopped."""


class ResourceExhausted(Error):
    """It would not fit in memory or on the disk, or is past one of the server's limits."""


class PermissionDenied(Error):
    """The token is missing or wrong, or its roles don't allow the call."""


class FailedPrecondition(Error):
    """The request does not fit the present state, such as a lease that is taken or a writer that is closed."""


class DataLoss(Error):
    """Steps that the server had acknowledged are gone, or every checkpoint is damaged."""


_BY_CODE: dict[str, type[Exception]] = {
    "INVALID_ARGUMENT": InvalidArgument,
    "NOT_FOUND": NotFound,
    "DEADLINE_EXCEEDED": Timeout,
    "UNAVAILABLE": Unavailable,
    "RESOURCE_EXHAUSTED": ResourceExhausted,
    "PERMISSION_DENIED": PermissionDenied,
    "FAILED_PRECONDITION": FailedPrecondition,
    "DATA_LOSS": DataLoss,
    "OUT_OF_RANGE": StopIteration,  # A closed stream.
}

for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = "replayring"  # The name that tracebacks show, and that pickle imports.


def from_status(code: str, message: str) -> Exception:
    """The exception for a C++ status. Called from the extension module."""
    return _BY_CODE.get(code, Error)(message)

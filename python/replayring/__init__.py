"""A replay buffer for reinforcement learning, run as a service."""

from replayring import _after_import, _arrays, _core, _pytrees  # noqa: F401 (the extension module calls into _arrays)
from replayring._batch import Batch, Transitions
from replayring._client import Client, connect
from replayring._errors import (
    DataLoss,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Timeout,
    Unavailable,
)
from replayring._gpu import GpuArray
from replayring._samplers import Prioritized, Queue, SamplesPerInsert, Stack
from replayring._server import Server
from replayring._stream import Stream
from replayring._table import Field, Table, TableInfo
from replayring._weights import Weights
from replayring._writer import Writer

__version__: str = _core.version

_after_import.after_import("jax", _pytrees.register)

__all__ = [
    "Batch",
    "Client",
    "DataLoss",
    "Error",
    "FailedPrecondition",
    "Field",
    "GpuArray",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "Prioritized",
    "Queue",
    "ResourceExhausted",
    "SamplesPerInsert",
    "Server",
    "Stack",
    "Stream",
    "Table",
    "TableInfo",
    "Timeout",
    "Transitions",
    "Unavailable",
    "Weights",
    "Writer",
    "connect",
]

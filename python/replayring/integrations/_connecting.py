"""The ways in which an adapter can be told of its server."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from replayring._client import Client, connect
from replayring._errors import InvalidArgument

# What `connect` takes, a client whose server and settings to use, or a function that makes a new client.
ServerArgument: TypeAlias = str | Sequence[str] | Client | Callable[[], Client]


def as_connector(server: Any) -> Callable[[], Client]:
    if isinstance(server, Client):
        return partial(Client, server._endpoint)
    if callable(server):
        return partial(_call, server)
    if isinstance(server, Sequence):
        address: Any = server
        return partial(connect, address)
    raise InvalidArgument(
        "server must be an address, a client, or a function that makes a new client, such as "
        f"functools.partial(replayring.connect, address, timeout=60); got {type(server).__name__}"
    )


def _call(function: Callable[[], object]) -> Client:
    client = function()
    if not isinstance(client, Client):
        raise InvalidArgument(f"the function given as server must return a client, got {type(client).__name__}")
    return client

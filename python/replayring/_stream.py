"""Batches drawn ahead of use."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, Self, TypeVar

from replayring import _core
from replayring._arguments import DEFAULT, TimeoutArgument, as_timeout
from replayring._batch import Batch, Transitions
from replayring._hand_over import hand_over

Item = TypeVar("Item", Batch, Transitions)


class Stream(Generic[Item]):
    """An endless iterator, from `Client.stream` or `stream_transitions`. Thread-safe, and a context manager.

    It survives errors and Ctrl-C, and skips no batch because of them. It ends when it is closed.
    """

    def __init__(
        self, core: _core.BatchStream | _core.TransitionStream, item: Callable[[Any], Item], client: object
    ) -> None:
        self._stream = core
        self._item: Callable[[Any], Item] = item
        self._client = client  # A local client keeps its server alive.

    def next(self, *, timeout: TimeoutArgument = DEFAULT) -> Item:
        """The next batch. An omitted timeout is the stream's."""
        return hand_over(self._item, self._stream.next, as_timeout(timeout))

    def close(self) -> None:
        """Drops the prefetched batches, or puts them back in their queue, and ends the iteration in every thread."""
        self._stream.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        return hand_over(self._item, self._stream.next, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a replayring stream cannot be pickled; pass the client, and open a stream there")

"""A table as a `torch.utils.data.IterableDataset`."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from replayring._arguments import as_bool, as_float, as_text, as_unsigned
from replayring._batch import Batch, Transitions
from replayring._client import Client
from replayring._errors import InvalidArgument
from replayring._source import PER_ROW
from replayring.integrations._connecting import ServerArgument, as_connector
from replayring.integrations._epoch_counter import EpochCounter
from replayring.integrations._optional import needs

with needs(__name__, "torch"):
    import torch
    from torch.utils.data import IterableDataset, get_worker_info

__all__ = ["ReplayDataset", "Sample"]

_OF_BOTH = ("env", "start", "probability")


class Sample(dict[str, Any]):
    """One batch's tensors: its fields, its attributes under their names, and "weights".

    `ids` is an attribute, because a `DataLoader` would try to make a tensor of an item.
    """

    ids: Any


class ReplayDataset(IterableDataset[Sample]):
    """An endless stream of whole batches, so give its `DataLoader` `batch_size=None`.

    Each iterator has a client of its own. A worker cannot connect if it is forked from a process that has a client or
    a server; give the loader `multiprocessing_context="spawn"` then.

    Args:
        server: An address, a client, or a function that makes a new one. Spawned workers need it to be picklable.
        table: The table's name.
        transitions: Whether to use `Client.stream_transitions`, rather than `Client.stream`.
        beta: For the importance weights.
        seed: Gives each epoch, in each worker of each `torch.distributed` rank, its own repeatable sequence.
        options: Further arguments of that call, such as `batch_size`.
    """

    def __init__(
        self,
        server: ServerArgument,
        table: str,
        *,
        transitions: bool = False,
        beta: float = 0.4,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        self._connect = as_connector(server)
        self._table = as_text("table", table)
        self._stream: Any = Client.stream_transitions if as_bool("transitions", transitions) else Client.stream
        self._beta = as_float("beta", beta)
        self._seed = None if seed is None else as_unsigned("seed", seed)
        self._epochs = None if seed is None else EpochCounter()
        self._options = options
        try:
            inspect.signature(self._stream).bind(None, table, **options)
        except TypeError as error:
            raise InvalidArgument(f"the options are those of Client.{self._stream.__name__}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_rank": self._find_rank()}  # A spawned worker has no process group to ask.

    def __iter__(self) -> Iterator[Sample]:
        # This is not a generator, so an epoch also counts in a worker that is stopped before it draws a batch.
        return self._samples(self._next_seed())

    def _samples(self, seed: int | None) -> Iterator[Sample]:
        with self._connect() as client:
            for batch in self._stream(client, self._table, seed=seed, **self._options):
                yield _as_sample(batch.torch(), self._beta)

    def _find_rank(self) -> int:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank()
        return getattr(self, "_rank", 0)

    def _next_seed(self) -> int | None:
        if self._epochs is None:
            return None
        worker = get_worker_info()
        place = (self._find_rank(), 0 if worker is None else worker.id)
        key = (*place, self._epochs.next(str(place)))
        return int(np.random.SeedSequence(self._seed, spawn_key=key).generate_state(1, np.uint64)[0])


def _as_sample(batch: Batch | Transitions, beta: float) -> Sample:
    extras = {name: getattr(batch, name) for name in _OF_BOTH} | {"weights": batch.weights(beta=beta)}
    if isinstance(batch, Transitions):
        extras |= {"next": dict(batch.next), "discount": batch.discount}
    else:
        extras |= {name: getattr(batch, name) for name in PER_ROW}
    if taken := sorted(extras.keys() & set(batch)):
        raise InvalidArgument(f"the fields {taken} have the names of a batch's attributes; leave them out with fields=")
    sample = Sample({**batch, **extras})
    sample.ids = batch.ids
    return sample

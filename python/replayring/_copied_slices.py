"""Batches that are given to `Writer.extend`, to be copied into another table or ring."""

from typing import Any

import numpy as np

from replayring._batch import Batch
from replayring._errors import InvalidArgument
from replayring._gpu import GpuArray


def check_copyable(batch: Batch) -> None:
    if batch.time_major:
        raise InvalidArgument("extend takes arrays of shape [E, T, ...]; draw the batch without time_major")
    if not _on_host(batch.mask).all():
        raise InvalidArgument(
            'this batch has padding, which would be stored as steps; draw it without boundary="pad", or use read'
        )


class OpenSlices:
    """Remembers where each environment's last slice stopped in mid-episode, so that only its sequel can follow it."""

    def __init__(self) -> None:
        self.sequels: dict[int, tuple[int, int, int]] = {}  # The table, environment and step that have to come next.

    def follow(self, envs: list[int], batch: Batch) -> dict[int, tuple[int, int, int]]:
        """What `sequels` will be once the batch is stored."""
        sequels = dict(self.sequels)
        ended = _on_host(batch.is_last)[:, -1].tolist()
        # A wrong number of slices is left for the write itself to refuse.
        for env, (table, source, start, rows, _), last in zip(envs, batch.ids.tolist(), ended, strict=False):
            if sequels.pop(env, (table, source, start)) != (table, source, start):
                raise InvalidArgument(
                    f"environment {env} is in the middle of an episode from an earlier batch, and this slice does not "
                    "continue it; to end each slice's episode at its last row, set that row in is_last="
                )
            if not last:
                sequels[env] = table, source, start + rows
        return sequels


def _on_host(array: Any) -> Any:
    if isinstance(array, GpuArray):
        return array.numpy()
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array)

"""Batches that are given to `Writer.extend`, to be copied into another table or ring."""

from collections.abc import Callable
from typing import Any

from replayring import _core
from replayring._batch import Batch
from replayring._errors import InvalidArgument
from replayring._gpu import to_host


class SliceCopier:
    """Lets a slice go into an open episode only if it continues the slice that was copied there just before."""

    def __init__(self, writer: _core.Writer) -> None:
        self._writer = writer
        # For each environment: the table, ring and step that come next, and the rows that its episode then had.
        self._sequels: dict[int, tuple[int, int, int, int]] = {}

    def copy(self, batch: Batch, envs: Any, is_last: Any, is_terminal: Any, write: Callable[[Any, Any], None]) -> None:
        """Checks the batch, and calls `write(is_last, is_terminal)`. Flags that are None are the batch's own."""
        _check_consecutive(batch)
        listed = self._writer.envs() if envs is None else self._writer.listed_envs(envs)
        # Wrong environments, or a wrong number of slices, are left for the write itself to refuse.
        slices = list(zip(listed, batch.ids.tolist(), strict=False))
        rows = self._episode_rows()
        for env, (table, ring, start, *_) in slices if is_last is None else ():
            if rows.get(env) and self._sequels.get(env) != (table, ring, start, rows[env]):
                raise InvalidArgument(
                    f"environment {env} is in the middle of an episode, and this slice does not continue it; end that "
                    "episode first, or pass your own is_last to say where episodes end"
                )
        write(batch.is_last if is_last is None else is_last, batch.is_terminal if is_terminal is None else is_terminal)
        rows = self._episode_rows()
        self._sequels |= {
            env: (table, ring, start + count, rows[env]) for env, (table, ring, start, count, _) in slices
        }

    def _episode_rows(self) -> dict[int, int]:
        return dict(zip(self._writer.envs(), self._writer.episode_rows(), strict=True))


def _check_consecutive(batch: Batch) -> None:
    if batch.time_major:
        raise InvalidArgument("extend takes arrays of shape [E, T, ...]; draw the batch without time_major")
    if not to_host(batch.mask).all():
        raise InvalidArgument(
            'this batch has padding, which would be stored as steps; draw it without boundary="pad", or use read'
        )

"""What a model can draw from its table: how much there is, draws of it, and a copy of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from replayring._errors import FailedPrecondition, InvalidArgument
from replayring.integrations._sb3_draws import Draws
from replayring.integrations._sb3_link import Link, Memory
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_saving import MEMORY, Copier
from replayring.integrations._sb3_steps import Array, Returns, Steps


@dataclass(frozen=True)
class Fill:
    """How full a buffer is, in transitions for each environment, as Stable-Baselines3 counts."""

    size: int
    buffer_size: int
    pos: int
    full: bool

    def ages(self, positions: Array) -> Array:
        return (self.pos - 1 - positions) % self.buffer_size


class Contents:
    """A model chooses among its own transitions with their index, and leaves those of other writers to the server."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def fill(self) -> Fill:
        link = self._link
        with link.lock:
            rings = link.rings()
            if rings is not None:
                if not link.has_other_rings and link.client.info(link.table.name).steps != rings.stored_rows:
                    link.refresh(rings)  # The table has been cleared.
                if not link.others_have_steps(rings):
                    return _own_fill(rings)
            link.read_table()
            unwritten = 0 if link.appender is None else link.appender.unwritten
            size = -(-(self._draws().count_transitions() + unwritten) // link.settings.n_envs)
            rows = link.ring_count * link.table.capacity
            if link.client.info(link.table.name).steps == rows:
                return Fill(size, max(size, 1), 0, size > 0)
            return Fill(size, max(rows // link.settings.n_envs, size + 1), size, False)

    def even_size(self) -> int:
        """The size if every position holds a transition of each of the model's environments, and otherwise 0."""
        with self._link.lock:
            rings = self._link.rings()
            if rings is None or not _is_even(rings) or self._link.others_have_steps(rings):
                return 0
            return int(rings.index.counts[0])

    def sample(self, count: int, returns: Returns) -> Steps:
        link = self._link

        def draw(rings: Rings | None) -> Steps | None:
            shared = rings is not None and link.others_have_steps(rings)
            if rings is not None and rings.index.counts.any():
                if shared:
                    return self._draws().mixed(count, returns, rings)
                return rings.transitions(*rings.index.choose(count), returns)
            info = link.client.info(link.table.name)
            if not (info.steps if rings is None else shared) and info.writers <= (link.appender is not None):
                raise FailedPrecondition(
                    f'table "{link.table.name}" is empty, and has no other writer: add steps before sampling'
                )
            return None

        steps = link.reading(draw)
        return self._draws().from_table(count, returns) if steps is None else steps

    def at(self, positions: Array, returns: Returns) -> Steps:
        """The transitions at these positions, each of a random environment. `NotFound` means that some are gone."""
        with self._link.lock:
            rings, fill = self.positioned()
            if positions.size and not (-fill.full * fill.size <= positions.min() and positions.max() < fill.size):
                raise InvalidArgument(
                    f"the buffer has {fill.size} positions, got some from {positions.min()} to {positions.max()}"
                )
            ages, counts = fill.ages(positions), rings.index.counts
            if _is_even(rings):  # This is the random call of SB3's buffers, so a seed gives the same batch as there.
                return rings.transitions(ages, np.random.randint(len(counts), size=len(ages)), returns)  # noqa: NPY002
            fullest_first = np.argsort(-counts, kind="stable")
            holding = (counts > ages[:, None]).sum(axis=1)
            return rings.transitions(ages, fullest_first[np.random.randint(holding)], returns)  # noqa: NPY002

    def positioned(self) -> tuple[Rings, Fill]:
        """The rings, for a caller that names transitions by their positions."""
        link = self._link
        rings = link.rings()
        if rings is None or link.others_have_steps(rings):
            raise FailedPrecondition(
                f'the transitions in table "{link.table.name}" have no positions, because this model is not their '
                "only writer; use sample()"
            )
        return rings, _own_fill(rings)

    def copy(self, returns: Returns) -> Any:
        """Every transition that can be drawn, in one of Stable-Baselines3's own buffers."""
        link = self._link
        copier = Copier(link.settings.spaces, returns)

        def copy(own: Rings | None) -> Any:
            if own is not None and not link.others_have_steps(own) and _is_even(own):
                fill = _own_fill(own)
                return copier.side_by_side(own, fill.buffer_size, fill.pos, fill.full)
            others = [env for env in range(link.ring_count) if own is None or env not in own.envs]
            sources = [Rings(link.client, link.table, others, link.table.capacity)] if others else []
            return copier.end_to_end(sources if own is None else [own, *sources])

        with link.lock:
            link.read_table()
            buffer = link.reading(copy)
            if not link.has_other_rings and link.rings() is not None:
                created = repr(link.table) if link.made_by_buffer else ""
                setattr(buffer, MEMORY, Memory(name=link.table.name, origin=link.origin, created=created))
            return buffer

    def _draws(self) -> Draws:
        return Draws(self._link.client, self._link.table)


def _is_even(rings: Rings) -> bool:
    counts = rings.index.counts
    return not np.count_nonzero(counts != counts[0])


def _own_fill(rings: Rings) -> Fill:
    index = rings.index
    size = -(-int(index.counts.sum()) // len(index.counts))
    if size == index.window or (index.overwritten and size > 0):
        return Fill(size, size, index.added % size, True)
    return Fill(size, index.window, size, False)

"""Draws from a table that other writers fill too. Only the server knows their rows, so it chooses among them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from replayring._client import Client
from replayring._errors import Timeout
from replayring._gpu import to_host
from replayring._table import Table
from replayring._tree import flatten
from replayring.integrations._extents import count_rings
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_steps import DONE, Array, Returns, Steps, concatenate, ending_before


@dataclass(frozen=True)
class _Proposals:
    steps: Steps
    envs: Array
    valid: Array  # False where the start is a final row, which begins no transition.
    starts: int  # How many starts the server chose among.


class Draws:
    """Uniform draws, with seeds from NumPy's global generator, which a model's `seed` sets."""

    def __init__(self, client: Client, table: Table) -> None:
        self._client, self._table = client, table
        self._obs_names = [name for name, _ in flatten(table.fields) if name not in ("action", "reward")]

    def from_table(self, count: int, returns: Returns) -> Steps:
        """Draws from all rings, and waits until there is something to draw."""
        parts: list[Steps] = []
        while (missing := count - sum(map(len, parts))) > 0:
            drawn = self._propose(missing, returns)
            if not parts and drawn.valid.all():
                return drawn.steps
            parts.append(drawn.steps.take(drawn.valid))
            if not drawn.valid.any():  # Wait, rather than spin, while the table has nothing but final rows.
                self._draw_transitions(1, returns.n_steps, 1.0, fields=["reward"])
        return concatenate(parts)

    def mixed(self, count: int, returns: Returns, own: Rings) -> Steps:
        """Draws from the index of `own`, which must not be empty, and from the other rings. It never waits.

        Each proposal is uniform over the index and the server's starts together. The server's proposals from the
        rings of `own` are rejected, so that every transition has just one way of being chosen.
        """
        indexed = int(own.index.counts.sum())
        parts: list[Steps] = []
        while (missing := count - sum(map(len, parts))) > 0:
            proposals = 2 * missing + 16  # About half are accepted at worst, so one round is usually enough.
            try:
                drawn = self._propose(proposals, returns, timeout=0)
            except Timeout:
                parts.append(own.transitions(*own.index.choose(missing), returns))
                continue
            from_index = np.random.random(proposals) < indexed / (indexed + drawn.starts)  # noqa: NPY002
            accepted = np.flatnonzero(from_index | (drawn.valid & ~np.isin(drawn.envs, own.envs)))[:missing]
            ours = from_index[accepted]
            parts.append(drawn.steps.take(accepted[~ours]))
            parts.append(own.transitions(*own.index.choose(int(ours.sum())), returns))
        return concatenate(parts).take(np.random.permutation(count))  # noqa: NPY002

    def count_transitions(self) -> int:
        """How many single steps the table holds, each with its next observation."""
        table = self._table
        if table.limiter or table.min_steps:  # A draw could be held, and would use up the learners' allowance.
            envs = range(count_rings(self._client, table))
            return sum(int(Rings(self._client, table, [env], table.capacity).index.counts[0]) for env in envs)
        try:
            return _count_starts(self._client.sample_transitions(table.name, batch_size=1, timeout=0))
        except Timeout:
            return 0

    def _propose(self, count: int, returns: Returns, **wait: Any) -> _Proposals:
        if returns.n_steps > 1 and (returns.normalize is not None or returns.gamma == 0):
            return self._propose_slices(count, returns, **wait)
        t = self._draw_transitions(count, returns.n_steps, returns.gamma if returns.n_steps > 1 else 1.0, **wait)
        reward, discount = to_host(t["reward"]), to_host(t.discount)
        steps = Steps(
            {name: to_host(t[name]) for name in self._obs_names},
            {name: to_host(t.next[name]) for name in self._obs_names},
            to_host(t["action"]),
            reward if returns.normalize is None else returns.normalize(reward),
            (discount == 0).view(np.uint8) * DONE,
            discount if returns.n_steps > 1 else returns.discount(np.ones(count)),
        )
        return _Proposals(steps, to_host(t.env), np.ones(count, bool), _count_starts(t))

    def _propose_slices(self, count: int, returns: Returns, **wait: Any) -> _Proposals:
        """Fetches every row of each transition, for returns that the server cannot sum."""
        batch = self._client.sample(
            self._table.name, batch_size=count, length=returns.n_steps + 1, boundary="pad", seed=_seed(), **wait
        )
        spans = to_host(batch.mask).sum(axis=1) - 1
        last = np.arange(count), spans
        obs = {name: to_host(batch[name]) for name in self._obs_names}
        steps = Steps(
            {name: array[:, 0] for name, array in obs.items()},
            {name: array[last] for name, array in obs.items()},
            to_host(batch["action"])[:, 0],
            returns.sum(to_host(batch["reward"])[:, :-1], spans),
            ending_before(to_host(batch.is_last)[last], to_host(batch.is_terminal)[last]),
            returns.discount(spans),
        )
        return _Proposals(steps, to_host(batch.env), spans > 0, _count_starts(batch))

    def _draw_transitions(self, count: int, n_steps: int, gamma: float, **options: Any) -> Any:
        return self._client.sample_transitions(
            self._table.name, batch_size=count, n_step=n_steps, gamma=gamma, seed=_seed(), **options
        )


def _count_starts(drawn: Any) -> int:
    return round(1 / float(to_host(drawn.probability)[0]))


def _seed() -> int:
    return int(np.random.randint(2**63, dtype=np.int64))  # noqa: NPY002

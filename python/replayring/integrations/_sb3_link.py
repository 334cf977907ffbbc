"""One model's connection to its table."""

import gc
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from replayring._batch import Transitions
from replayring._client import Client
from replayring._errors import FailedPrecondition, Timeout, Unavailable
from replayring._samplers import Queue
from replayring._table import Table
from replayring._tree import flatten
from replayring._writer import Writer
from replayring.integrations._episodes import Episodes, Mask
from replayring.integrations._spaces import Rows


class Link:
    """Owns a client, and from the first `add` on a writer."""

    def __init__(self, client: Client, table: Table, n_steps: int) -> None:
        with ExitStack() as stack:
            self._client = stack.enter_context(client)
            if table.name not in client.tables():
                client.create_table(table)
            self._table = client.info(table.name).table
            _check_readable(self._table, table, n_steps)
            self._closing = stack.pop_all()
        self._count = table.num_envs
        self._n_steps = n_steps
        self._pairs: _Pairs | None = None

    def add(self, obs: Rows, action: Rows, reward: Any, next_obs: Rows, ended: Mask, limited: Mask) -> None:
        if self._pairs is None:
            _check_never_waits(self._table)
            self._pairs = _Pairs(self._lease())
            self._closing.callback(self._pairs.close)
        self._pairs.add(obs, action, reward, next_obs, ended, limited)

    def _lease(self) -> Writer:
        with suppress(FailedPrecondition):
            return self._client.writer(self._table.name, envs=self._count)
        gc.collect()  # A deleted model is in a cycle of references, and keeps its environments until then.
        try:
            return self._client.writer(self._table.name, envs=self._count)
        except FailedPrecondition as error:
            raise FailedPrecondition(f"{error}; if another model has them, call its replay_buffer.close()") from None

    def sample(self, batch_size: int, gamma: float, seed: int) -> Transitions:
        name = self._table.name
        options: dict[str, Any] = {"batch_size": batch_size, "n_step": self._n_steps, "gamma": gamma, "seed": seed}
        if self._pairs is not None and self._pairs.added:
            # This thread is the one that adds, so it must not wait for a transition. None need be whole after so few
            # steps, or after another client has cleared the table; truncating the episodes makes them so.
            for truncate in (self._pairs.added <= self._n_steps, True):
                self._pairs.flush(truncate=truncate)
                with suppress(Timeout, Unavailable):
                    return self._client.sample_transitions(name, **options, timeout=0)
        info = self._client.info(name)
        final_rows = self._count if self._pairs is not None and self._pairs.added else 0
        if info.steps <= final_rows and info.writers <= (self._pairs is not None):
            raise FailedPrecondition(f'table "{name}" is empty, and has no other writer: add steps before sampling')
        return self._client.sample_transitions(name, **options)

    def clear(self) -> None:
        if self._pairs is not None:
            self._pairs.flush(truncate=True)
            self._pairs.added = 0
        self._client.clear(self._table.name)

    def close(self) -> None:
        self._closing.close()


class _Pairs:
    """Joins (obs, next_obs) pairs into episodes."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._episodes = Episodes(writer, len(writer.envs), AutoresetMode.DISABLED)
        self._next_obs: Rows = {}
        self._ended: Mask = np.ones(len(writer.envs), bool)
        self.added = 0

    def add(self, obs: Rows, action: Rows, reward: Any, next_obs: Rows, ended: Mask, limited: Mask) -> None:
        # A buffer isn't told of resets. This also ends each episode whose `obs` is not the last `next_obs`.
        self._episodes.before_reset()
        self._episodes.after_reset(obs, self._ended)
        self._episodes.before_step()
        self._episodes.after_step(action, next_obs, reward, ended & ~limited, ended)
        self._next_obs, self._ended = next_obs, ended
        self.added += 1

    def flush(self, *, truncate: bool) -> None:
        if truncate:
            self._episodes.before_reset()
            self._episodes.after_reset(self._next_obs, None)
        self._writer.flush()

    def close(self) -> None:
        self._episodes.close()


def _check_readable(found: Table, wanted: Table, n_steps: int) -> None:
    label = f'table "{found.name}"'
    if found.fields != wanted.fields:
        raise FailedPrecondition(
            f"{label} has the fields {dict(flatten(found.fields))}, but the model needs {dict(flatten(wanted.fields))}"
        )
    if found.capacity < n_steps + 2:  # Below that, a ring can be full and hold no whole transition.
        raise FailedPrecondition(f"{label}: n_steps={n_steps} needs a capacity of {n_steps + 2}, got {found.capacity}")


def _check_never_waits(table: Table) -> None:
    blocking = any(isinstance(sampler, Queue) and sampler.on_full == "block" for sampler in table.samplers.values())
    if table.min_steps or table.limiter or blocking:
        raise FailedPrecondition(
            f'table "{table.name}" has min_steps, a limiter or a blocking queue, on which a model that adds and '
            "samples in one thread would wait for ever; use learning_starts and train_freq instead"
        )

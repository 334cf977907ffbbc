"""Flashbax's trajectory buffer: jitted, with the state donated to `add` as its README advises."""

import functools
from collections.abc import Mapping
from typing import Any

import flashbax  # type: ignore[import-not-found]
import jax
import jax.numpy as jnp

import steps
import timing
from workloads import ALPHA, BETA, Workload


class _Buffer:
    def __init__(self, workload: Workload) -> None:
        config: Any = jax.config
        config.update("jax_cpu_enable_async_dispatch", False)  # Every result is waited for at once.
        config.update("jax_enable_x64", any(field.dtype == "int64" for field in workload.fields))
        make = flashbax.make_trajectory_buffer
        if workload.prioritized:
            make = functools.partial(flashbax.make_prioritised_trajectory_buffer, priority_exponent=ALPHA, device="cpu")
        self.functions = make(
            add_batch_size=workload.num_envs,
            sample_batch_size=workload.batch_size,
            sample_sequence_length=workload.length,
            period=1,
            min_length_time_axis=workload.length,
            max_length_time_axis=workload.capacity,
        )
        self.add = jax.jit(self.functions.add, donate_argnums=0)
        example = {field.name: jnp.zeros(field.shape, field.dtype) for field in workload.fields}
        self.state = jax.jit(self.functions.init)(example)
        for start, count in steps.chunks(workload):
            self.state = self.add(self.state, steps.block(workload, start, count))


class Sample(timing.Sampler):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.buffer = _Buffer(workload)
        self.key = jax.random.PRNGKey(0)
        self.draw = jax.jit(self._draw)

    def _draw(self, state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        key, used = jax.random.split(key)
        return self.buffer.functions.sample(state, used).experience, key

    def sample(self) -> Any:
        batch, self.key = self.draw(self.buffer.state, self.key)
        return {name: array.block_until_ready() for name, array in batch.items()}


class Prioritized(timing.PrioritizedSampler):
    """Its best case: the draw and the update are one compiled function."""

    def __init__(self, workload: Workload) -> None:
        self.buffer = _Buffer(workload)
        super().__init__(workload)
        self.key = jax.random.PRNGKey(0)
        self.step = jax.jit(self._step, donate_argnums=0)

    def convert(self, priorities: steps.Array) -> Any:
        return jax.device_put(priorities)

    def _step(self, state: Any, key: jax.Array, priorities: jax.Array) -> tuple[Any, jax.Array, Any, jax.Array]:
        key, used = jax.random.split(key)
        drawn = self.buffer.functions.sample(state, used)
        weights = (drawn.probabilities.min() / drawn.probabilities) ** BETA
        return self.buffer.functions.set_priorities(state, drawn.indices, priorities), key, drawn.experience, weights

    def draw_and_update(self, priorities: Any) -> Any:
        self.buffer.state, self.key, batch, weights = self.step(self.buffer.state, self.key, priorities)
        weights.block_until_ready()  # The results of one call are ready together.
        return batch


class Append(timing.Appender):
    def __init__(self, workload: Workload) -> None:
        self.buffer = _Buffer(workload)
        super().__init__(workload)

    def prepare(self, step: int) -> Any:
        return jax.device_put(steps.block(self.workload, step, 1))

    def append(self, prepared: Any) -> None:
        self.buffer.state = self.buffer.add(self.buffer.state, prepared)
        self.buffer.state.current_index.block_until_ready()  # The results of one call are ready together.

    def newest(self) -> Mapping[str, Any]:
        return {name: array[:, 0] for name, array in self.buffer.state.experience.items()}

"""The tables' contents. A row is a function of its environment and step, so any output can be checked on its own."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from workloads import EPISODE_LENGTH, TAG, Field, Workload

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]

# A prime, and longer than any slice, so that no row comes twice in one slice for Reverb to compress.
_POOL_ROWS = 4099
# A tag is a row's number, scrambled by an odd multiplier, in the low bits of a float32 between 2^-31 and 2.
_TAG_BASE = 0x3000_0000
_TAG_MODULUS = 1 << 28
_SCRAMBLE = 0x9E3_779B
_UNSCRAMBLE = pow(_SCRAMBLE, -1, _TAG_MODULUS)
_CHUNK_BYTES = 16 << 20


class WrongOutputError(Exception):
    """A contender gave something other than what was stored."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise WrongOutputError(problem)


@functools.cache
def _pool(field: Field) -> Array:
    uniform = np.random.default_rng(list(field.name.encode())).random((_POOL_ROWS, *field.shape), np.float32)
    return (1 + 254 * uniform).astype(field.dtype)


def rows(workload: Workload, envs: Array, steps: Array) -> Arrays:
    """Each field at `envs` and `steps`, which broadcast."""
    numbers = steps.astype(np.int64) * workload.num_envs + envs
    arrays = {field.name: _pool(field)[numbers % _POOL_ROWS] for field in workload.fields if field.name != TAG}
    arrays[TAG] = (_TAG_BASE + numbers * _SCRAMBLE % _TAG_MODULUS).astype(np.uint32).view(np.float32)
    return arrays


def block(workload: Workload, start: int, count: int) -> Arrays:
    """`count` steps of every environment, as [E, T, ...]."""
    return rows(workload, np.arange(workload.num_envs)[:, None], np.arange(start, start + count))


def block_ends(workload: Workload, start: int, count: int) -> Array:
    """bool [E, T]: which rows of that block end an episode."""
    return np.tile(np.arange(start + 1, start + count + 1) % EPISODE_LENGTH == 0, (workload.num_envs, 1))


def one_step(workload: Workload, step: int) -> tuple[Arrays, Array]:
    """One step of every environment as [E, ...], and whether it ends their episodes."""
    return {name: array[:, 0] for name, array in block(workload, step, 1).items()}, block_ends(workload, step, 1)[:, 0]


def chunks(workload: Workload) -> Iterator[tuple[int, int]]:
    """The (start, count) of blocks that fill the rings."""
    count = max(1, _CHUNK_BYTES // (workload.num_envs * workload.step_bytes))
    for start in range(0, workload.capacity, count):
        yield start, min(count, workload.capacity - start)


def whole_table(workload: Workload) -> Arrays:
    """Full rings, as [E, capacity, ...]."""
    table = {f.name: np.empty((workload.num_envs, workload.capacity, *f.shape), f.dtype) for f in workload.fields}
    for start, count in chunks(workload):
        for name, array in block(workload, start, count).items():
            table[name][:, start : start + count] = array
    return table


def locate(workload: Workload, tags: Array) -> tuple[Array, Array]:
    """The environments and steps that `tags` came from."""
    numbers = (tags.view(np.uint32).astype(np.int64) - _TAG_BASE) * _UNSCRAMBLE % _TAG_MODULUS
    return numbers % workload.num_envs, numbers // workload.num_envs


def check_equal(actual: Mapping[str, Any], expected: Arrays) -> None:
    for name, wanted in expected.items():
        got = np.asarray(actual[name])
        require(
            (got.dtype, got.shape) == (wanted.dtype, wanted.shape),
            f"{name}: expected {wanted.dtype}{list(wanted.shape)}, got {got.dtype}{list(got.shape)}",
        )
        require(np.array_equal(got, wanted), f"{name}: the values are not those of consecutive stored steps")


def check_slices(workload: Workload, batch: Mapping[str, Any], *, within_episodes: bool) -> Array:
    """Checks that `batch` is [B, T, ...] of consecutive stored steps, and returns each slice's first tag."""
    tags = np.asarray(batch[TAG])
    require(tags.shape == (workload.batch_size, workload.length), f"the batch's shape is {tags.shape}")
    envs, starts = locate(workload, tags[:, :1])
    check_equal(batch, rows(workload, envs, starts + np.arange(workload.length)))
    if within_episodes:
        require((starts % EPISODE_LENGTH + workload.length <= EPISODE_LENGTH).all(), "a slice spans two episodes")
    return tags[:, 0].copy()


def check_transitions(workload: Workload, batch: Mapping[str, Any]) -> Array:
    """Likewise for [B, ...] rows that come with their `next_obs`."""
    tags = np.asarray(batch[TAG])
    require(tags.shape == (workload.batch_size,), f"the batch's shape is {tags.shape}")
    envs, steps = locate(workload, tags)
    check_equal(batch, rows(workload, envs, steps) | {"next_obs": rows(workload, envs, steps + 1)["obs"]})
    return tags.copy()

"""From a table into a new Minari dataset."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from minari import EpisodeMetadataCallback, MinariDataset
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.storage.datasets_root_dir import get_dataset_path
from tqdm.auto import tqdm

from replayring._client import Client
from replayring._errors import FailedPrecondition, InvalidArgument
from replayring._gpu import to_host
from replayring._tree import flatten, nest
from replayring.integrations import _minari_arrow
from replayring.integrations._extents import check_unchanged, find_extents, whole_info
from replayring.integrations._minari_like import as_recorded, create_like, stored_spaces
from replayring.integrations._minari_rows import to_episode

_SCAN_ROWS = 1 << 16  # Bounds the memory that finding the episodes takes.


@dataclass(frozen=True)
class _Span:
    env: int
    steps: range
    whole: bool


def save(
    client: Client,
    table: str,
    dataset_id: str,
    *,
    like: MinariDataset | gym.Env[Any, Any],
    incomplete: Literal["refuse", "skip", "keep"] = "refuse",
    progress: bool = True,
    **options: Any,
) -> MinariDataset:
    """Writes the table's episodes to a new local dataset, by environment and then by age. A failure leaves none.

    Fields other than "obs", "action" and "reward" become infos.

    Args:
        client: For a table that nobody is writing to.
        table: The table's name.
        dataset_id: Such as "cartpole/random-v0".
        like: A single environment, for its spaces and spec. Or a dataset, for those and its other metadata.
            Parts of a Dict or Tuple space that the table lacks are left out. So is a `Recorder`, along with the
            wrappers around it that may change observations, actions or rewards.
        incomplete: For an episode that is still open, has lost its first rows, or has just one. "keep" saves the
            steps whose next observation is stored, and ends an open episode as truncated.
        progress: Whether to show a bar on standard error.
        options: For `minari.create_dataset_from_buffers`, such as `author`. Its lossy `jpeg_encoding` is off.
    """
    if incomplete not in ("refuse", "skip", "keep"):
        raise InvalidArgument(f'incomplete must be "refuse", "skip" or "keep", got {incomplete!r}')
    if not isinstance(like, MinariDataset | gym.Env):
        raise InvalidArgument(f"like must be a Minari dataset or a single gymnasium.Env, got {type(like).__name__}")
    parse_dataset_id(dataset_id)
    path = get_dataset_path(dataset_id)
    if path.exists():
        raise InvalidArgument(f'the dataset "{dataset_id}" already exists, in {path}; use another name or version')
    info = whole_info(client, table)
    like = as_recorded(like)
    options = {"jpeg_encoding": False} | stored_spaces(info.table, like) | options
    found = [span for env, steps in find_extents(client, info).items() for span in _scan(client, table, env, steps)]
    spans = _choose(table, found, incomplete)
    in_arrow = options.get("data_format") in _minari_arrow.FORMATS
    if in_arrow:
        _check_arrow_lengths(table, spans)
    statistics: list[dict[str, float]] = []  # Those that a DataCollector keeps for each episode.

    def episodes(bar: Any) -> Iterator[EpisodeBuffer]:
        for span in spans:
            episode = _read(client, table, span, like)
            statistics.append(EpisodeMetadataCallback()({"rewards": episode.rewards}))
            yield _with_listed_infos(episode) if in_arrow else episode
            bar.update(len(episode))

    try:
        dataset = create_like(dataset_id, like, options)
        total = sum(len(span.steps) - 1 for span in spans)
        with tqdm(total=total, desc=dataset_id, unit="step", disable=not progress) as bar:
            dataset.storage.update_episodes(episodes(bar))
        check_unchanged(client, info)
        dataset.storage.update_episode_metadata(statistics)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return MinariDataset(dataset.storage)


def _scan(client: Client, table: str, env: int, steps: range) -> Iterator[_Span]:
    start, began = steps.start, True
    for offset in steps[::_SCAN_ROWS]:
        length = min(_SCAN_ROWS, steps.stop - offset)
        batch = client.read(table, envs=[env], starts=[offset], length=length, fields=["reward"])
        if offset == steps.start:
            began = bool(to_host(batch.is_first)[0, 0])
        for stop in (offset + 1 + np.flatnonzero(to_host(batch.is_last))).tolist():
            yield _Span(env, range(start, stop), whole=began and stop - start > 1)
            start, began = stop, True
    if start < steps.stop:
        yield _Span(env, range(start, steps.stop), whole=False)


def _choose(table: str, spans: list[_Span], incomplete: str) -> list[_Span]:
    parts = [span for span in spans if not span.whole]
    if parts and incomplete == "refuse":
        raise FailedPrecondition(
            f'table "{table}": {len(parts)} of {len(spans)} episodes are open, partly overwritten or without a step, '
            f'such as at step {parts[0].steps.start} of environment {parts[0].env}; use incomplete="skip" or "keep"'
        )
    chosen = [span for span in spans if span.whole or (incomplete == "keep" and len(span.steps) > 1)]
    if not chosen:
        raise FailedPrecondition(f'table "{table}" has no episode to save')
    return chosen


def _check_arrow_lengths(table: str, spans: list[_Span]) -> None:
    longest = max(len(span.steps) for span in spans)
    if longest > _minari_arrow.PIECE_ROWS:
        raise InvalidArgument(
            f'table "{table}" has an episode of {longest - 1} steps, but Minari cannot read more than '
            f'{_minari_arrow.PIECE_ROWS - 1} back from Arrow or Parquet; use data_format="hdf5"'
        )


def _with_listed_infos(episode: EpisodeBuffer) -> EpisodeBuffer:
    """Minari can read an info of scalars back from Arrow or Parquet only if it was given as a list."""
    infos = nest((name, list(array) if array.ndim == 1 else array) for name, array in flatten(episode.infos))
    return replace(episode, infos=infos)


def _read(client: Client, table: str, span: _Span, like: Any) -> EpisodeBuffer:
    batch = client.read(table, envs=[span.env], starts=[span.steps.start], length=len(span.steps))
    rows = {name: to_host(array)[0] for name, array in flatten(batch)}
    terminal = bool(to_host(batch.is_terminal)[0, -1])
    episode = to_episode(rows, terminal, like.observation_space, like.action_space)
    if span.whole:
        return episode
    # Its seed no longer leads to its first observation, or its end is cut off.
    truncations = np.append(episode.truncations[:-1], episode.truncations[-1] or not terminal)
    return replace(episode, seed=None, truncations=truncations)

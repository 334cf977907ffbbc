"""From a Minari dataset into a table."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from minari import EpisodeData, MinariDataset
from tqdm.auto import tqdm

from replayring._arguments import as_text
from replayring._client import Client
from replayring._errors import FailedPrecondition, InvalidArgument
from replayring._table import Field, Table
from replayring._tree import flatten
from replayring.integrations import _minari_arrow
from replayring.integrations._extents import find_extents, whole_info
from replayring.integrations._minari_fit import check_fit
from replayring.integrations._minari_rows import to_rows
from replayring.integrations._spaces import Rows


def table_for(dataset: MinariDataset, name: str, *, drop: Iterable[str] = (), **options: Any) -> Table:
    """A table with the fields of the dataset's first episode, and one ring that is just large enough.

    Its fields are "obs", "action" and "reward", the group "info" if there are infos, and the group "minari" for
    truncations and seeds. `drop` leaves out groups or leaves, and `options` go to `Table`.
    """
    episodes = _episodes(dataset, _metadata(dataset), _as_names(drop))
    _, rows, _ = next(episodes)
    fields = {leaf: Field(array.dtype, array.shape[1:]) for leaf, array in rows.items()}
    return Table(name, fields, **{"num_envs": 1, "capacity": dataset.total_steps + len(dataset)} | options)


def load(
    client: Client,
    table: str,
    dataset: MinariDataset,
    *,
    envs: Any = 1,
    drop: Iterable[str] = (),
    allow_rounding: bool = False,
    progress: bool = True,
) -> None:
    """Appends every episode, in order. It reads the dataset twice, first to check it and then to write it.

    Nothing is written if an episode doesn't suit the table's fields, if the episodes don't add up to the dataset's
    `total_steps`, or if they would overwrite any step.

    Args:
        client: For a table that nobody else is writing to.
        table: The table's name.
        dataset: Whole or filtered.
        envs: The environments to fill, one after another: a count or ids, as for `Client.writer`.
        drop: Groups or leaves of the dataset to go without; see `table_for`. All others must be in the table.
        allow_rounding: Whether values may change to fit a narrower float. None may become infinite.
        progress: Whether to show a bar on standard error.
    """
    metadata = _metadata(dataset)
    if any(entry.get("options") for entry in metadata):
        warnings.warn("a table doesn't keep the options with which episodes were reset", stacklevel=2)
    dropped = _as_names(drop)

    def episodes(action: str) -> Iterator[tuple[str, Rows, bool]]:
        with tqdm(total=dataset.total_steps, desc=f"{action} {dataset.id}", unit="step", disable=not progress) as bar:
            for label, rows, terminal in _episodes(dataset, metadata, dropped):
                yield label, rows, terminal
                bar.update(_length(rows) - 1)

    with client.writer(table, envs=envs) as writer:
        info = whole_info(client, table)
        fields = dict(flatten(info.table.fields))
        lengths = []
        for label, rows, _ in episodes("checking"):
            check_fit(f'{label} and table "{table}"', rows, fields, allow_rounding)
            lengths.append(_length(rows))
        _check_count(dataset, metadata, lengths)
        held = find_extents(client, info)
        room = {env: max(info.table.capacity - len(held.get(env, ())), 0) for env in writer.envs}
        for env, (_, rows, terminal) in zip(_place(table, lengths, room), episodes("loading"), strict=True):
            last = (np.arange(_length(rows)) == _length(rows) - 1)[None]
            steps = {name: array[None] for name, array in rows.items()}
            writer.extend(steps, is_last=last, is_terminal=last & terminal, envs=[env])


def _metadata(dataset: MinariDataset) -> list[dict[str, Any]]:
    if not isinstance(dataset, MinariDataset):
        raise InvalidArgument(f"expected a dataset, as from minari.load_dataset, got {type(dataset).__name__}")
    if len(dataset) == 0:
        raise InvalidArgument(f'the dataset "{dataset.id}" has no episodes')
    return list(dataset.storage.get_episode_metadata(dataset.episode_indices))


def _as_names(drop: Iterable[str]) -> tuple[str, ...]:
    if isinstance(drop, str) or not isinstance(drop, Iterable):
        raise InvalidArgument(f'drop must be a list of names, such as ["info"], got {drop!r}')
    return tuple(as_text("a name in drop", name) for name in drop)


def _episodes(
    dataset: MinariDataset, metadata: list[dict[str, Any]], drop: tuple[str, ...]
) -> Iterator[tuple[str, Rows, bool]]:
    """Each one's label, its rows, and whether it terminated."""
    in_arrow = dataset.storage.FORMAT in _minari_arrow.FORMATS
    episodes: Iterable[EpisodeData] = _minari_arrow.read_episodes(dataset) if in_arrow else dataset
    for episode, entry in zip(episodes, metadata, strict=True):
        yield f"episode {episode.id}", to_rows(episode, entry.get("seed"), drop), bool(np.any(episode.terminations))


def _length(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def _check_count(dataset: MinariDataset, metadata: list[dict[str, Any]], lengths: list[int]) -> None:
    found = sum(lengths) - len(lengths)
    if found == dataset.total_steps:
        return
    examples = (
        f"; episode {index} has {length - 1} of its {entry['total_steps']}"
        for index, length, entry in zip(dataset.episode_indices, lengths, metadata, strict=True)
        if length - 1 != entry["total_steps"]
    )
    raise InvalidArgument(
        f'the dataset "{dataset.id}" is damaged: its metadata counts {dataset.total_steps} steps, but its files hold '
        f"{found}{next(examples, '')}"
    )


def _place(table: str, lengths: list[int], room: dict[int, int]) -> list[int]:
    """An environment for each episode. None is returned to, so that reading them in turn keeps the order."""
    places: list[int] = []
    for env, free in room.items():
        while len(places) < len(lengths) and lengths[len(places)] <= free:
            free -= lengths[len(places)]
            places.append(env)
    if len(places) < len(lengths):
        raise FailedPrecondition(
            f'table "{table}": only {len(places)} of {len(lengths)} episodes fit. They need {sum(lengths)} rows, and '
            f"the environments {list(room)} have {sum(room.values())} free; use a larger capacity, or more with envs="
        )
    return places

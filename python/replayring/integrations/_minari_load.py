"""From a Minari dataset into a table."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from minari import MinariDataset
from tqdm.auto import tqdm

from replayring._arguments import as_text
from replayring._client import Client
from replayring._errors import FailedPrecondition, InvalidArgument
from replayring._table import Field, Table
from replayring._tree import flatten
from replayring.integrations._extents import find_extents, whole_info
from replayring.integrations._minari_rows import to_rows
from replayring.integrations._spaces import Rows


def table_for(dataset: MinariDataset, name: str, *, drop: Iterable[str] = (), **options: Any) -> Table:
    """A table with the fields of the dataset's first episode, and one ring that is just large enough.

    Its fields are "obs", "action" and "reward", the group "info" if there are infos, and the group "minari" for
    truncations and seeds. `drop` leaves out groups or leaves, and `options` go to `Table`.
    """
    episodes = _episodes(dataset, _metadata(dataset), drop)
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
    """Appends every episode, in order. Refuses before it writes if that would overwrite any step.

    If an episode doesn't suit the table's fields, those before it stay stored.

    Args:
        client: For a table that nobody else is writing to.
        table: The table's name.
        dataset: Whole or filtered.
        envs: The environments to fill, one after another: a count or ids, as for `Client.writer`.
        drop: Groups or leaves of the dataset to go without; see `table_for`. All others must be in the table.
        allow_rounding: Whether values may change to fit a narrower float.
        progress: Whether to show a bar on standard error.
    """
    metadata = _metadata(dataset)
    if any(entry.get("options") for entry in metadata):
        warnings.warn("a table doesn't keep the options with which episodes were reset", stacklevel=2)
    lengths = [int(entry["total_steps"]) + 1 for entry in metadata]
    with client.writer(table, envs=envs) as writer:
        info = whole_info(client, table)
        fields = dict(flatten(info.table.fields))
        held = find_extents(client, info)
        room = {env: max(info.table.capacity - len(held.get(env, ())), 0) for env in writer.envs}
        places = _place(table, lengths, room)
        with tqdm(total=sum(lengths) - len(lengths), desc=dataset.id, unit="step", disable=not progress) as bar:
            for env, (label, rows, terminal) in zip(places, _episodes(dataset, metadata, drop), strict=True):
                _check_fit(f'{label} and table "{table}"', rows, fields, allow_rounding)
                length = len(next(iter(rows.values())))
                last = (np.arange(length) == length - 1)[None]
                steps = {name: array[None] for name, array in rows.items()}
                writer.extend(steps, is_last=last, is_terminal=last & terminal, envs=[env])
                bar.update(length - 1)


def _metadata(dataset: MinariDataset) -> list[dict[str, Any]]:
    if not isinstance(dataset, MinariDataset):
        raise InvalidArgument(f"expected a dataset, as from minari.load_dataset, got {type(dataset).__name__}")
    if len(dataset) == 0:
        raise InvalidArgument(f'the dataset "{dataset.id}" has no episodes')
    return list(dataset.storage.get_episode_metadata(dataset.episode_indices))


def _episodes(
    dataset: MinariDataset, metadata: list[dict[str, Any]], drop: Iterable[str]
) -> Iterator[tuple[str, Rows, bool]]:
    """Each one's label, its rows, and whether it terminated."""
    if isinstance(drop, str) or not isinstance(drop, Iterable):
        raise InvalidArgument(f'drop must be a list of names, such as ["info"], got {drop!r}')
    dropped = tuple(as_text("a name in drop", name) for name in drop)
    for episode, entry in zip(dataset, metadata, strict=True):
        yield f"episode {episode.id}", to_rows(episode, entry.get("seed"), dropped), bool(episode.terminations[-1])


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


def _check_fit(label: str, rows: Rows, fields: dict[str, Field], allow_rounding: bool) -> None:
    if extra := sorted(rows.keys() - fields.keys()):
        raise InvalidArgument(f"{label}: the table has no field for {extra}; add them, or use drop={extra}")
    if lacking := sorted(fields.keys() - rows.keys()):
        raise InvalidArgument(f"{label}: the episode has no values for the fields {lacking}")
    for name, array in rows.items():
        dtype = fields[name].dtype
        if allow_rounding or "float" not in dtype or array.dtype.name == dtype:
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            exact = dtype != "bfloat16" and np.array_equal(array.astype(dtype).astype(array.dtype), array, True)
        if not exact:
            raise InvalidArgument(
                f'{label}: "{name}" is {array.dtype}, and would be rounded to {dtype}; use allow_rounding=True'
            )

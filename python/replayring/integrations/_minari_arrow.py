"""Reads the episodes of a Minari dataset in the Arrow or Parquet format.

Minari 0.5.4's own reader takes each piece of a long episode for an episode, and fails on nested or scalar infos.
"""

import importlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from minari import EpisodeData, MinariDataset
from PIL import Image

from replayring._errors import InvalidArgument

FORMATS = ("arrow", "parquet")
PIECE_ROWS = 1 << 15  # PyArrow writes a longer episode in pieces of this many rows, and a shorter last one.
_UNLIMITED_ROWS = (1 << 31) - 1


def read_episodes(dataset: MinariDataset) -> Iterator[EpisodeData]:
    arrow = importlib.import_module("pyarrow")  # Only those who have such a dataset need to install it.
    folders = importlib.import_module("pyarrow.dataset")
    storage = dataset.storage
    for index in dataset.episode_indices:
        folder = folders.dataset(
            storage.data_path / str(index), format=storage.FORMAT, ignore_prefixes=["_", ".", "metadata.json"]
        )
        pieces = [piece for piece in folder.to_batches(batch_size=_UNLIMITED_ROWS) if len(piece)]
        table = arrow.Table.from_batches(_in_order(f'episode {index} of "{dataset.id}"', pieces))
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        # The columns that have a value for each step end with a row of padding.
        yield EpisodeData(
            id=index,
            observations=_decode(columns["observations"], dataset.observation_space),
            actions=_decode(columns["actions"][:-1], dataset.action_space),
            **{name: _decode(columns[name][:-1]) for name in ("rewards", "terminations", "truncations")},
            infos=_decode(columns["infos"]) if "infos" in columns else {},
        )


def _in_order(label: str, pieces: list[Any]) -> list[Any]:
    """Minari writes the pieces from several threads and without row numbers, so only their sizes tell their order."""
    pieces = sorted(pieces, key=len, reverse=True)
    sizes = [len(piece) for piece in pieces]
    if len(sizes) == 1 or (len(sizes) == 2 and sizes[0] == PIECE_ROWS > sizes[1]):
        return pieces
    raise InvalidArgument(
        f"{label} has {sum(sizes)} rows in {len(sizes)} pieces, and Minari does not record the order of the pieces in "
        f'Arrow or Parquet; create a dataset with episodes of over {2 * PIECE_ROWS - 2} steps with data_format="hdf5"'
    )


def _decode(column: Any, space: Space[Any] | None = None, shape: tuple[int, ...] | None = None) -> Any:
    """An array of shape [rows, ...], or a dictionary of them. Infos have no space, and their type has their shape."""
    types = importlib.import_module("pyarrow.types")
    if types.is_struct(column.type):
        return {
            field.name: _decode(column.field(field.name), _part(space, field.name), _recorded_shape(field))
            for field in column.type
        }
    if types.is_binary(column.type) and isinstance(space, spaces.Box):
        return np.stack([np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in column.to_pylist()])
    if column.null_count:
        return np.array(column.to_pylist(), object)  # As numbers, the missing values would become NaN.
    if types.is_fixed_size_list(column.type):
        shape = shape if space is None else space.shape
        values = column.flatten().to_numpy(zero_copy_only=False)
        return values.reshape(len(column), *((column.type.list_size,) if shape is None else shape))
    if types.is_list(column.type):
        rows = column.to_pylist()
        if len({len(row) for row in rows}) == 1:
            values = _decode(column.flatten())
            if isinstance(values, np.ndarray):
                return values.reshape(len(rows), len(rows[0]), *values.shape[1:])
    return column.to_numpy(zero_copy_only=False)


def _part(space: Space[Any] | None, key: str) -> Space[Any] | None:
    if isinstance(space, spaces.Tuple):
        return space.spaces[int(key)]
    return space.spaces[key] if isinstance(space, spaces.Dict) else None


def _recorded_shape(field: Any) -> tuple[int, ...] | None:
    text = (field.metadata or {}).get(b"shape")
    return None if text is None else tuple(int(size) for size in text.split(b",") if size)

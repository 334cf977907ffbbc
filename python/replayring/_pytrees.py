"""Batches and transitions as JAX pytrees.

Every leaf has the batch's axis in the same place, so that `jax.vmap` and slicing with `jax.tree.map` work. So in a
time-major batch, what is [B] becomes a leaf of [1, B]. What is static is the same for all batches of one request, so
that `jax.jit` compiles once.
"""

import functools
from collections.abc import Iterable
from typing import Any

from replayring import _ids
from replayring._batch import Batch, Drawn, Rows, Transitions
from replayring._frameworks import jax_view, unchanged_view
from replayring._gpu import GpuArray
from replayring._source import PER_SLICE, Parts
from replayring._storage import Storage, Stored


@functools.cache
def register() -> None:
    from jax import tree_util

    def split_rows(rows: Rows) -> tuple[list[Any], tuple[str, ...]]:
        names = _field_names(rows)
        return [(tree_util.DictKey(name), _leaf(rows[name])) for name in names], names

    def split_drawn(batch: Drawn) -> tuple[list[Any], Any]:
        source = batch._source
        fields, attributes = _field_names(batch), tuple(source.attributes.keys)
        keys = [*map(tree_util.DictKey, fields), *map(tree_util.GetAttrKey, (*attributes, "next"))]
        if isinstance(source, Parts) and source.leaves is not None and batch._view is unchanged_view:
            leaves = source.leaves  # They may be placeholders, which nothing can be done with.
        else:
            leaves = (
                *(_leaf(batch[name]) for name in fields),
                *(_attribute_leaf(batch, name) for name in attributes),
                batch.next if isinstance(batch, Transitions) else None,
            )
        return list(zip(keys, leaves, strict=True)), (fields, attributes, source.layout)

    tree_util.register_pytree_with_keys(Rows, split_rows, _join_rows)
    for kind in (Batch, Transitions):
        tree_util.register_pytree_with_keys(kind, split_drawn, functools.partial(_join_drawn, kind))


def _field_names(rows: Rows | Drawn) -> tuple[str, ...]:
    return tuple(sorted(rows._storage.keys))  # Shards may list their fields in different orders.


def _leaf(array: Any) -> Any:
    return jax_view(array._memory, False) if isinstance(array, GpuArray) else array


def _attribute_leaf(batch: Drawn, name: str) -> Any:
    array = _ids.as_words(batch._source.attributes.get(name)[0]) if name == "ids" else _leaf(batch._get(name))
    return array[None] if batch._source.layout is True and name in PER_SLICE else array


def _join_rows(names: tuple[str, ...], leaves: Iterable[Any]) -> Rows:
    return Rows(Storage.of({name: (leaf, False) for name, leaf in zip(names, leaves, strict=True)}), unchanged_view)


def _join_drawn(kind: type[Drawn], static: Any, children: Iterable[Any]) -> Drawn:
    fields, attributes, layout = static
    *arrays, following = leaves = tuple(children)
    by_name = dict(zip(attributes, arrays[len(fields) :], strict=True))

    def make(name: str) -> Stored:
        return by_name[name][0] if layout is True and name in PER_SLICE else by_name[name], False

    parts = Parts(
        _join_rows(fields, arrays[: len(fields)])._storage,
        Storage({name: name for name in attributes}, make),
        following._storage if isinstance(following, Rows) else None,
        layout,
        leaves,
    )
    return kind(parts, unchanged_view)

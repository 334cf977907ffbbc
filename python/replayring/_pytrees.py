"""Batches and transitions as JAX pytrees.

Every leaf has the batch's axis, so that `jax.vmap` and slicing with `jax.tree.map` work. What is static is the same for
all batches of one request, so that `jax.jit` compiles once.
"""

import functools
from collections.abc import Iterable
from typing import Any

from replayring import _ids
from replayring._batch import Batch, Drawn, Rows, Transitions
from replayring._frameworks import jax_view, unchanged_view
from replayring._gpu import GpuArray
from replayring._source import Parts
from replayring._storage import Storage


@functools.cache
def register() -> None:
    from jax import tree_util

    def leaf(array: Any) -> Any:
        return jax_view(array._memory, False) if isinstance(array, GpuArray) else array

    def split_rows(rows: Rows | Drawn) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(rows._storage.keys))  # Shards may list their fields in different orders.
        return [(tree_util.DictKey(name), leaf(rows[name])) for name in names], names

    def split_drawn(batch: Drawn) -> tuple[list[Any], Any]:
        children, fields = split_rows(batch)
        parts = batch._parts()
        extras = {name: leaf(batch._get(name)) for name in parts.attributes.keys}
        extras |= {"ids": _ids.as_words(parts.ids), "least_probability": parts.least_probability}
        if isinstance(batch, Transitions):
            extras["next"] = batch.next if isinstance(parts.next, Storage) else parts.next
        children += [(tree_util.GetAttrKey(name), value) for name, value in extras.items()]
        return children, (fields, tuple(extras), parts.layout)

    tree_util.register_pytree_with_keys(Rows, split_rows, _join_rows)
    for kind in (Batch, Transitions):
        tree_util.register_pytree_with_keys(kind, split_drawn, functools.partial(_join_drawn, kind))


def _storage(names: Iterable[str], leaves: Iterable[Any]) -> Storage:
    return Storage.of({name: (leaf, False) for name, leaf in zip(names, leaves, strict=False)})


def _join_rows(names: tuple[str, ...], leaves: Iterable[Any]) -> Rows:
    return Rows(_storage(names, leaves), unchanged_view)


def _join_drawn(kind: type[Drawn], static: Any, children: Iterable[Any]) -> Drawn:
    fields, names, layout = static
    rest = iter(children)
    storage = _storage(fields, rest)
    extras = dict(zip(names, rest, strict=True))
    following, ids, least = extras.pop("next", None), extras.pop("ids"), extras.pop("least_probability")
    following = following._storage if isinstance(following, Rows) else following  # JAX may pass a placeholder.
    return kind(Parts(storage, _storage(extras, extras.values()), following, ids, least, layout), unchanged_view)

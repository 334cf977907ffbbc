"""Nested mappings, and the flat names joined with "/" that the C++ library uses for their leaves."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from replayring._arguments import as_prefix, as_text


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        name = prefix + as_text("a field's name", key)
        if isinstance(value, Mapping) and value:
            yield from flatten(value, as_prefix(name))
        else:
            yield name, value


def nest(leaves: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in leaves:
        *groups, key = name.split("/")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[key] = value
    return tree

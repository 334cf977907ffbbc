"""Checks of plain arguments, so that a wrong type gets a clear error. The C++ library checks the values.

python/src/arguments.cc calls several of these functions by name, for sample options and a table's settings.
"""

import enum
import math
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Final, TypeAlias

import numpy as np

from replayring._errors import InvalidArgument
from replayring._samplers import Stack


class Default(enum.Enum):
    """An omitted timeout. `None` cannot stand for that, because it means for ever."""

    TIMEOUT = enum.auto()

    def __repr__(self) -> str:
        return "<the client's>"


DEFAULT: Final = Default.TIMEOUT

TimeoutArgument: TypeAlias = float | Default | None
PathArgument: TypeAlias = str | os.PathLike[str] | None


def as_int(name: str, value: Any, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    if type(value) is not int:
        whole_float = isinstance(value, float) and value.is_integer()  # People write capacity=1e6.
        try:
            if isinstance(value, bool):
                raise TypeError
            value = int(value) if whole_float else operator.index(value)
        except TypeError:
            raise InvalidArgument(f"{name} must be an integer, got {value!r}") from None
    if not lowest <= value <= highest:
        raise InvalidArgument(f"{name} must be from {lowest} to {highest}, got {value}")
    return value  # type: ignore[no-any-return]


def as_optional_int(name: str, value: Any) -> int | None:
    return None if value is None else as_int(name, value)


def as_float(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int | np.floating | np.integer):
        raise InvalidArgument(f"{name} must be a number, got {value!r}")
    return float(value)


def as_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidArgument(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidArgument(f"{name} must be a string, got {value!r}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            raise InvalidArgument(f"{name} must be valid Unicode, got {value!r}") from None
    return value


def as_path(name: str, value: Any) -> str | None:
    return None if value is None else as_text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def as_token(value: Any) -> str:
    """No message shows it."""
    if not isinstance(value, str) or not value.isascii():
        raise InvalidArgument("a token must be a string of ASCII characters")
    return value


def as_seconds(timeout: float | None) -> float:
    return math.inf if timeout is None else as_float("timeout", timeout)


def as_timeout(timeout: TimeoutArgument) -> float | None:
    """In the extension module's terms, where None is the client's timeout."""
    return None if timeout is DEFAULT else as_seconds(timeout)


def as_unsigned(name: str, value: Any) -> int:
    return as_int(name, value, 0, 2**64 - 1)


def as_names(name: str, value: Any) -> list[str]:
    """Takes one name or several."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = [value]
    label = "each of " + name
    names = [as_text(label, each) for each in value]
    if not names:
        raise InvalidArgument(f"{name} is empty; name at least one, or pass None for all")
    return names


def as_prefix(group: str) -> str:
    """What the names within a group start with."""
    if len(group) > 256:  # Longer than any name: it ends a mapping that contains itself.
        raise InvalidArgument(f"{group[:40]!r}... is nested too deeply or too long; a whole name has at most 256 bytes")
    return group + "/"


def as_stacks(name: str, stack: Any, prefix: str = "") -> list[tuple[str, int, str]]:
    if stack is None:
        return []
    if not isinstance(stack, Mapping):
        raise InvalidArgument(f"{name} must map field names to replayring.Stack, got {stack!r}")
    stacks = []
    for key, value in stack.items():
        field = prefix + as_text("a stacked field's name", key)
        if isinstance(value, Stack):
            stacks.append((field, as_int("a stack's frames", value.frames), as_text("pad", value.pad)))
        else:
            stacks += as_stacks(name, value, as_prefix(field))
    return stacks

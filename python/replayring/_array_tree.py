"""The read-only mapping that batches and published weights have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

from replayring._frameworks import View, jax_view, plain_view, torch_view
from replayring._storage import Storage


class ArrayTree(Mapping[str, Any]):
    """A group's name gives a dictionary, and "group/leaf" one array."""

    __slots__ = ("_leaves", "_storage", "_view")

    def __init__(self, storage: Storage, view: View) -> None:
        self._storage = storage
        self._view = view
        self._leaves: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self._leaves:
            return self._leaves[key]
        if key in self._storage.keys:
            return self._leaves.setdefault(key, self._view(*self._storage.get(key)))
        try:
            group = self._storage.groups()
            for part in key.split("/"):
                group = group[part]
        except (AttributeError, KeyError, TypeError):
            raise KeyError(key) from None
        return self._fill(group)

    def __iter__(self) -> Iterator[str]:
        return iter(self._storage.groups())

    def __len__(self) -> int:
        return len(self._storage.groups())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()})"

    def _fill(self, group: dict[str, Any]) -> dict[str, Any]:
        return {key: self[part] if isinstance(part, str) else self._fill(part) for key, part in group.items()}

    def _describe(self) -> str:
        parts = []
        for name in self._storage.keys:
            array, bfloat16 = self._storage.get(name)
            array = plain_view(array, False)
            known = hasattr(array, "dtype") and hasattr(array, "shape")  # A pytree's leaves may be anything.
            kind = f"{'bfloat16' if bfloat16 else array.dtype}{list(array.shape)}" if known else repr(array)
            parts.append(f"{name!r}: {kind}")
        return "{" + ", ".join(parts) + "}"

    @abstractmethod
    def _viewed(self, view: View) -> Self: ...

    def torch(self) -> Self:
        """The same object with torch tensors for arrays. They share its memory.

        On a GPU, each is handed to the stream that is current when it is first looked up.
        """
        return self._viewed(torch_view)

    def jax(self) -> Self:
        """The same object with JAX arrays, on JAX's default device or else on the table's GPU.

        Where that is the device they are on already, large ones share its memory. JAX narrows 64-bit types unless
        `jax_enable_x64` is set.
        """
        return self._viewed(jax_view)

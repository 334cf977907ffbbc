"""Read-only mappings of the arrays that a server sends: batches and published weights."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from replayring import _core, _ids
from replayring._arguments import as_float
from replayring._errors import InvalidArgument
from replayring._frameworks import View, jax_view, plain_view, torch_view
from replayring._tree import nest


class _ArrayTree(Mapping[str, Any]):
    """Makes each array on first use. A group's name gives a dictionary, and "group/leaf" one array."""

    __slots__ = ("_arrays", "_leaves", "_view")

    def __init__(self, arrays: _core.Arrays, view: View) -> None:
        self._arrays = arrays
        self._view = view
        self._leaves: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self._leaves:
            return self._leaves[key]
        if isinstance(key, str):
            found = self._arrays.find(key)
            if found is not None:
                return self._leaves.setdefault(key, self._view(*found))
            prefix = key + "/"
            group = [
                (name.removeprefix(prefix), self[name]) for name in self._arrays.names() if name.startswith(prefix)
            ]
            if group:
                return nest(group)
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name.partition("/")[0] for name in self._arrays.names()))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _describe(self) -> str:
        parts = []
        for name in self._arrays.names():
            array: Any
            array, bfloat16 = self._arrays.find(name) or (None, False)
            array = plain_view(array, False)
            parts.append(f"{name!r}: {'bfloat16' if bfloat16 else array.dtype}{list(array.shape)}")
        return "{" + ", ".join(parts) + "}"

    @abstractmethod
    def _viewed(self, view: View) -> Self: ...

    def torch(self) -> Self:
        """The same object with torch tensors for arrays. They share its memory.

        On a GPU, each is handed to the stream that is current when it is first looked up.
        """
        return self._viewed(torch_view)

    def jax(self) -> Self:
        """The same object with JAX arrays, on the same device.

        They share its memory, except that JAX narrows 64-bit types unless `jax_enable_x64` is set.
        """
        return self._viewed(jax_view)


class _Drawn(_ArrayTree):
    """What slices and transitions have in common."""

    __slots__ = ("_batch", "_metadata")

    def __init__(self, core: Any, view: View = plain_view) -> None:
        super().__init__(core.fields(), view)
        self._batch = core
        self._metadata: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()})"

    def _viewed(self, view: View) -> Self:
        return type(self)(self._batch, view)

    def _get(self, name: str) -> Any:
        if name not in self._metadata:
            self._metadata[name] = self._view(getattr(self._batch, name)(), False)
        return self._metadata[name]

    @property
    def ids(self) -> Any:
        """[B]: names for `update` and `update_priorities`. Opaque NumPy records, to index, join or pickle."""
        if "ids" not in self._metadata:
            self._metadata["ids"] = _ids.from_bytes(self._batch.ids())
        return self._metadata["ids"]

    @property
    def env(self) -> Any:
        """int64 [B]: each slice's environment."""
        return self._get("env")

    @property
    def start(self) -> Any:
        """int64 [B]: the step number of each slice's first row."""
        return self._get("start")

    @property
    def probability(self) -> Any:
        """float64 [B]: the chance that one draw picks this start; 1 for `read` and for a queue."""
        return self._get("probability")

    def weights(self, *, beta: float = 0.4, normalize: Literal["batch", "table"] = "batch") -> Any:
        """float32 [B]: probability ** -beta, divided by its largest value in the batch or in the table."""
        if normalize not in ("batch", "table"):
            raise InvalidArgument(f'normalize must be "batch" or "table", got {normalize!r}')
        return self._view(self._batch.weights(as_float("beta", beta), normalize == "table"), False)


class Batch(_Drawn):
    """B slices of T steps: a mapping from field names to arrays of shape [B, T, ...], or [T, B, ...] if time-major.

    The arrays are the caller's own: writable, and unchanged by anything that happens to the table or the server.
    They are NumPy's, or from a GPU table, but for over gRPC, `GpuArray`s.
    """

    __slots__ = ()

    @property
    def is_first(self) -> Any:
        """bool [B, T]: the row is its episode's true first."""
        return self._get("is_first")

    @property
    def is_last(self) -> Any:
        """bool [B, T]: the row holds its episode's final observation, so its action and reward mean nothing."""
        return self._get("is_last")

    @property
    def is_terminal(self) -> Any:
        """bool [B, T]: the row is last, and its episode terminated rather than ran out of time."""
        return self._get("is_terminal")

    @property
    def is_interrupted(self) -> Any:
        """bool [B, T]: the row became last because its writer closed or went missing."""
        return self._get("is_interrupted")

    @property
    def mask(self) -> Any:
        """bool [B, T]: false on padding."""
        return self._get("mask")

    @property
    def steps(self) -> Any:
        """int64 [B, T]: each row's step number within its environment, and 0 on padding."""
        return self._get("steps")


class Rows(_ArrayTree):
    """A mapping from field names to arrays of shape [B, ...]."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Rows({self._describe()})"

    def _viewed(self, view: View) -> Self:
        return type(self)(self._arrays, view)


class Transitions(_Drawn):
    """B transitions, each of k <= n_step steps: a mapping from field names to their first rows, as [B, ...].

    The reward field holds the discounted sum over the k steps instead: as float64 if it is stored so, and otherwise
    as float32. The target of a value is `t["reward"] + t.discount * value(t.next["obs"])`.
    """

    __slots__ = ("_reward_field",)

    def __init__(self, core: Any, view: View = plain_view, *, reward_field: str = "reward") -> None:
        super().__init__(core, view)
        self._reward_field = reward_field

    def _viewed(self, view: View) -> Self:
        return type(self)(self._batch, view, reward_field=self._reward_field)

    @property
    def reward_field(self) -> str:
        """The name of the field that was summed."""
        return self._reward_field

    @property
    def next(self) -> Rows:
        """Row k of each transition."""
        if "next" not in self._metadata:
            self._metadata["next"] = Rows(self._batch.next(), self._view)
        return self._metadata["next"]  # type: ignore[no-any-return]

    @property
    def discount(self) -> Any:
        """float32 [B]: gamma ** k, or 0 if row k is terminal."""
        return self._get("discount")


class Weights(_ArrayTree):
    """One whole version of a published set of arrays. They are the caller's own copy."""

    __slots__ = ("version",)

    def __init__(self, version: int, arrays: _core.Arrays, view: View = plain_view) -> None:
        super().__init__(arrays, view)
        self.version = version

    def __repr__(self) -> str:
        return f"Weights(version={self.version}, {self._describe()})"

    def _viewed(self, view: View) -> Self:
        return type(self)(self.version, self._arrays, view)

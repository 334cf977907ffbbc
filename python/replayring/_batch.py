"""What a draw gives: slices, or transitions."""

from typing import Any, Literal, Self

import numpy as np

from replayring import _ids
from replayring._arguments import as_float
from replayring._array_tree import ArrayTree
from replayring._errors import InvalidArgument
from replayring._frameworks import View, plain_view
from replayring._source import Parts, Source


class Drawn(ArrayTree):
    """What slices and transitions have in common. Whatever isn't looked at is never made."""

    __slots__ = ("_attributes", "_source")

    def __init__(self, source: Source | Parts, view: View = plain_view) -> None:
        super().__init__(source.fields, view)
        self._source = source
        self._attributes: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source
        return type(self), (Parts(source.fields, source.attributes, source.next, source.layout), self._view)

    def _viewed(self, view: View) -> Self:
        return type(self)(self._source, view)

    def _get(self, name: str) -> Any:
        if name not in self._attributes:
            self._attributes[name] = self._view(*self._source.attributes.get(name))
        return self._attributes[name]

    @property
    def ids(self) -> Any:
        """[B]: names for `update` and `update_priorities`. Opaque NumPy records, to index, join or pickle."""
        return _ids.as_records(self._source.attributes.get("ids")[0])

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
        source = self._source
        if isinstance(source, Source):
            return self._view(source.core.weights(as_float("beta", beta), normalize == "table"), False)
        # These may be JAX's tracers, and so may `beta`.
        if isinstance(beta, int | float) and not 0 <= beta < np.inf:
            raise InvalidArgument(f"beta must be a number from 0 up, got {beta}")
        chances, least = (source.attributes.get(name)[0] for name in ("probability", "least_probability"))
        if normalize == "table":
            least = least[..., 1]
        else:  # Batches may have been sliced or joined since. Under vmap, only one slice is in sight.
            least = chances.min() if chances.ndim > 0 and len(chances) > 0 else least[..., 0]
        weights = (least / chances) ** beta
        return self._view(weights.astype("float32") if hasattr(weights, "astype") else weights.float(), False)


class Batch(Drawn):
    """B slices of T steps: a mapping from field names to arrays of shape [B, T, ...], or [T, B, ...] if time-major.

    The arrays are the caller's own: writable, and unchanged by anything that happens to the table or the server.
    They are NumPy's, or from a GPU table, but for over gRPC, `GpuArray`s. A batch can be pickled, and is a JAX pytree.
    """

    __slots__ = ()

    @property
    def time_major(self) -> bool:
        """Whether time is the first axis."""
        return bool(self._source.layout)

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


class Rows(ArrayTree):
    """A mapping from field names to arrays of shape [B, ...]."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._storage, self._view)

    def _viewed(self, view: View) -> Self:
        return type(self)(self._storage, view)


class Transitions(Drawn):
    """B transitions, each of k <= n_step steps: a mapping from field names to their first rows, as [B, ...].

    The reward field holds the discounted sum over the k steps instead: as float64 if it is stored so, and otherwise
    as float32. The target of a value is `t["reward"] + t.discount * value(t.next["obs"])`. Transitions can be pickled,
    and are a JAX pytree.
    """

    __slots__ = ()

    @property
    def reward_field(self) -> str:
        """The name of the field, or of the group of fields, that was summed."""
        return str(self._source.layout)

    @property
    def next(self) -> Rows:
        """Row k of each transition."""
        if "next" not in self._attributes:
            storage: Any = self._source.next
            self._attributes["next"] = Rows(storage, self._view)
        return self._attributes["next"]  # type: ignore[no-any-return]

    @property
    def discount(self) -> Any:
        """float32 [B]: gamma ** k, or 0 if row k is terminal."""
        return self._get("discount")

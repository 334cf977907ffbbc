"""The arrays of a GPU table's batches."""

from typing import Any, ClassVar, Final, NoReturn

from replayring import _core
from replayring._arguments import as_int
from replayring._bfloat16 import as_bfloat16
from replayring._jax_loans import jax_loans

# DLPack's numbers.
CUDA: Final = 2
DEFAULT_STREAM: Final = 1
_CPU: Final = (1, 0)
_UNKNOWN_STREAM: Final = -1


class GpuArray:
    """An array in a GPU's memory, for any framework's `from_dlpack`. The batch's `torch()` and `jax()` do that for you.

    The stream that takes it waits for its contents, and its memory is not reused until all that is queued on any
    stream when the batch dies is done. The host waits for neither.
    """

    __slots__ = ("_memory",)
    _reported: ClassVar[bool] = False  # Whether the borrower will say when it has finished with the memory.

    def __init__(self, memory: _core.GpuMemory) -> None:
        self._memory = memory

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._memory.shape())

    @property
    def dtype(self) -> str:
        """A name such as "float32"."""
        return self._memory.dtype()

    @property
    def device(self) -> str:
        """Such as "cuda:0", as this process numbers its GPUs."""
        return f"cuda:{self._memory.gpu()}"

    def numpy(self) -> Any:
        """Waits for the array, and copies it to the host."""
        copy = self._memory.numpy()
        return as_bfloat16(copy) if self.dtype == "bfloat16" else copy

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._memory.gpu()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__() if dl_device is None else tuple(dl_device)
        if device == _CPU and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        if device != self.__dlpack_device__() or copy:
            raise BufferError(f"the array is on {self.device}, and can be shared there or copied to the CPU")
        number = DEFAULT_STREAM if stream is None else as_int("stream", stream, lowest=_UNKNOWN_STREAM)
        if number == _UNKNOWN_STREAM:  # The consumer would order itself, but cannot know with what.
            self._memory.wait()
            number = DEFAULT_STREAM
        return self._memory.dlpack(number, self._reported)

    def _to_jax(self) -> Any:
        import jax

        array = jax.dlpack.from_dlpack(_LentToJax(self._memory))
        jax_loans(self._memory.gpu()).settle()
        return array

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(f"the array is on {self.device}; use the batch's torch() or jax(), or copy it with numpy()")

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}{list(self.shape)}, device={self.device!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a GpuArray cannot be pickled; copy it with numpy()")


class _LentToJax(GpuArray):
    """Its memory is reused when `JaxLoans` says so."""

    __slots__ = ()
    _reported = True


def to_host(array: Any) -> Any:
    """One of a batch's arrays, copied only if it is on a GPU."""
    return array.numpy() if isinstance(array, GpuArray | _core.GpuMemory) else array

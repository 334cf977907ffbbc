"""Lends GPU memory to JAX, and finds out when JAX has finished with it.

XLA drops a buffer as soon as its last use is queued, because whatever it computes next runs after that use. So a
dropped buffer is free once a computation that began after the drop has ended. The event for all streams, which serves
other borrowers, would be as safe. But XLA captures CUDA graphs unasked, and that event would spoil another thread's
capture.
"""

import functools
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from replayring import _core


class JaxLoans:
    """The memory that JAX has dropped on one GPU."""

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        with ThreadPoolExecutor(1) as pool:  # A new thread is outside the caller's mesh and traces.
            self._compute_marker = pool.submit(_compile_marker, gpu).result()
        self._lock = threading.Lock()
        self._marked = 0
        self._markers: deque[tuple[Any, int]] = deque()  # Each with the count of blocks that came back before it.

    def settle(self) -> None:
        """Releases the memory whose marker is computed, and queues a marker for what has come back since the last."""
        import jax

        with self._lock:
            while self._markers and self._markers[0][0].is_ready():
                _core.release_reported_loans(self._gpu, self._markers.popleft()[1])
            count = _core.count_reported_loans(self._gpu)
            if count > self._marked:
                with jax.disable_jit(False):
                    self._markers.append((self._compute_marker(), count))
                self._marked = count


def _compile_marker(gpu: int) -> Any:
    import jax

    (device,) = (device for device in jax.local_devices(backend="cuda") if device.local_hardware_id == gpu)
    with jax.disable_jit(False):
        return jax.jit(lambda: np.int32(0), out_shardings=jax.sharding.SingleDeviceSharding(device)).lower().compile()


jax_loans = functools.cache(JaxLoans)

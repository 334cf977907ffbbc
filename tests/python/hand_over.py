"""Lets assertions that are written for NumPy judge a GPU table."""

import replayring as rr
from dlpack import Taken
from replayring import _batch, _frameworks


def _view(array, bfloat16):
    array = _frameworks.plain_view(array, bfloat16)
    return Taken(array).numpy() if isinstance(array, rr.GpuArray) else array


def install(assign=setattr):
    """From now on, a batch's array is handed to a stream when it is first looked up, and copied to the host there."""
    assign(_batch.Drawn.__init__, "__defaults__", (_view,))

"""The device that `pytest --device` chose. Child processes inherit it."""

import os

_chosen = os.environ.get("REPLAYRING_TEST_DEVICE", "cpu")

SIMULATED = _chosen == "simulated"
DEVICE = "cuda:0" if SIMULATED else _chosen
GPU_INDEX = None if DEVICE == "cpu" else int(DEVICE.removeprefix("cuda:"))

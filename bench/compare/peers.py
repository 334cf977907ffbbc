"""Who takes part, and where each runs."""

from dataclasses import dataclass

import environments
from environments import Environment


@dataclass(frozen=True)
class Peer:
    name: str  # On the command line.
    label: str
    environment: Environment
    packages: tuple[str, ...] = ()  # Whose versions are recorded.
    needs_isolation: bool = False


REPLAYRING = Peer("replayring", "replayring", environments.PROJECT)
TORCH = Peer("torch", "torch indexing", environments.PROJECT, ("torch",))
NUMPY = Peer("numpy", "NumPy windows", environments.PROJECT, ("numpy",))
TORCHRL = Peer("torchrl", "TorchRL", environments.TORCH, ("torchrl", "tensordict", "torch"))
FLASHBAX = Peer("flashbax", "Flashbax", environments.FLASHBAX, ("flashbax", "jax"))
CPPRB = Peer("cpprb", "cpprb", environments.CPPRB, ("cpprb", "numpy"))
SB3 = Peer("sb3", "Stable-Baselines3", environments.TORCH, ("stable-baselines3", "torch", "numpy"))
REVERB = Peer("reverb", "Reverb", environments.REVERB, ("dm-reverb", "tensorflow-cpu"), needs_isolation=True)
COPY = Peer("copy", "flat copy", environments.PROJECT, ("torch",))
SOCKET = Peer("socket", "bare socket", environments.PROJECT)

OPTIONAL = (TORCH, NUMPY, TORCHRL, FLASHBAX, CPPRB, SB3, REVERB, COPY, SOCKET)

"""The peers' virtual environments, which are made from PyPI on first use."""

import hashlib
import json
import os
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Environment:
    name: str
    requirements: tuple[str, ...]

    def python(self) -> Path:
        """Its interpreter. Raises `CalledProcessError` if pip fails."""
        if not self.requirements:
            return Path(sys.executable)
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        cache = Path(os.environ.get("REPLAYRING_CACHE") or user_cache / "replayring")
        key = hashlib.sha256(f"{sys.base_prefix} {self}".encode()).hexdigest()[:12]
        folder = cache / "peers" / f"{self.name}-{key}"
        python = folder / "bin" / "python"
        if not (folder / ".complete").exists():
            print(f"Installing {' '.join(self.requirements)} into {folder}", flush=True)
            # A copy of conda's interpreter, unlike a link to it, would not find the libraries beside it.
            venv.create(folder, clear=True, with_pip=True, symlinks=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *self.requirements], check=True)
            (folder / ".complete").touch()
        return python

    def versions(self, packages: tuple[str, ...]) -> dict[str, str]:
        """What is installed there."""
        script = "import importlib.metadata as m, json, sys; print(json.dumps({p: m.version(p) for p in sys.argv[1:]}))"
        versions: dict[str, str] = json.loads(subprocess.check_output([self.python(), "-c", script, *packages]))
        return versions


PROJECT = Environment("project", ())
# TorchRL's priority trees load only beside the torch that its wheel was built with.
TORCH = Environment("torch", ("torch==2.16.0", "torchrl==0.15.0", "tensordict==0.15.7", "stable-baselines3==2.9.2"))
FLASHBAX = Environment("flashbax", ("flashbax==0.1.3", "jax==0.10.2"))
CPPRB = Environment("cpprb", ("cpprb==11.0.0", "numpy==2.4.6"))
REVERB = Environment("reverb", ("dm-reverb==0.14.0", "tensorflow-cpu==2.15.1", "numpy==1.26.4"))

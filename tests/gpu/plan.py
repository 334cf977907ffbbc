"""What verify.py runs, in a kit that has been unpacked. The kit is laid out like a checkout with a build."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stage import Stage

BUILD = "build/release"

# The C++ tests that compare the kernels with the CPU's, bit for bit. The other ones steer the simulated driver.
KERNEL_TESTS = "GpuConvertTest.*:GpuGatherTest.*:GpuTransitionsTest.*:GpuAppendTest.*:GpuScatterTest.*"
TWIN_TESTS = "*GpuTwinTest.*"
# Between them these launch every kernel.
SANITIZED_MODULES = ["slices", "stacks", "transitions", "updates", "inputs", "gpu_inputs"]


class Wave(NamedTuple):
    share: int  # Of the time that is left when it starts, against the shares of the later waves.
    stages: list[Stage]  # They run side by side.


def environment(root: Path, device: str) -> dict[str, str]:
    def first(name: str, *folders: str) -> str:
        return os.pathsep.join([*(str(root / folder) for folder in folders), *filter(None, [os.getenv(name)])])

    simulated = [f"{BUILD}/simulated_gpu"] if device == "simulated" else []
    # Otherwise NumPy, or Python itself, could load an older one first.
    cpp_runtime = [name for name in [f"{BUILD}/lib/libstdc++.so.6"] if (root / name).exists()]
    return os.environ | {
        "LD_PRELOAD": first("LD_PRELOAD", *cpp_runtime),
        "PATH": first("PATH", f"{BUILD}/bin"),
        "LD_LIBRARY_PATH": first("LD_LIBRARY_PATH", f"{BUILD}/lib", *simulated),
        "PYTHONPATH": first("PYTHONPATH", f"{BUILD}/python", "site", "tests/python", "tests/gpu"),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **({"JAX_PLATFORMS": "cpu"} if simulated else {}),
    }


def plan(device: str) -> list[Wave]:
    """The longest wave comes last, so that it gets the time that the others leave over."""
    real = device != "simulated"
    cores = len(os.sched_getaffinity(0))

    def pytest(*arguments: str, shards: int = 1, under: Sequence[str] = ()) -> list[list[str]]:
        command = [*under, sys.executable, "-m", "pytest", "-qq", "-rN", "--tb=short", "-p", "no:cacheprovider"]
        command += ["-p", "pytest_lines", "-p", "pytest_timeout", "--timeout=90", "-o", "faulthandler_timeout=45"]
        command += ["--continue-on-collection-errors", f"--device={device}", *arguments]
        return [[*command, f"--shard={i}/{shards}"] for i in range(shards)]

    def gtest(pattern: str, under: Sequence[str] = ()) -> list[str]:
        return [*under, f"{BUILD}/bin/gpu_test", f"--gtest_filter={pattern}", "--gtest_color=no"]

    def on_real_gpu(name: str, commands: list[list[str]], obstacle: str = "") -> Stage:
        return Stage(name, commands, obstacle if real else "needs a real GPU")

    # Each has a process of its own, because a framework's streams would share hardware queues with one that is held.
    focused = [
        Stage("kernels", [gtest(KERNEL_TESTS), gtest(TWIN_TESTS)]),
        Stage("streams", pytest("-m", "gpu", shards=max(1, min(4, cores // 4)))),
    ]
    focused += [on_real_gpu(name, pytest(f"tests/python/test_real_gpu_{name}.py")) for name in ("torch", "jax", "cupy")]

    tool = shutil.which("compute-sanitizer", path=f"{os.getenv('PATH', '')}:/usr/local/cuda/bin")
    memcheck = [str(tool), "--tool", "memcheck", "--error-exitcode", "86", "--report-api-errors", "no"]
    modules = [f"tests/python/test_{name}.py" for name in SANITIZED_MODULES]
    sanitized = pytest(*modules, "-k", "local", "-m", "not slow", shards=min(6, cores), under=memcheck)
    sanitizer = on_real_gpu(
        "sanitizer", [gtest(KERNEL_TESTS, memcheck), *sanitized], "" if tool else "compute-sanitizer is not installed"
    )

    conformance = pytest("-m", "conformance" if real else "conformance and not slow", shards=min(12, cores))
    return [
        Wave(50, [Stage("machine", [[sys.executable, "tests/gpu/probe.py", device]])]),
        Wave(150, focused),
        Wave(80, [Stage("benchmarks", [[sys.executable, "tests/gpu/benchmarks.py", device if real else "cpu"]])]),
        Wave(90, [sanitizer]),
        Wave(160, [Stage("conformance", conformance)]),
    ]

"""The pytest plugin that chooses the device, and the tests that run on it."""

import contextlib
import ctypes
import importlib
import os
import re
import sys
from pathlib import Path

import pytest

# Modules about what no table's device can change, or about the host's memory. All others run on every device.
CPU_ONLY = {
    *("algorithms", "cli", "config", "connecting", "demo", "docs", "endless_waits", "examples", "frameworks"),
    *("gymnasium", "gymnasium_failures", "gymnasium_spaces", "imports", "paused_server", "shared_memory"),
    *("cmake_package", "deploy", "limits", "metrics", "shm_socket", "tls", "tokens", "top", "waits", "weights"),
    *("shard_loss", "shard_names", "torch_dataset", "config_meaning", "process_end", "other_users", "addresses"),
    *("settings", "memory_limit", "slow_links", "passing_faults", "shard_pacing", "weight_versions", "gpu_verify"),
    *("gymnasium_autoreset", "gymnasium_endings", "gymnasium_jax", "gymnasium_model", "gymnasium_spec"),
    *("gymnasium_values", "pytrees", "weight_trees", "workers", "kept_arrays", "layers", "redelivery"),
    "table_memory",
}
MARKERS = [
    "conformance: holds on every device; given to each test that is not gpu, real_gpu or cpu_only",
    "cpu_only: is about the host's memory",
    "gpu: needs a GPU, which may be simulated",
    "real_gpu: needs a real GPU",
    "slow: takes the simulated GPU too long for ./run test gpu",
]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="of the tables: cpu, simulated or cuda:N")
    parser.addoption("--conformance", action="store_true", help="only conformance and GPU tests, as on any GPU")
    parser.addoption("--shard", default="0/1", metavar="I/N", help="only every N-th test, from the I-th on")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    device = early_config.known_args_namespace.device
    if not re.fullmatch(r"cpu|simulated|cuda:\d+", device):
        raise pytest.UsageError(f"--device must be cpu, simulated or cuda:N, got {device!r}")
    os.environ["REPLAYRING_TEST_DEVICE"] = device
    if device == "simulated":
        _load_simulated_driver()
    elif device != "cpu":
        # Streams that share a hardware queue would be held together.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with contextlib.suppress(ImportError):
        importlib.import_module("ml_dtypes")  # Teaches NumPy the name "bfloat16".


def _load_simulated_driver():
    driver = Path(__file__).parents[2] / "build/release/simulated_gpu/libcuda.so.1"
    if not driver.exists():
        raise pytest.UsageError("the simulated GPU is not built; start with ./run build simulated_gpu")
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(driver.parent), os.getenv("LD_LIBRARY_PATH")]))
    ctypes.CDLL(str(driver))  # This process read its library path when it started.


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    config.option.conformance |= config.option.device != "cpu"


def _is_cpu_only(path):
    return path.stem.removeprefix("test_") in CPU_ONLY


def pytest_ignore_collect(collection_path, config):
    return (config.option.conformance and _is_cpu_only(collection_path)) or None


def _obstacle(item, device):
    if item.get_closest_marker("gpu") and device == "cpu":
        return "needs --device simulated or cuda:N"
    if item.get_closest_marker("real_gpu") and not device.startswith("cuda"):
        return "needs a real GPU"
    if "bfloat16" in item.name and "ml_dtypes" not in sys.modules:
        return "needs ml_dtypes"
    return None


@pytest.hookimpl(tryfirst=True)  # Before -m looks at the marks.
def pytest_collection_modifyitems(config, items):
    wanted = []
    for item in items:
        if not (_is_cpu_only(item.path) or item.get_closest_marker("cpu_only")):
            if not (item.get_closest_marker("gpu") or item.get_closest_marker("real_gpu")):
                item.add_marker("conformance")
        elif config.option.conformance:
            continue
        if reason := _obstacle(item, config.option.device):
            item.add_marker(pytest.mark.skip(reason=reason))
        wanted.append(item)
    index, count = map(int, config.option.shard.split("/"))
    kept = wanted[index::count]
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept

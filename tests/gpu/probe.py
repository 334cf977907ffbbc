"""Describes the machine for verify.py, and fails with the reason if replayring cannot make a table on its GPU."""

import ctypes
import importlib.metadata
import platform
import sys

from report import Row


def describe_python() -> str:
    found = [f"Python {platform.python_version()}", " ".join(platform.libc_ver())]
    for name in ("numpy", "torch", "jax"):
        try:
            found.append(f"{name} {importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            found.append(f"no {name}")
    return ", ".join(found)


def describe_gpu(simulated: bool) -> str:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs with the machine's own Python)
        raise RuntimeError("replayring needs Python 3.11 or later")
    import replayring as rr

    rr.Server([rr.Table("t", {"x": rr.Field("int8")}, num_envs=1, capacity=1, device="cuda:0")]).stop()
    driver = ctypes.CDLL("libcuda.so.1")
    if hasattr(driver, "SimulateFailure") != simulated:
        raise RuntimeError("LD_LIBRARY_PATH leads to the wrong driver")
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), 0)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()}, with a driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}"


if __name__ == "__main__":
    Row("software", describe_python(), "", "-").announce()
    try:
        Row("card", describe_gpu(sys.argv[1] == "simulated"), "", "-").announce()
    except Exception as error:
        Row("card", " ".join(str(error).split()), "", "FAIL").announce()
        raise

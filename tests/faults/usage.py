"""What a process holds, according to /proc."""

import os
from pathlib import Path


def _status(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def resident_mib(pid):
    return _status(pid, "VmRSS") / 1024


def peak_mib(pid):
    return _status(pid, "VmHWM") / 1024


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def threads(pid):
    return _status(pid, "Threads")


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def batch_slots(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("replayring-batch")


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

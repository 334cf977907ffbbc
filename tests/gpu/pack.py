"""Packs all that verify.py needs into build/gpu-kit. `./run gpu-kit` builds it, and then calls this."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

from plan import BUILD
from verify import ARCHIVE

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "build/gpu-kit"
MOST_BYTES = 55 << 20  # With a checkout, the kit must fit in 64 MiB.

RUNNER = ["verify.py", "plan.py", "report.py", "stage.py", "supervisor.py"]
SOURCES = ["pyproject.toml", "proto", "tests/gpu", "tests/python"]
PACKAGES = ["pytest", "pytest-timeout", "hypothesis", "gymnasium"]
MACHINES_OWN = {"numpy"}  # It is compiled for one Python version, and must be the one that the frameworks use.


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def copy(source: Path, target: Path) -> None:
    """Follows links, which might not survive the journey."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    else:
        shutil.copy(source, target)


def copy_packages(names: Iterable[str], site: Path) -> None:
    """With what they require. None of them may be compiled for a single version of Python."""
    for name in set(names) - MACHINES_OWN:
        package = importlib.metadata.distribution(name)
        for file in package.files or []:
            if file.parts[0] == ".." or file.suffix == ".pyc" or file.suffix == ".png":
                continue
            if ".cpython-" in file.name:
                sys.exit(f"{name} cannot go into the kit: {file} is for one version of Python")
            if (source := Path(str(file.locate()))).exists():
                copy(source, site / file)
        required = map(Requirement, package.requires or [])
        copy_packages([r.name for r in required if r.marker is None or r.marker.evaluate({"extra": ""})], site)


def find_libraries(binaries: Iterable[Path]) -> dict[str, Path]:
    """The shared libraries that come from the build's environment. The C library and the driver are the machine's."""
    found = re.findall(r"(\S+) => (/\S.*) \(0x", output("ldd", *binaries))
    return {name: Path(path) for name, path in found if Path(path).resolve().is_relative_to(Path(sys.prefix).resolve())}


def copy_binaries(root: Path, stable_module: Path) -> None:
    built = ROOT / BUILD
    (own_module,) = (built / "python/replayring").glob("_core.*.so")
    binaries = {f"python/replayring/{module.name}": module for module in (own_module, stable_module)}
    binaries |= {name: built / name for name in ("bin/replayring", "bin/gpu_test", "simulated_gpu/libcuda.so.1")}
    binaries |= {f"lib/{name}": path for name, path in find_libraries(binaries.values()).items()}
    targets = [root / BUILD / name for name in binaries]
    for source, target in zip(binaries.values(), targets, strict=True):
        copy(source, target)
    output(output(os.environ["CXX"], "-print-prog-name=strip").strip(), "--strip-unneeded", *targets)
    # Our binaries look for libraries in the build's folders, and gpu_test would find the simulated driver there.
    script = root / "relocate.cmake"
    libraries = root / BUILD / "lib"
    paths = {file: os.path.relpath(libraries, file.parent) for file in targets if file.parent != libraries}
    lines = [f"file(RPATH_SET FILE [[{file}]] NEW_RPATH [[$ORIGIN/{path}]])" for file, path in paths.items()]
    script.write_text("\n".join(lines))
    output("cmake", "-P", script)
    script.unlink()


def find_commit() -> str:
    try:
        return output("git", "describe", "--always", "--dirty").strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def main(stable_module: Path) -> None:
    shutil.rmtree(KIT, ignore_errors=True)
    for name in RUNNER:
        copy(ROOT / "tests/gpu" / name, KIT / name)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in SOURCES:
            copy(ROOT / name, root / name)
        copy(ROOT / "python/replayring", root / BUILD / "python/replayring")
        copy_packages(PACKAGES, root / "site")
        copy_binaries(root, stable_module)
        (root / "COMMIT").write_text(find_commit())
        with tarfile.open(KIT / ARCHIVE, "w:xz", preset=2) as archive:
            archive.add(root, ".")
    size = sum(path.stat().st_size for path in KIT.iterdir())
    if size > MOST_BYTES:
        sys.exit(f"the kit has {size / 2**20:.1f} MiB, which is more than {MOST_BYTES >> 20}")
    print(f"Packed {size / 2**20:.1f} MiB into {KIT.relative_to(ROOT)}. On the GPU's machine, run its verify.py.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The package as pip installs it. check.sh runs these."""

import os
import re
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

import pytest

import replayring as rr

PACKAGE = Path(rr.__file__).parent
MODULE = rr._core.__file__
WHEEL = os.environ.get("REPLAYRING_WHEEL")
needs_wheel = pytest.mark.skipif(WHEEL is None, reason="a source install uses the system's libraries")


def output(*command):
    return subprocess.check_output(command, text=True)


def test_the_package_is_the_installed_one_and_has_its_types():
    assert PACKAGE.is_relative_to(sys.prefix)
    assert (PACKAGE / "py.typed").exists()
    assert "class Client" in (PACKAGE / "_core.pyi").read_text()


def test_numpy_is_the_only_requirement():
    required = [line for line in metadata.requires("replayring") if "extra ==" not in line]
    assert [re.match(r"\w+", line)[0] for line in required] == ["numpy"]


def test_the_versions_agree():
    assert metadata.version("replayring") == rr.__version__
    assert output(Path(sys.prefix, "bin/replayring"), "--version").split() == ["replayring", rr.__version__]


def test_the_module_exports_only_its_init_function():
    assert output("nm", "--dynamic", "--defined-only", "--just-symbols", MODULE).split() == ["PyInit__core"]


def test_the_readme_example_runs_without_torch():
    assert util.find_spec("torch") is None
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[1].replace(".torch()", "")
    result = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@needs_wheel
def test_the_wheel_is_under_50_mb():
    assert Path(WHEEL).stat().st_size < 50e6


@needs_wheel
@pytest.mark.parametrize("library", ["grpc", "protobuf", "absl", "ssl", "tbb", "cli11", "nanobind"])
def test_the_wheel_has_the_licences_of_what_it_bundles(library):
    texts = [f.read_text() for f in metadata.files("replayring") if f.parent.name == "licenses" and library in f.name]
    assert texts
    assert all("Copyright" in text for text in texts)


@needs_wheel
@pytest.mark.parametrize("binary", [MODULE, PACKAGE / "bin/replayring"], ids=["module", "executable"])
def test_only_the_language_runtimes_and_zlib_come_from_the_system(binary):
    libraries = re.findall(r"(\S+)\.so\S* => (\S+)", output("ldd", binary))
    outside = {name for name, path in libraries if not Path(path).is_relative_to(sys.prefix)}
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz"}

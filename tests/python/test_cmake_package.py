"""Installs the C++ package, and builds the samples of docs/cpp.md against it in a project of their own."""

import shutil
import subprocess

import pytest

import replayring as rr
from processes import run
from samples import ROOT, samples
from tables import table

FIELDS = {"obs": rr.Field("float32", 4), "action": rr.Field("int64")}


def cmake(*arguments):
    return subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True, timeout=240)


@pytest.fixture
def prefix(tmp_path):
    """Moved after the install, as a package manager would."""
    assert cmake("--install", ROOT / "build/release", "--prefix", tmp_path / "staged").returncode == 0
    yield (tmp_path / "staged").rename(tmp_path / "an install")
    shutil.rmtree(tmp_path)


def configure(prefix, text):
    project = prefix.parent / "project"
    project.mkdir(exist_ok=True)
    (project / "CMakeLists.txt").write_text(text)
    return cmake("-S", project, "-B", project / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")


def test_a_separate_project_builds_and_runs(prefix, start):
    project = prefix.parent / "project"
    project.mkdir()
    for name, source in zip(("actor", "learner"), samples("docs/cpp.md", "cpp"), strict=True):
        (project / f"{name}.cc").write_text(source)
    (project / "host.cc").write_text(
        '#include "replayring/server.h"\nint main() { return !replayring::Server::Start({}, {}).ok(); }'
    )
    host = "add_executable(host host.cc)\ntarget_link_libraries(host PRIVATE replayring::replayring)"
    result = configure(prefix, samples("docs/cpp.md", "cmake")[0] + host)
    assert result.returncode == 0, result.stderr
    result = cmake("--build", project / "build")
    assert result.returncode == 0, result.stdout
    assert f"{ROOT}/" not in (project / "build/build.ninja").read_text()

    server = start(table(FIELDS, name="replay", num_envs=8))
    assert run(project / "build/actor", server.address).returncode == 0
    assert server.client().info("replay").steps == 8 * 100
    assert run(project / "build/learner", server.address).stdout == "[256, 16, 4] [256, 16]\n"
    assert run(project / "build/host").returncode == 0
    assert "torch" not in run("ldd", project / "build/actor").stdout
    assert run(prefix / "bin/replayring", "health", server.address).returncode == 0


def test_libtorch_is_needed_only_by_those_who_ask_for_it(prefix):
    start = "cmake_minimum_required(VERSION 3.25)\nproject(a CXX)\nset(CMAKE_DISABLE_FIND_PACKAGE_Torch ON)\n"
    result = configure(prefix, start + "find_package(replayring 0.1 REQUIRED OPTIONAL_COMPONENTS torch)")
    assert result.returncode == 0, result.stderr
    result = configure(prefix, start + "find_package(replayring REQUIRED COMPONENTS jax)")
    assert "no component jax" in " ".join(result.stderr.split())

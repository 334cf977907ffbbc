"""Runs the samples in the README and the docs, with free loopback ports in place of their addresses."""

import re
import shutil
import subprocess
import sys

import pytest

import replayring as rr
from processes import Process
from proxy import reserved_address
from samples import ROOT, blocks, samples
from waiting import PATIENCE

PAGES = [str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]]
PYTHON_PAGES = {page: {} for page in ("README.md", "docs/python.md", "docs/algorithms.md", "docs/scaling.md")}
PYTHON_PAGES["docs/gymnasium.md"] = {}
PYTHON_PAGES["docs/gpu.md"] = {"cuda:0": "cpu"}
RUN_HERE = {
    *((page, "python") for page in [*PYTHON_PAGES, "docs/access.md", "docs/checkpoints.md"]),
    *((f"docs/{page}.md", "sh") for page in ("access", "checkpoints", "grpc", "monitoring")),
    ("docs/configuration.md", "yaml"),
}
RUN_ELSEWHERE = {
    *(("docs/cpp.md", language) for language in ("sh", "cmake", "cpp")),  # test_cmake_package.py, test_examples.py
    *((page, "sh") for page in ("README.md", "CONTRIBUTING.md", "docs/gpu.md", "docs/reliability.md")),  # Run tests.
    ("docs/install.md", "sh"),  # tests/install
    *((f"docs/{page}.md", "sh") for page in ("deploy", "clusters")),  # tests/deploy
    *((f"docs/{page}.md", "python") for page in ("integrations", "sb3", "minari", "clusters")),  # tests/integrations
}
ADDRESS = "127.0.0.1:7373"
needs_grpcurl = pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")


@pytest.fixture
def address(cleanup, tmp_path, monkeypatch):
    """Also moves to a folder with the sample config and the protocol."""
    address = cleanup.enter_context(reserved_address())
    (tmp_path / "replay.yaml").write_text(*samples("docs/configuration.md", "yaml", {ADDRESS: address}))
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    monkeypatch.chdir(tmp_path)
    return address


@pytest.fixture
def shell(cleanup):
    """Runs a sample, and returns its output. `replayring serve` goes on in the background."""

    def shell(sample):
        parts = re.split(r"^(replayring serve .*)$", sample, flags=re.MULTILINE)
        for script, serve in zip(parts[:-1:2], parts[1::2], strict=True):
            shell(script)
            assert "listening on" in cleanup.enter_context(Process(["bash", "-c", f"exec {serve}"])).read_line()
        return subprocess.check_output(["bash", "-eo", "pipefail", "-c", parts[-1]], text=True, timeout=PATIENCE)

    return shell


def run_python(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_no_sample_is_forgotten():
    found = {(page, language) for page in PAGES for language, _ in blocks(page) if language != "text"}
    assert found == RUN_HERE | RUN_ELSEWHERE


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)[^)]*\)", re.sub(r"(?s)```.*?```", "", (ROOT / page).read_text()))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_the_python_samples_run(page):
    run_python("\n".join(samples(page, "python", PYTHON_PAGES[page])))


def test_the_sample_config_serves_its_table(address, shell):
    shell("replayring serve --config replay.yaml")
    with rr.connect(address) as client:
        table = client.info("replay").table
    assert (table.capacity, table.min_steps) == (50_000, 10_000)
    assert table.fields["obs"]["pixels"] == rr.Field("uint8", (84, 84))
    assert shell(*samples("docs/monitoring.md", "sh", {ADDRESS: address})) == "0\n"


def test_the_sample_of_resuming_runs_and_keeps_the_newer_checkpoint(python, tmp_path):
    sample = python(*samples("docs/checkpoints.md", "python", {}), env={"TMPDIR": str(tmp_path)})
    sample.finish()
    assert "is kept until you remove it" in sample.stderr


def test_the_checkpoint_sample_saves(address, shell, tmp_path):
    output = shell(*samples("docs/checkpoints.md", "sh", {ADDRESS: address, "/data": tmp_path}))
    (saved,) = tmp_path.glob("replay/*.rr")
    assert str(saved) in output


@pytest.fixture
def guarded(address, shell, tmp_path):
    """Starts the server of docs/access.md, and gives the actor's token."""
    serve, make_certificates = samples("docs/access.md", "sh", {"0.0.0.0:7373": address})
    shell(make_certificates + serve)
    return re.search(r"actor: (\w+)", (tmp_path / "tokens").read_text())[1]


def test_the_access_samples_connect(address, guarded, tmp_path):
    (tmp_path / "actor.token").write_text(guarded)
    (connect,) = samples("docs/access.md", "python", {"replay.internal:7373": address})
    run_python(f"import replayring as rr\n{connect}assert client.tables() == []")


@needs_grpcurl
def test_grpcurl_describes_a_table(address, shell):
    shell("replayring serve --config replay.yaml")
    assert '"capacity": "50000"' in shell(samples("docs/grpc.md", "sh", {ADDRESS: address})[0])


@needs_grpcurl
def test_grpcurl_passes_with_a_token(address, guarded, shell, monkeypatch):
    monkeypatch.setenv("REPLAYRING_TOKEN", guarded)
    assert shell(samples("docs/grpc.md", "sh", {ADDRESS: address})[1]).split() == ["{}"]


@pytest.mark.usefixtures("address")
def test_the_stubs_import_beside_the_package(shell):
    protoc = f"protoc --plugin=protoc-gen-grpc_python={shutil.which('grpc_python_plugin')}"  # What grpc_tools wraps.
    shell(samples("docs/grpc.md", "sh", {"python -m grpc_tools.protoc": protoc})[2])
    run_python("import replayring, replay_pb2_grpc; replay_pb2_grpc.ReplayServiceStub")

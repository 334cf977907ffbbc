"""tests/gpu/verify.py, with kits whose stages pass, fail, hang or crash on purpose. No GPU is involved."""

import os
import signal
import sys
import tarfile
import textwrap
from pathlib import Path

import pytest

from processes import Process
from samples import ROOT
from waiting import wait_until

PASSES = "def test_passes(): pass\n"
GPU_TEST = "import pytest\npytestmark = pytest.mark.gpu\n"
ONE_ROW = "from report import Row\nRow({!r}, 'measured', '', {!r}).announce()\n"
KERNELS = """#!/bin/sh
echo '[==========] Running 2 tests from 1 test suite.'
echo "[ RUN      ] First.$$"; echo "[       OK ] First.$$ (1 ms)"
echo "[ RUN      ] Second.$$"; {}
echo "[       OK ] Second.$$ (1 ms)"
"""
HEALTHY = {
    "COMMIT": "0123abc",
    "build/release/bin/gpu_test": KERNELS.format(""),
    "tests/gpu/probe.py": ONE_ROW.format("card", "-"),
    "tests/gpu/benchmarks.py": ONE_ROW.format("speed", "pass"),
    "tests/python/test_gpu_inputs.py": GPU_TEST + "def test_local(): pass\n",
    **{f"tests/python/test_{name}.py": PASSES for name in ("slices", "stacks", "transitions", "updates", "inputs")},
    **{f"tests/python/test_real_gpu_{name}.py": PASSES for name in ("torch", "jax", "cupy")},
}
REAL = ["pyproject.toml", "tests/python/selection.py", "tests/gpu/pytest_lines.py", "tests/gpu/report.py"]


class Verification:
    def __init__(self, folder, cleanup):
        self._folder, self._cleanup = folder, cleanup
        self.results = folder / "results"
        self.sanitizer = folder / "tools/compute-sanitizer"
        self.write(self.sanitizer, '#!/bin/sh\nshift 6\nexec "$@"\n')

    @staticmethod
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        path.chmod(0o755)

    def pack(self, changes=None):
        """A healthy kit, in which some files are replaced, or left out if their text is None."""
        root = self._folder / "root"
        for name, text in ({name: (ROOT / name).read_text() for name in REAL} | HEALTHY | (changes or {})).items():
            if text is not None:
                self.write(root / name, text)
        with tarfile.open(self._folder / "kit.tar.xz", "w:xz") as archive:
            archive.add(root, ".")
        return self

    def start(self, *options):
        command = [sys.executable, ROOT / "tests/gpu/verify.py", "--kit", self._folder, "--results", self.results]
        env = {"PATH": f"{self.sanitizer.parent}:{os.environ['PATH']}", "TMPDIR": str(self._folder)}
        on_one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]  # So that each stage has one shard.
        return self._cleanup.enter_context(Process([*on_one_core, *command, *options], env))

    def run(self, *options):
        """The exit status and the verdict."""
        return self.start(*options).wait(), self.report.rpartition("Verdict: ")[2].strip()

    @property
    def report(self):
        path = self.results / "report.md"
        return path.read_text() if path.exists() else ""

    @property
    def log(self):
        return (self.results / "log.txt").read_text()

    def row(self, check):
        """Its result and its verdict."""
        rows = [[cell.strip() for cell in line.split("|")] for line in self.report.splitlines() if line.startswith("|")]
        return next(((row[2], row[4]) for row in rows if row[1] == check), ("", ""))


@pytest.fixture
def verification(tmp_path, cleanup):
    return Verification(tmp_path, cleanup)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_it_succeeds_if_every_stage_passes(verification):
    assert verification.pack().run() == (0, "PASS"), verification.log
    stages = ["machine", "kernels", "streams", "torch", "jax", "cupy", "benchmarks", "sanitizer", "conformance"]
    assert [verification.row(stage)[1] for stage in stages] == ["pass"] * len(stages)
    assert verification.row("kit")[0] == "commit 0123abc"
    assert verification.row("speed") == ("measured", "pass")


def test_each_kind_of_outcome_is_counted_and_the_failures_are_named(verification):
    tests = """
        import pytest
        @pytest.fixture
        def untidy():
            yield
            raise OSError("in the teardown")
        def test_passes(): pass
        def test_fails(): assert 6 * 7 == 41
        def test_leaves_a_mess(untidy): pass
        def test_skips(): pytest.skip("needs two GPUs")
    """
    verification.pack({"tests/python/test_slices.py": tests, "tests/python/test_stacks.py": "import absent"})
    assert verification.run("--only", "conformance") == (1, "FAIL")
    assert verification.row("conformance")[0].startswith("7 passed, 3 failed, 1 skipped, exit status 1")
    for text in ("::test_fails", "::test_leaves_a_mess", "test_stacks.py", "1 skipped: needs two GPUs"):
        assert text in verification.report


def test_a_crash_keeps_what_came_before_and_the_later_stages_run(verification):
    tests = """
        import os, signal
        def test_passes(): pass
        def test_fails(): assert 6 * 7 == 41
        def test_crashes(): os.kill(os.getpid(), signal.SIGKILL)
        def test_is_not_reached(): pass
    """
    verification.pack({"tests/python/test_real_gpu_torch.py": tests})
    assert verification.run("--only", "torch", "benchmarks") == (1, "FAIL")
    assert verification.row("torch")[0].startswith("1 passed, 2 failed, 1 not reached, killed by signal 9")
    assert "::test_crashes (killed by signal 9" in verification.report
    assert "6 * 7" in verification.log
    assert verification.row("benchmarks")[1] == "pass"


def test_a_process_that_ends_quietly_in_the_middle_of_a_test_fails(verification):
    verification.pack({"build/release/bin/gpu_test": KERNELS.format("exit 0")})
    assert verification.run("--only", "kernels") == (1, "FAIL")


def test_a_stage_that_hangs_is_ended_with_its_children_and_keeps_its_results(verification, tmp_path):
    hang = f"tail -f /dev/null & echo $! >>{tmp_path}/children; wait"
    verification.pack({"build/release/bin/gpu_test": KERNELS.format(hang)})
    assert verification.run("--only", "kernels", "benchmarks", "--seconds", "8") == (1, "FAIL")
    assert verification.row("kernels")[0].startswith("2 passed, 2 failed, not done after")
    assert verification.row("speed") == ("measured", "pass")
    wait_until(lambda: all(map(is_gone, (tmp_path / "children").read_text().split())))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 1), (signal.SIGINT, 1)])
def test_the_results_so_far_survive_a_kill_and_no_test_does(verification, tmp_path, number, status):
    tests = f"""
        import os, pathlib, signal
        def test_passes(): pathlib.Path("{tmp_path}/pid").write_text(str(os.getpid()))
        def test_hangs(): signal.pause()
    """
    script = verification.pack({"tests/python/test_real_gpu_jax.py": tests}).start(
        "--only", "machine", "jax", "benchmarks"
    )
    wait_until(lambda: "::test_hangs" in verification.report)
    script.send_signal(number)
    assert script.wait() == status
    assert verification.row("machine")[1] == "pass"
    assert verification.row("jax")[0].startswith("1 passed")
    assert verification.row("benchmarks") == ("not started", "not run")
    assert "Verdict: PASS" not in verification.report
    wait_until(lambda: is_gone((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    "tests", ["import pytest; pytest.importorskip('absent')", "import pytest\ndef test_it(): pytest.skip('absent')"]
)
def test_a_stage_whose_tests_are_all_skipped_is_no_success(verification, tests):
    assert verification.pack({"tests/python/test_real_gpu_jax.py": tests}).run("--only", "jax") == (1, "INCOMPLETE")
    assert verification.row("jax")[1] == "not run"
    assert "absent" in verification.report


def test_a_sanitizer_that_refuses_the_machine_is_no_success(verification):
    verification.write(verification.sanitizer, "#!/bin/sh\necho '========= Error: Device not supported.'\n")
    assert verification.pack().run("--only", "sanitizer") == (1, "INCOMPLETE")


def test_an_error_that_only_the_sanitizer_sees_fails(verification):
    verification.write(verification.sanitizer, '#!/bin/sh\nshift 6\n"$@"\nexit 86\n')
    assert verification.pack().run("--only", "sanitizer") == (1, "FAIL")


def test_a_rehearsal_does_not_pass_for_the_stages_that_need_a_real_gpu(verification):
    assert verification.pack().run("--simulated", "--only", "machine", "torch") == (1, "INCOMPLETE")
    assert verification.row("torch") == ("needs a real GPU", "not run")


@pytest.mark.parametrize(
    ("stage", "changes"),
    [
        ("kernels", {"build/release/bin/gpu_test": None}),
        ("benchmarks", {"tests/gpu/benchmarks.py": ONE_ROW.format("speed", "FAIL")}),
        ("benchmarks", {"tests/gpu/benchmarks.py": ONE_ROW.format("speed", "pass") + "raise MemoryError"}),
    ],
    ids=["a missing program", "a missed target", "a late error"],
)
def test_other_failures(verification, stage, changes):
    assert verification.pack(changes).run("--only", stage) == (1, "FAIL")


def test_a_machine_without_a_usable_gpu_is_told_why_and_nothing_else_runs(verification):
    probe = (ROOT / "tests/gpu/probe.py").read_text()
    assert verification.pack({"tests/gpu/probe.py": probe, "build/release/lib/libcuda.so.1": ""}).run() == (1, "FAIL")
    assert any(reason in verification.row("card")[0] for reason in ("no NVIDIA driver", "built without CUDA"))
    assert verification.row("conformance") == ("not started", "not run")


@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_bad_kit_replaces_the_report_of_an_earlier_run(verification, tmp_path, damage):
    assert verification.pack().run("--only", "machine") == (0, "PASS")
    archive = tmp_path / "kit.tar.xz"
    archive.unlink() if damage == "missing" else os.truncate(archive, archive.stat().st_size // 2)
    assert verification.run("--only", "machine") == (1, "FAIL")
    assert "./run gpu-kit" in verification.row("kit")[0]

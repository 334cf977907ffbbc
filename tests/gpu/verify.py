"""Checks a wheel on a GPU: the test suites, compute-sanitizer and the benchmarks. Needs NumPy, PyTorch and pytest."""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from report import Row, format_table

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests/python"

# Each stage is ended after its seconds, and fails. They add up to less than eight minutes.
PROBE_SECONDS, BENCHMARK_SECONDS, CONFORMANCE_SECONDS, GPU_SECONDS, SANITIZER_SECONDS = 30, 80, 180, 100, 80

# Between them these launch every kernel.
SANITIZED_MODULES = ["slices", "stacks", "transitions", "updates", "inputs", "gpu_inputs"]

PROBE = """
import sys, replayring as rr, torch
device = sys.argv[1]
assert rr.__file__.startswith(sys.argv[2]), f"replayring comes from {rr.__file__}"
rr.Server([rr.Table("t", {"x": rr.Field("int8")}, num_envs=1, capacity=1, device=device)]).stop()
print("no card, a rehearsal on the CPU" if device == "cpu" else torch.cuda.get_device_name(device), end="; ")
print(f"replayring {rr.__version__}, torch {torch.__version__}, Python {sys.version.split()[0]}")
"""


class Verifier:
    def __init__(self, wheel: Path, device: str, folder: Path) -> None:
        self.device, self.folder = device, folder
        self.site = folder / "site"
        with zipfile.ZipFile(wheel) as archive:  # An offline environment may well have no pip.
            archive.extractall(self.site)
        executable = self.site / "replayring/bin/replayring"
        executable.chmod(0o755)
        self.env = os.environ | {
            "PATH": f"{executable.parent}:{os.environ['PATH']}",
            "PYTHONPATH": f"{self.site}:{TESTS}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def run(self, command: Sequence[str | Path], seconds: float) -> tuple[str, str]:
        """The output, and what went wrong if anything did. The output is then shown too."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(command, cwd=ROOT, env=self.env, stdout=log, stderr=log, process_group=0)
            try:
                problem = f"exit status {process.returncode}" if process.wait(seconds) != 0 else ""
            except subprocess.TimeoutExpired:
                problem = f"not done after {seconds} s"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # With any server that it has left.
                process.wait()
            log.seek(0)
            output = log.read()
        if problem:
            print(output[-20_000:], file=sys.stderr)
        return output, problem

    def probe(self) -> Row:
        output, problem = self.run([sys.executable, "-c", PROBE, self.device, self.site], PROBE_SECONDS)
        return Row("machine", (output.strip() or problem).splitlines()[-1], "", "FAIL" if problem else "-")

    def pytest(
        self, check: str, arguments: Sequence[str], seconds: float, shards: int = 1, under: Sequence[str] = ()
    ) -> Row:
        sys.stderr.write(f"Running {check}\n")
        results = Path(tempfile.mkdtemp(dir=self.folder))
        command = [*under, sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments]
        command += ["-o", "faulthandler_timeout=60", f"--device={self.device}", "--conformance"]

        def shard(i: int) -> tuple[str, str]:
            return self.run([*command, f"--shard={i}/{shards}", f"--junitxml={results}/{i}.xml"], seconds)

        with ThreadPoolExecutor(shards) as pool:
            outputs, problems = zip(*pool.map(shard, range(shards)), strict=True)
        if under and any("Device not supported" in output for output in outputs):
            return Row(check, "it does not support this machine", "no failure", "not run")
        counts = count_outcomes(results)
        summary = [f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped")]
        result = ", ".join(summary + sorted(set(filter(None, problems))))
        return Row(check, result, "no failure", "FAIL" if any(problems) else "pass" if counts["passed"] else "not run")

    def suites(self) -> list[Row]:
        shards = min(6, len(os.sched_getaffinity(0)))
        rows = [self.pytest("conformance tests", ["-m", "conformance"], CONFORMANCE_SECONDS, shards)]
        # Apart, because a framework's many streams would share hardware queues with one that a test holds.
        groups = {
            "GPU tests": ["-m", "gpu"],
            "torch.cuda tests": [f"{TESTS}/test_real_gpu_torch.py"],
            "JAX tests": [f"{TESTS}/test_real_gpu_jax.py"],
        }
        with ThreadPoolExecutor() as pool:
            return rows + list(pool.map(lambda check: self.pytest(check, groups[check], GPU_SECONDS), groups))

    def sanitize(self) -> Row:
        check = "compute-sanitizer (memcheck)"
        tool = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
        if tool is None or self.device == "cpu":
            return Row(check, "needs a GPU" if tool else "it is not installed", "no failure", "not run")
        under = [tool, "--tool", "memcheck", "--error-exitcode", "86", "--report-api-errors", "no"]
        modules = [f"{TESTS}/test_{name}.py" for name in SANITIZED_MODULES]
        return self.pytest(check, [*modules, "-k", "local", "-m", "not slow"], SANITIZER_SECONDS, 2, under)

    def benchmark(self) -> list[Row]:
        print("Running benchmarks", file=sys.stderr)
        output, problem = self.run([sys.executable, ROOT / "tests/gpu/benchmarks.py", self.device], BENCHMARK_SECONDS)
        rows = [Row(*json.loads(line)) for line in output.splitlines() if line.startswith('["')]
        return [*rows, Row("benchmarks", problem, "", "FAIL")] if problem else rows


def count_outcomes(folder: Path) -> Counter[str]:
    """From pytest's JUnit files. A module that was skipped whole is in each of them, and counts once."""
    outcomes = {}
    for path in folder.iterdir():
        for case in ElementTree.parse(path).iter("testcase"):
            tags = {child.tag for child in case}
            outcome = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
            outcomes[case.get("classname"), case.get("name")] = outcome
    return Counter(outcomes.values())


def find_commit() -> str:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    return "unknown"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu for a rehearsal (default: cuda:0)")
    parser.add_argument("--commit", help="that the wheel was built from (default: this checkout's)")
    options = parser.parse_args()
    if not zipfile.is_zipfile(options.wheel):
        parser.error(f"{options.wheel} is not a wheel")

    start = time.monotonic()
    digest = hashlib.sha256(options.wheel.read_bytes()).hexdigest()[:12]
    rows = [Row("commit", f"{options.commit or find_commit()}; the wheel's SHA-256 begins {digest}", "", "-")]
    with tempfile.TemporaryDirectory() as folder:
        verifier = Verifier(options.wheel, options.device, Path(folder))
        rows.append(verifier.probe())
        if rows[-1].verdict != "FAIL":
            rows += [*verifier.suites(), verifier.sanitize(), *verifier.benchmark()]
    rows.append(Row("time", f"{time.monotonic() - start:.0f} s", "under 480 s", "-"))
    print(format_table(rows))
    return int(any(row.verdict == "FAIL" for row in rows))


if __name__ == "__main__":
    sys.exit(main())

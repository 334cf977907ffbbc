"""Checks replayring on this machine's first GPU, from the kit that `./run gpu-kit` packs. It needs no network.

The exit status is 0 only if every stage ran and passed. CUDA_VISIBLE_DEVICES chooses another GPU.
"""

import argparse
import lzma
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from plan import Wave, environment, plan
from report import Row, format_report, judge, replace_file
from supervisor import Supervisor

SECONDS = 460  # This leaves 20 of the eight minutes for starting and ending.
ARCHIVE = "kit.tar.xz"


class Run:
    def __init__(self, waves: list[Wave], results: Path, seconds: float) -> None:
        self._waves = waves
        self._stages = [stage for wave in waves for stage in wave.stages]
        self._results = results
        self._start = time.monotonic()
        self._deadline = self._start + seconds
        self._kit = Row("kit", "not unpacked", "", "not run")

    def rows(self) -> list[Row]:
        elapsed = Row("time", f"{time.monotonic() - self._start:.0f} s", "under 480 s", "-")
        return [self._kit, *(row for stage in self._stages for row in stage.rows()), elapsed]

    def report(self) -> str:
        return format_report(self.rows(), [note for stage in self._stages for note in stage.notes()])

    def save(self) -> None:
        replace_file(self._results / "report.md", self.report())

    def unpack(self, archive: Path, root: Path) -> bool:
        try:
            with tarfile.open(archive) as files:
                files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4 on.
                files.extractall(root)
            self._kit = Row("kit", f"commit {(root / 'COMMIT').read_text().strip()}", "", "-")
        except (OSError, EOFError, tarfile.TarError, lzma.LZMAError) as error:
            reason = str(error).splitlines()[0]
            self._kit = Row("kit", f"cannot unpack {archive}: {reason}; make it with ./run gpu-kit", "", "FAIL")
        return self._kit.verdict != "FAIL"

    def run_waves(self, supervisor: Supervisor) -> None:
        waves = [Wave(wave.share, [stage for stage in wave.stages if not stage.obstacle]) for wave in self._waves]
        waves = [wave for wave in waves if wave.stages]
        for i, (share, stages) in enumerate(waves):
            left = self._deadline - time.monotonic()
            if supervisor.stopped or left <= 0:
                return
            supervisor.run(stages, left * share / sum(wave.share for wave in waves[i:]))
            rows = [row for stage in stages for row in stage.rows()]
            print(*(f"{row.check}: {row.result}: {row.verdict}" for row in rows), sep="\n", flush=True)
            if stages[0].name == "machine" and judge(rows) != "PASS":
                return


def parse_options() -> argparse.Namespace:
    here = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    kit = here if (here / ARCHIVE).exists() else here.parent.parent / "build/gpu-kit"
    names = [stage.name for wave in plan("cuda:0") for stage in wave.stages]
    parser.add_argument("--kit", type=Path, default=kit, help="the kit's folder (default: %(default)s)")
    parser.add_argument(
        "--results", type=Path, default="build/gpu-results", help="for report.md and log.txt (default: %(default)s)"
    )
    parser.add_argument("--simulated", action="store_true", help="rehearse on the simulated GPU")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="run only these stages")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for the whole run (default: %(default)s)")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    device = "simulated" if options.simulated else "cuda:0"
    waves = [Wave(share, [stage for stage in stages if stage.name in options.only]) for share, stages in plan(device)]
    options.results.mkdir(parents=True, exist_ok=True)
    run = Run(waves, options.results, options.seconds)
    run.save()  # No report of an earlier run may pass for this one's.
    with (
        tempfile.TemporaryDirectory(prefix="replayring-", ignore_cleanup_errors=True) as folder,
        (options.results / "log.txt").open("w", encoding="utf-8") as log,
    ):
        root = Path(folder)
        try:
            if run.unpack(options.kit / ARCHIVE, root):
                run.run_waves(Supervisor(root, environment(root, device), log, run.save))
        finally:
            run.save()
    print(f"\n{run.report()}The output of every stage is in {log.name}")
    return int(judge(run.rows()) != "PASS")


if __name__ == "__main__":
    sys.exit(main())

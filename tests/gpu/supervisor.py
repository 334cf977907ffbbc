"""Runs the commands of some stages side by side, until they end or their time is up."""

import contextlib
import ctypes
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from stage import Stage

_TICK_SECONDS = 0.25
_prctl = ctypes.CDLL(None).prctl


def _die_with_parent() -> None:
    set_parent_death_signal = 1
    _prctl(set_parent_death_signal, signal.SIGKILL)


class _Job:
    """One command, in a process group of its own."""

    def __init__(self, stage: Stage, index: int, root: Path, env: dict[str, str], log: TextIO) -> None:
        self.stage, self._index, self._log = stage, index, log
        self._partial = b""
        self.output, into = os.pipe()
        os.set_blocking(self.output, False)
        try:
            self._process = subprocess.Popen(
                stage.commands[index],
                cwd=root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=into,
                stderr=into,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )
        finally:
            os.close(into)

    def read(self) -> bool:
        """Passes on the lines that have arrived. Returns false if no more will."""
        try:
            data = os.read(self.output, 1 << 20)
        except BlockingIOError:
            return True
        *lines, self._partial = (self._partial + (data or b"\n")).split(b"\n")
        for line in filter(None, lines):
            text = line.decode(errors="replace")
            print(f"{self.stage.name}.{self._index}: {text}", file=self._log, flush=True)
            self.stage.read(self._index, text)
        return bool(data)

    def outcome(self) -> str | None:
        """What went wrong, an empty string if nothing did, or None while it runs."""
        status = self._process.poll()
        if not status:
            return None if status is None else ""
        return f"exit status {status}" if status > 0 else f"killed by signal {-status} ({signal.strsignal(-status)})"

    def end(self, problem: str) -> None:
        """Also kills any server that it has left. It waits for nothing, since a process can be stuck in the driver."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        if self.read():
            self.read()
        os.close(self.output)
        self.stage.end_command(self._index, problem)


class Supervisor:
    """`save` is called a few times a second. SIGINT, SIGTERM and SIGHUP end the stages that run, and set `stopped`."""

    def __init__(self, root: Path, env: dict[str, str], log: TextIO, save: Callable[[], None]) -> None:
        self._root, self._env, self._log, self._save = root, env, log, save
        self.stopped = ""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._stop)

    def _stop(self, number: int, _frame: object) -> None:
        self.stopped = f"stopped by {signal.Signals(number).name}"

    def run(self, stages: Sequence[Stage], seconds: float) -> None:
        start = saved = time.monotonic()
        jobs = [job for stage in stages for job in self._start(stage)]
        with selectors.DefaultSelector() as selector:
            for job in jobs:
                selector.register(job.output, selectors.EVENT_READ, job)
            while any(stage.seconds is None for stage in stages):
                for key, _ in selector.select(_TICK_SECONDS):
                    if not key.data.read():
                        selector.unregister(key.fd)
                now = time.monotonic()
                cut_short = self.stopped or (f"not done after {seconds:.0f} s" if now > start + seconds else None)
                for job in list(jobs):
                    outcome = job.outcome()
                    if (problem := cut_short if outcome is None else outcome) is not None:
                        if job.output in selector.get_map():
                            selector.unregister(job.output)
                        job.end(problem)
                        jobs.remove(job)
                for stage in stages:
                    if stage.seconds is None and all(job.stage is not stage for job in jobs):
                        stage.seconds = now - start
                if now > saved + _TICK_SECONDS:
                    saved = now
                    self._save()
        self._save()

    def _start(self, stage: Stage) -> list[_Job]:
        stage.started = True
        jobs = []
        for index in range(len(stage.commands)):
            try:
                jobs.append(_Job(stage, index, self._root, self._env, self._log))
            except OSError as error:
                stage.end_command(index, f"cannot start: {error}")
        return jobs

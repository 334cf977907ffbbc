"""Child processes that end with the test that started them."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

from waiting import PATIENCE


class Process:
    """A context manager that kills the process if it is still there."""

    def __init__(self, command, env=None):
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in __exit__)
        self._popen = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | (env or {}),
            text=True,
        )
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read_lines, daemon=True).start()

    def _read_lines(self):
        with self._popen.stdout as output:
            for line in output:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    @property
    def pid(self):
        return self._popen.pid

    @property
    def stderr(self):
        """All that it has written there so far."""
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def read_line(self):
        line = self._lines.get(timeout=PATIENCE)
        assert line is not None, f"exited with {self.wait()}:\n{self.stderr}"
        return line

    def write_line(self, line=""):
        print(line, file=self._popen.stdin, flush=True)

    def send_signal(self, number):
        self._popen.send_signal(number)

    def pause(self):
        """Returns once every thread has stopped."""
        self.send_signal(signal.SIGSTOP)
        os.waitpid(self._popen.pid, os.WUNTRACED)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def kill(self):
        self._popen.kill()
        self._popen.wait()

    def wait(self):
        """The exit status."""
        return self._popen.wait(PATIENCE)

    def finish(self):
        """Expects success, and returns the lines of output that are not yet read."""
        assert self.wait() == 0, f"exited with {self.wait()}:\n{self.stderr}"
        return list(iter(lambda: self._lines.get(timeout=PATIENCE), None))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._popen.stdin.close()
        self._errors.close()


class ServeProcess(Process):
    """`replayring serve`, listening on `address`. With `listen=None`, a config file has to say where."""

    def __init__(self, *flags, listen="127.0.0.1:0", env=None):
        super().__init__(["replayring", "serve", *(["--listen", listen] if listen else []), *flags], env)
        try:
            line = self.read_line()
            assert line.startswith("listening on "), line
        except BaseException:
            self.__exit__()
            raise
        self.address = line.removeprefix("listening on ")


def start_python(script, *arguments, prelude="", env=None):
    """The script can import the modules beside this one."""
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(script), *arguments]
    return Process(command, {"PYTHONPATH": path} | (env or {}))


def faulty_system(fault):
    """The environment for a process whose system has one of the faults of tests/faulty_system."""
    library = Path(__file__).parents[2] / "build/release/lib/libfaulty_system.so"
    assert library.exists(), "start with ./run build"
    return {"LD_PRELOAD": str(library), "FAULTY_SYSTEM": fault}


def run(*command, env=None):
    """Runs a command to its end."""
    return subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, timeout=PATIENCE, env=os.environ | (env or {})
    )

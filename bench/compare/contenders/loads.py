"""replayring clients that keep a server busy while another contender is timed."""

import threading
import time
from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor

import steps
import timing
from contenders.replayring import Sample, connect
from workloads import EPISODE_LENGTH, TABLE, Workload


class Load(timing.Contender):
    """Works in a thread, from `start` to `stop`."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._rate: Future[float] | None = None

    @abstractmethod
    def work(self) -> int:
        """Runs until `stopping` is set. Returns how many calls it made."""

    def _measure(self) -> float:
        start = time.perf_counter()
        return self.work() / (time.perf_counter() - start)

    def start(self) -> None:
        self.stopping.clear()
        self._rate = self._thread.submit(self._measure)

    def stop(self) -> float:
        """Returns its calls per second."""
        assert self._rate
        self.stopping.set()
        return self._rate.result()

    def round(self, seconds: float) -> list[float]:
        self.start()
        time.sleep(seconds)
        return [1 / self.stop()]

    def close(self) -> None:
        self.stopping.set()
        self._thread.shutdown()


class Learner(Load):
    """Samples back to back."""

    def __init__(self, workload: Workload, address: str, transport: str) -> None:
        super().__init__()
        self.sampler = Sample(workload, address, transport)

    def work(self) -> int:
        calls = 0
        while not self.stopping.is_set():
            self.sampler.sample()
            calls += 1
        return calls

    def check(self) -> None:
        self.sampler.check()

    def close(self) -> None:
        super().close()
        self.sampler.close()


class Writers(Load):
    """A gRPC client and writer for each environment. They take turns to append one step, on a fixed schedule."""

    def __init__(self, workload: Workload, address: str) -> None:
        super().__init__()
        self.workload = workload
        self.clients = [connect(address, "grpc") for _ in range(workload.num_envs)]
        self.writers = [client.writer(TABLE, envs=[env]) for env, client in enumerate(self.clients)]
        self.step = steps.one_step(workload, workload.capacity)[0]
        self.inputs = [
            {name: rows[env : env + 1] for name, rows in self.step.items()} for env in range(len(self.clients))
        ]
        self.appends = 0
        self.rate = 1.0

    def set_rate(self, appends_per_second: float) -> None:
        self.rate = appends_per_second

    def append(self) -> None:
        step, env = divmod(self.appends, len(self.writers))
        self.writers[env].append(self.inputs[env], is_last=(step + 1) % EPISODE_LENGTH == 0)
        self.appends += 1

    def work(self) -> int:
        start, calls = time.perf_counter(), 0
        while not self.stopping.is_set():
            self.append()
            calls += 1
            if (early := start + calls / self.rate - time.perf_counter()) > 0:
                time.sleep(early)
        return calls

    def check(self) -> None:
        for writer in self.writers:
            self.append()
            writer.flush()
        envs = range(len(self.writers))
        stored = self.clients[0].read(TABLE, envs=list(envs), starts=[self.workload.capacity] * len(envs))
        steps.check_equal(stored, steps.block(self.workload, self.workload.capacity, 1))

    def close(self) -> None:
        super().close()
        for client in self.clients:
            client.close()

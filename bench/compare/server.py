"""A `replayring serve` process that holds one full table."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import replayring as rr

import steps
from processes import Process, running
from workloads import ALPHA, TABLE, THREADS, Workload


@dataclass(frozen=True)
class Server:
    process: Process
    address: str


def _fill(address: str, workload: Workload) -> None:
    fields = {field.name: rr.Field(field.dtype, field.shape) for field in workload.fields}
    with rr.connect(address, transport="grpc", timeout=60) as client:
        samplers = {"per": rr.Prioritized(n_step=1, alpha=ALPHA)} if workload.prioritized else {}
        client.create_table(
            rr.Table(TABLE, fields=fields, num_envs=workload.num_envs, capacity=workload.capacity, samplers=samplers)
        )
        with client.writer(TABLE, envs=workload.num_envs) as writer:
            for start, count in steps.chunks(workload):
                writer.extend(steps.block(workload, start, count), is_last=steps.block_ends(workload, start, count))
        steps.require(client.info(TABLE).steps == workload.table_steps, "the server's table is not full")


@contextlib.contextmanager
def serving(workload: Workload) -> Iterator[Server]:
    command = ["replayring", "serve", "--listen", "127.0.0.1:0", "--threads", str(THREADS), "--log-level", "warning"]
    with running(command) as process:
        try:
            address = process.read_line().removeprefix("listening on ")
            _fill(address, workload)
            yield Server(process, address)
        finally:
            process.terminate()

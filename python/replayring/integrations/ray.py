"""Shards as Ray actors. Ray places and restarts the servers; steps and batches go straight between them and clients."""

import atexit
import collections
import dataclasses
import inspect
import os
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from replayring._arguments import PathArgument, as_float, as_int, as_path
from replayring._client import Client, connect
from replayring._errors import Error, FailedPrecondition, InvalidArgument, Timeout, Unavailable
from replayring._server import Server
from replayring._table import Table
from replayring.integrations._folder_lock import is_locked
from replayring.integrations._ray_shard import ReplayringShard

__all__ = ["Handle", "Shards", "start_shards"]

_SERVER_OPTIONS = inspect.signature(Server).parameters.keys() - {"address", "tokens", "allow_unauthenticated"}


@dataclasses.dataclass(frozen=True)
class Handle:
    """What a worker needs to reach the shards. It can be pickled, and the pickle holds the token.

    Attributes:
        addresses: Each shard's "HOST:PORT".
        token: An admin's, made for these shards.
    """

    addresses: tuple[str, ...]
    token: str = dataclasses.field(repr=False)

    def connect(self, **options: Any) -> Client:
        """A client of all the shards. The options are those of `replayring.connect`."""
        if "token_file" not in options:
            options.setdefault("token", self.token)
        return connect(list(self.addresses), **options)


class Shards:
    """The servers that `start_shards` started. A context manager.

    They also save and stop when Python exits or is killed, and when Ray shuts down.

    Attributes:
        handle: To pass to tasks and actors.
        actors: Each shard's Ray actor, in the order of `handle.addresses`.
    """

    def __init__(self, handle: Handle, actors: Sequence[Any], folders: Sequence[str] = ()) -> None:
        self.handle = handle
        self.actors = tuple(actors)
        self._folders = folders
        self._stopped = False
        atexit.register(self.stop)  # Runs before Ray's own hook, which was registered when Ray was imported.

    def stop(self, *, timeout: float | None = 300.0) -> None:
        """Has every server save, and ends the actors. If a shard could not save, it raises after all have ended.

        After `ray.shutdown()` the servers are already saving. It then waits for those whose folders this host can
        see, and a failed save is reported only in Ray's logs.

        Args:
            timeout: Seconds to wait for the saves, and for a shard that is restarting.
        """
        timeout = _as_wait(timeout)
        if self._stopped:
            return
        self._stopped = True
        atexit.unregister(self.stop)
        if not ray.is_initialized():
            _await_saves(self._folders, timeout)
            return
        try:
            _await_all([actor.stop.remote() for actor in self.actors], self.handle.addresses, "save", timeout)
        finally:
            for actor in self.actors:
                ray.kill(actor)

    def __reduce__(self) -> str:
        raise TypeError("Shards stays with the process that started them; pass its .handle to workers")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def start_shards(
    tables: Iterable[Table],
    *,
    checkpoint_dir: PathArgument,
    per: Literal["node", "gpu"] = "node",
    nodes: Iterable[str] | None = None,
    port: int = 7373,
    gpu_fraction: float = 1.0,
    timeout: float | None = 600.0,
    **server_options: Any,
) -> Shards:
    """Starts servers on the Ray cluster, and returns once all of them serve.

    Args:
        tables: Those of every shard, so `num_envs` is per shard.
        checkpoint_dir: Shard i saves to, and restores from, "shard-i" in this folder on its node. With None, a shard
            that restarts is empty.
        per: One shard for each "node", or for each "gpu". A table on "cuda:0" is then on the shard's own GPU.
        nodes: The ids of the nodes to use. Default: all that are alive.
        port: That of each host's first shard. Its others take the ports that follow.
        gpu_fraction: How much of its GPU a shard reserves in Ray. It is over half, so that no two shards get the same.
        timeout: Seconds to wait for Ray to place the servers, and for them to restore.
        **server_options: For each `replayring.Server`, such as `memory_limit` or `checkpoint_interval`. With a
            `checkpoint_dir`, `restore` applies only to a shard's first start.
    """
    if per not in ("node", "gpu"):
        raise InvalidArgument(f'per must be "node" or "gpu", got {per!r}')
    if not 0.5 < as_float("gpu_fraction", gpu_fraction) <= 1:
        raise InvalidArgument(f"gpu_fraction must be over 0.5 and at most 1, got {gpu_fraction}")
    if unknown := sorted(server_options.keys() - _SERVER_OPTIONS):
        raise InvalidArgument(f"start_shards has no option {unknown[0]!r}")
    if (folder := as_path("checkpoint_dir", checkpoint_dir)) == "":
        raise InvalidArgument("checkpoint_dir is empty; name a folder, or pass None")
    tables, port, timeout = _as_tables(tables, per), as_int("port", port, 1, 65535), _as_wait(timeout)
    if not ray.is_initialized():
        raise FailedPrecondition("call ray.init() before start_shards")

    homes = _homes(nodes, per)
    handle = Handle(_addresses(homes, port), secrets.token_hex(24))
    actor_class: Any = ray.remote(ReplayringShard)
    actors, folders = [], []
    try:
        for i, (node, address) in enumerate(zip(homes, handle.addresses, strict=True)):
            options = server_options | {"address": address, "tokens": {"admin": handle.token}}
            if folder is not None:
                options["checkpoint_dir"] = os.path.join(os.path.abspath(os.path.expanduser(folder)), f"shard-{i}")
                folders.append(options["checkpoint_dir"])
            placed = actor_class.options(
                num_cpus=0,
                num_gpus=gpu_fraction if per == "gpu" else 0,
                # A node that rejoins has a new id. The resource ties the shard to the host that has its address.
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
                resources={f"node:{node['NodeManagerAddress']}": 0.001},
                max_restarts=-1,
                max_task_retries=-1,
            )
            actors.append(placed.remote(tables, options))
        _await_all([actor.started.remote() for actor in actors], handle.addresses, "start", timeout)
    except BaseException:
        for actor in actors:
            ray.kill(actor)
        raise
    return Shards(handle, actors, folders)


def _as_wait(timeout: float | None) -> float | None:
    if timeout is not None and not as_float("timeout", timeout) >= 0:
        raise InvalidArgument(f"timeout must be 0 or more seconds, or None, got {timeout}")
    return None if timeout is None or timeout == float("inf") else float(timeout)


def _as_tables(tables: Iterable[Table], per: str) -> list[Table]:
    if not isinstance(tables, Iterable):
        raise InvalidArgument(f"tables must be a list of replayring.Table, got {type(tables).__name__}")
    tables = list(tables)
    for table in tables:
        if not isinstance(table, Table):
            raise InvalidArgument(f"expected a replayring.Table, got {table!r}")
        if str(table.device) != "cpu" and (per != "gpu" or str(table.device) not in ("cuda", "cuda:0")):
            raise InvalidArgument(
                f'table {table.name!r} is on {table.device}; use per="gpu" and device="cuda:0", the shard\'s own GPU'
            )
    return tables


def _homes(ids: Iterable[str] | None, per: str) -> list[Mapping[str, Any]]:
    """Each shard's node. They are in the order of the hosts' addresses, so a later run finds its checkpoints."""
    alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
    if isinstance(ids, str) or not isinstance(ids, Iterable | None):
        raise InvalidArgument(f"nodes must be a list of node ids, or None, got {ids!r}")
    wanted = list(alive if ids is None else ids)
    for node_id in wanted:
        if not isinstance(node_id, str) or node_id not in alive:
            raise InvalidArgument(f'no living node has the id {node_id!r}; take the "NodeID"s of ray.nodes()')
    if not wanted or len(set(wanted)) < len(wanted):
        raise InvalidArgument(f"nodes must name at least one node, and none twice, got {wanted}")
    nodes = sorted((alive[node_id] for node_id in wanted), key=lambda node: node["NodeManagerAddress"])
    if per == "gpu":
        nodes = [node for node in nodes for _ in range(int(node["Resources"].get("GPU", 0)))]
        if not nodes:
            raise FailedPrecondition('per="gpu", but Ray knows of no GPU on these nodes')
    return nodes


def _addresses(homes: Iterable[Mapping[str, Any]], port: int) -> tuple[str, ...]:
    """A port that the system chose could go to another program while its shard is down, so these are fixed."""
    taken: collections.Counter[str] = collections.Counter()
    addresses = []
    for node in homes:
        host = node["NodeManagerAddress"]
        addresses.append(f"[{host}]:{port + taken[host]}" if ":" in host else f"{host}:{port + taken[host]}")
        taken[host] += 1
    return tuple(addresses)


def _await_saves(folders: Iterable[str], timeout: float | None) -> None:
    """If the driver is a container's main process, exiting any earlier would kill the servers as they save."""
    began = time.monotonic()
    for folder in folders:
        while is_locked(folder):
            if timeout is not None and time.monotonic() - began > timeout:
                raise Timeout(f"the shard that saves to {folder} has not finished in {timeout:g} s")
            time.sleep(0.05)


def _await_all(calls: list[Any], addresses: Sequence[str], verb: str, timeout: float | None) -> None:
    """Each call returns an error or None. Raises one error that names every shard that failed."""
    _, late = ray.wait(calls, num_returns=len(calls), timeout=timeout)
    failures: dict[str, Error] = {}
    for call, address in zip(calls, addresses, strict=True):
        if call in late:
            failures[address] = Timeout(f"no answer in {timeout:g} s: it is busy, or Ray has no place for it")
            continue
        try:
            if (failure := ray.get(call)) is not None:
                failures[address] = failure
        except RayError as error:
            failures[address] = Unavailable(str(error))
    if failures:
        lines = [f"the shard at {address} did not {verb}: {failure}" for address, failure in failures.items()]
        raise type(next(iter(failures.values())))("\n".join(lines))

"""A Ray cluster of several nodes on this host, for `Isolated` tests."""

import contextlib
import importlib.util
import os
import signal
import tempfile
from pathlib import Path

import pytest

from isolated import require_isolation, run_isolated, unavailable

# Otherwise Ray reports its use, and finds its own address by way of a public one. It reads these on import.
NO_PROBES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def run_with_ray(path):
    """Runs that module's `Isolated` class, with Ray's probes off."""
    if importlib.util.find_spec("ray") is None:
        unavailable("needs Ray")
    run_isolated(path, NO_PROBES)


@contextlib.contextmanager
def ray_cluster(*nodes):
    """Starts a node for each mapping of options, at 127.0.0.1, 127.0.0.2 and so on, and connects to the first."""
    import ray
    from ray.cluster_utils import Cluster

    require_isolation()
    assert NO_PROBES.items() <= os.environ.items()
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "this Ray would look for a public address"
    with tempfile.TemporaryDirectory(dir="/tmp") as home, pytest.MonkeyPatch.context() as environment:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray asks the clouds' metadata services.
        environment.setenv("HOME", home)
        environment.setenv("RAY_TMPDIR", home)
        environment.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        environment.delenv("RAY_ADDRESS", raising=False)
        cluster = Cluster()
        try:
            for i, options in enumerate(nodes):
                cluster.add_node(node_ip_address=f"127.0.0.{i + 1}", include_dashboard=False, **options)
            ray.init(address=cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def ray_logs():
    """All that Ray's processes have logged."""
    texts = []
    for file in Path(os.environ["RAY_TMPDIR"], "ray/session_latest/logs").iterdir():
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):  # Ray renames files as it rotates them.
            texts.append(file.read_text(errors="replace"))
    return "".join(texts)


def inside(actor, function):
    """The result of `function()` in an actor's process."""
    import ray

    return ray.get(actor.__ray_call__.remote(lambda _: function()))


def server_pid(actor):
    """The id of the process that a shard's server runs in."""
    import ray

    return ray.get(actor.__ray_call__.remote(lambda shard: shard.process.pid))


def crash(actor):
    """Kills a shard's server, so that it cannot save, and then its actor."""
    for pid in (server_pid(actor), inside(actor, os.getpid)):
        os.kill(pid, signal.SIGKILL)

"""The ways to connect in docs/clusters.md. A hosts file stands in for the cluster's DNS."""

import contextlib
import subprocess

import pytest

import replayring as rr
from isolated import require_isolation, run_isolated
from samples import samples
from shards import chances, fill
from tables import table
from waiting import wait_until

DOMAIN = "replayring.default.svc.cluster.local"


def test_in_a_namespace():
    run_isolated(__file__, {"RESOLV_MULTI": "on"})  # So that a name may have several lines.


@pytest.fixture
def start_pod(tmp_path):
    """Pod i serves one step, of value i."""
    require_isolation()
    hosts = tmp_path / "hosts"
    hosts.touch()
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", "--lazy", "/etc/hosts"], check=True)

        def start_pod(i):
            host = f"127.0.0.{9 - i}"
            with stack.enter_context(rr.Server([table()], address=f"{host}:7373")).client() as client:
                fill(client, 0, [i])
            with hosts.open("a") as file:
                for name in (f"replayring-{i}.{DOMAIN}", f"replayring-{i}.replayring", "replayring"):
                    print(host, name, file=file)

        yield start_pod


def documented(line):
    names = {"rr": rr}
    exec(samples("docs/clusters.md", "python")[1].splitlines()[line], names)
    return names["client"]


class Isolated:
    def test_only_a_client_that_names_the_pods_takes_in_a_late_one(self, start_pod):
        for i in (0, 2, 3):
            start_pod(i)
        with documented(line=0) as of_service, documented(line=1) as of_pods:
            assert set(chances(of_pods)) == {0, 2, 3}
            start_pod(1)
            wait_until(lambda: set(chances(of_pods)) == {0, 1, 2, 3})
            assert set(chances(of_service)) == {0, 2, 3}
            assert of_service.shards == [f"replayring-{i}.{DOMAIN}:7373" for i in (0, 2, 3)]

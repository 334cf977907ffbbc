"""One DNS name for several shards, from a hosts file that only the test sees."""

import subprocess

import pytest

import replayring as rr
from certificates import Authority
from isolated import require_isolation, run_isolated
from shards import chances, fill
from tables import table
from waiting import PATIENCE, blocked, wait_until


def test_names():
    run_isolated(__file__, {"RESOLV_MULTI": "on"})


class Isolated:
    @pytest.fixture
    def hosts(self, tmp_path):
        require_isolation()
        path = tmp_path / "hosts"
        path.touch()
        subprocess.run(["mount", "--bind", path, "/etc/hosts"], check=True)

        def hosts(*lines):
            # A name to a line, and the hosts' own first: gRPC's resolver merges lines that share an alias.
            pairs = [(name == "replay", ip, name) for ip, *names in map(str.split, lines) for name in names]
            path.write_text("".join(f"{ip} {name}\n" for _, ip, name in sorted(pairs)))

        yield hosts
        subprocess.run(["umount", "--lazy", "/etc/hosts"], check=True)

    @pytest.mark.parametrize("address", ["replay:7373", ["replay:7373"]])
    def test_each_address_is_a_shard_in_the_order_of_their_own_names(self, hosts, start, address):
        hosts("127.0.0.2 pod-10 replay", "127.0.0.3 pod-9 replay")
        start(table(), address="127.0.0.2:7373")
        ninth = start(table(), address="127.0.0.3:7373")
        with rr.connect(address) as client:
            assert client.shards == ["pod-9:7373", "pod-10:7373"]
            fill(client, 0, [1])
        with ninth.client() as own:
            assert own.info("t").steps == 1

    def test_addresses_without_names_go_by_their_numbers(self, hosts, start):
        hosts("127.0.0.10 replay", "127.0.0.9 replay")
        for host in (9, 10):
            start(address=f"127.0.0.{host}:7373")
        with rr.connect("replay:7373") as client:
            assert client.shards == ["127.0.0.9:7373", "127.0.0.10:7373"]

    def test_a_shard_is_found_again_at_a_new_address(self, hosts, start, tmp_path):
        hosts("127.0.0.2 pod-0 replay", "127.0.0.3 pod-1 replay")
        start(table(), address="127.0.0.2:7373")
        second = start(table(), address="127.0.0.3:7373", checkpoint_dir=tmp_path / "saved")
        with rr.connect(["replay:7373"], timeout=PATIENCE) as client:
            fill(client, 0, [0])
            fill(client, 1, [1])
            second.stop()
            assert chances(client) == {0: 1}
            hosts("127.0.0.2 pod-0 replay", "127.0.0.4 pod-1 replay")
            start(table(), address="127.0.0.4:7373", checkpoint_dir=tmp_path / "saved")
            wait_until(lambda: chances(client) == {0: 0.5, 1: 0.5})

    def test_a_list_stays_with_the_only_pod_that_had_an_address(self, hosts, start, tmp_path):
        authority = Authority(tmp_path, "ca")
        hosts("127.0.0.3 pod-1 replay")
        start(address="127.0.0.3:7373", **authority.issue("shard", "DNS:replay"))
        with rr.connect(["replay:7373"], tls_ca=authority.path, timeout=PATIENCE) as client:
            assert client.shards == ["pod-1:7373"]
        with rr.connect(["127.0.0.3:7373"], tls_ca=authority.path, tls_server_name="replay") as client:
            assert client.shards == ["127.0.0.3:7373"]

    def test_a_list_waits_for_its_name_and_counts_silent_addresses(self, hosts, start):
        start(address="127.0.0.2:7373")
        waiting = blocked(rr.connect, ["replay:7373"])
        hosts("127.0.0.2 replay", "127.0.0.3 replay")
        with waiting.result() as client:
            assert len(client.shards) == 2

    def test_one_server_with_several_addresses_is_no_set_of_shards(self, hosts, start):
        hosts("127.0.0.2 replay", "127.0.0.3 replay")
        start(address="0.0.0.0:7373", allow_unauthenticated=True)
        with rr.connect("replay:7373") as client:
            assert (client.shards, client.transport) == (["replay:7373"], "shm")

    def test_certificates_are_checked_against_the_common_name(self, hosts, start, tmp_path):
        hosts("127.0.0.2 pod-0 replay", "127.0.0.3 pod-1 replay")
        authority = Authority(tmp_path, "ca")
        for host in (2, 3):
            start(table(), address=f"127.0.0.{host}:7373", **authority.issue(f"shard{host}", "DNS:replay"))
        with rr.connect(["replay:7373"], tls_ca=authority.path, timeout=PATIENCE) as client:
            fill(client, 0, [0])
            fill(client, 1, [1])
            assert chances(client) == {0: 0.5, 1: 0.5}

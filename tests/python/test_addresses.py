"""Addresses and names behave as in other programs. The tests run in a network that has only loopback."""

import shutil
import signal
import socket
import subprocess
import time
import urllib.request

import pytest

import replayring as rr
from certificates import Authority
from isolated import require_isolation, run_isolated
from processes import faulty_system, run
from waiting import PATIENCE

BOTH_LOOPBACKS = ["127.0.0.1", "[::1]"]


def test_addresses():
    run_isolated(__file__)


def scrape(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as answer:
        return answer.status


class Isolated:
    @pytest.fixture(autouse=True)
    def network(self):
        require_isolation()

    @pytest.fixture
    def silent_name_server(self, tmp_path):
        (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\noptions timeout:30\n")
        subprocess.run(["mount", "--bind", tmp_path / "resolv.conf", "/etc/resolv.conf"], check=True)
        with socket.socket(type=socket.SOCK_DGRAM) as name_server:
            name_server.bind(("127.0.0.53", 53))
            name_server.settimeout(PATIENCE)
            yield name_server
        subprocess.run(["umount", "--lazy", "/etc/resolv.conf"], check=True)

    @pytest.mark.parametrize("option", ["address", "metrics_address"])
    @pytest.mark.parametrize("second", ["localhost", "0.0.0.0", "[::]"])
    @pytest.mark.parametrize("first", ["localhost", *BOTH_LOOPBACKS])
    def test_a_second_server_cannot_take_the_other_half_of_an_address(self, start, option, first, second):
        start(**{option: f"{first}:7373"})
        with pytest.raises(rr.FailedPrecondition, match="the port is in use"):
            start(**{option: f"{second}:7373"}, allow_unauthenticated=True)

    @pytest.mark.parametrize("host", ["localhost", "0.0.0.0", "[::]"])
    def test_localhost_and_a_wildcard_stand_for_both_versions_of_ip(self, start, host):
        start(address=f"{host}:7373", metrics_address=f"{host}:7374", allow_unauthenticated=True)
        for each in BOTH_LOOPBACKS:
            with rr.connect(f"{each}:7373", timeout=10) as client:
                assert (client.tables(), scrape(f"{each}:7374")) == ([], 200)

    @pytest.mark.parametrize("ending", ["server.stop()", "os.kill(os.getpid(), signal.SIGKILL)"])
    def test_a_forked_child_keeps_neither_the_ports_nor_the_connections(self, python, start, ending):
        program = python(f"""
            import os, signal, sys
            import replayring as rr
            server = rr.Server(address="127.0.0.1:7373", metrics_address="127.0.0.1:7374")
            print("serving")
            input()
            if os.fork() == 0:
                print("forked")
                sys.stdin.read()
                os._exit(0)
            {ending}
        """)
        program.read_line()
        with socket.create_connection(("127.0.0.1", 7373), timeout=10) as link:
            link.recv(100)  # The server has accepted it.
            program.write_line()
            program.read_line()
            program.wait()
            while link.recv(100):
                pass
        start(address="127.0.0.1:7373", metrics_address="127.0.0.1:7374")

    @pytest.mark.parametrize("address", ["replay:7373", ["replay:7373"], ["one:7373", "two:7373"]], ids=str)
    def test_a_silent_name_server_does_not_outlast_the_timeout(self, silent_name_server, address):
        began = time.monotonic()
        with pytest.raises(rr.Unavailable):
            rr.connect(address, timeout=1)
        assert time.monotonic() - began < 15, "it waited for the resolver's own timeout"

    @pytest.mark.parametrize("address", ["replay:7373", ["replay:7373"]], ids=str)
    def test_ctrl_c_ends_the_wait_for_a_name_server(self, silent_name_server, python, address):
        program = python(f"import replayring as rr; rr.connect({address!r})")
        silent_name_server.recv(512)
        began = time.monotonic()
        program.send_signal(signal.SIGINT)
        assert program.wait() == -signal.SIGINT
        assert time.monotonic() - began < 15, "it waited for the resolver's own timeout"

    def test_a_name_that_only_the_c_library_knows_is_resolved(self, serve):
        cluster = faulty_system("private-name")
        serve("--allow-unauthenticated", listen="head-node:7373", env=cluster)
        result = run("replayring", "info", "head-node:7373", env=cluster)
        assert result.returncode == 0, result.stderr

    @pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
    def test_tls_trusts_the_authorities_that_openssl_would(self, start, tmp_path, monkeypatch, variable):
        authority, other = Authority(tmp_path, "ca"), Authority(tmp_path, "other")
        server = start(**authority.issue("server", "IP:127.0.0.1"))
        (tmp_path / "trusted").mkdir()
        shutil.copy(authority.path, tmp_path / "trusted")
        assert run("openssl", "rehash", tmp_path / "trusted").returncode == 0
        monkeypatch.setenv(variable, str(authority.path if variable == "SSL_CERT_FILE" else tmp_path / "trusted"))
        rr.connect(server.address, tls=True, timeout=PATIENCE).close()
        with pytest.raises(rr.Unavailable, match="not from an authority"):
            rr.connect(server.address, tls_ca=other.path, timeout=PATIENCE)

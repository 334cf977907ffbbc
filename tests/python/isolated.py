"""Tests of programs that listen on every interface or call out, such as Ray: they get a network of only loopback.

Such tests are the methods of a class named `Isolated`, which pytest collects only when `run_isolated` tells it to.
"""

import os
import socket
import subprocess
import sys

import pytest

# With process ids of its own, so that nothing in it outlives the test.
NAMESPACES = ["--net", "--pid", "--mount-proc", "--kill-child"]
WITHOUT_NAME_SERVER = ["sh", "-c", 'mount --bind /dev/null /etc/resolv.conf && "$@"', "sh"]


def unavailable(reason):
    """Skips a test that lacks a namespace or root's rights. Where CI=true it fails, so that no skip goes unseen."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}; with CI=true this test may not be skipped")
    pytest.skip(reason)


def _unshare():
    for command in (["unshare", *NAMESPACES], ["unshare", "--map-root-user", *NAMESPACES]):
        try:
            subprocess.run([*command, "ip", "link", "set", "lo", "up"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return command
    return unavailable("needs unshare, ip and the right to make a network namespace")


def run_isolated(path, env=None):
    """Runs that module's `Isolated` class in a new namespace."""
    options = ["-o", "python_classes=Isolated", "-p", "no:cacheprovider", "--verbose", "--capture=no"]
    command = [*_unshare(), *WITHOUT_NAME_SERVER, sys.executable, "-m", "pytest", *options, f"{path}::Isolated"]
    result = subprocess.run(command, env=os.environ | (env or {}))
    assert result.returncode == 0, "a test failed in the namespace; see the output"


def require_isolation():
    """For a fixture to call before it starts anything. Brings loopback up."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"expected a network with only lo, got {interfaces}"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

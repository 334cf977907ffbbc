"""A network namespace with nothing but loopback, for Reverb, whose server listens on every interface."""

import fcntl
import functools
import socket
import struct
import subprocess

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


@functools.cache
def command_prefix() -> tuple[str, ...]:
    """Runs the command after it in a new namespace. Raises `OSError` if this user can't make one."""
    for flags in ("-n", "-rn"):
        attempt = subprocess.run(["unshare", flags, "true"], capture_output=True, text=True, check=False)
        if attempt.returncode == 0:
            return ("unshare", flags)
    raise OSError(f"it needs a network namespace: {attempt.stderr.strip()}")


def require_only_loopback() -> None:
    """Refuses to go on if this process has any other interface, and brings loopback up."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise OSError(f"expected a network namespace with only lo, got {', '.join(interfaces)}")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

"""How a client reaches its server."""

from dataclasses import dataclass, field
from typing import Any

from replayring import _core


@dataclass(frozen=True)
class Endpoint:
    """The checked arguments of `connect`. A pickle leaves out the token, and reaches a local server by its address."""

    address: str | list[str]
    timeout: float
    transport: str = "auto"
    token_file: str | None = None
    tls: bool = False
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_server_name: str | None = None
    token: str | None = field(default=None, repr=False)
    local: _core.Server | None = None  # A client of the local transport keeps its server alive.

    def open(self, timeout: float | None = None) -> _core.Client:
        """Connects. `timeout` is for this call alone, in the extension module's terms."""
        options = _core.ClientOptions(self.timeout, timeout)
        for name in ("transport", "token", "token_file", "tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name"):
            setattr(options, name, getattr(self, name))
        if self.local is not None:
            return self.local.client(options)
        if isinstance(self.address, list):
            return _core.connect_shards(self.address, options)
        return _core.connect(self.address, options)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"token": None, "local": None}

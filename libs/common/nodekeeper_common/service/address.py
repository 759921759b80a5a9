"""Where a server listens."""

import socket
from typing import NamedTuple

from nodekeeper_common.errors import UsageError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, colon, port = text.strip().rpartition(":")
        if not (colon and port.isascii() and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"use HOST:PORT or :PORT, such as :8080, not {text!r}")
        return cls(host.strip("[]"), int(port))

    def listen(self) -> socket.socket:
        """An empty host means every interface, IPv6 included where there is any."""
        both = not self.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server(self, family=family, dualstack_ipv6=both)
        except OSError as cause:
            where = f"{self.host}:{self.port}"
            raise UsageError(f"cannot listen on {where}: {cause.strerror}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

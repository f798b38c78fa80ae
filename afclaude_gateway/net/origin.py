"""The address of a server."""

from __future__ import annotations

from typing import NamedTuple


class Origin(NamedTuple):
    """A host, a port, and whether TLS is used."""

    host: str
    port: int
    tls: bool = True

    @property
    def address(self) -> str:
        """The host and the port, as in a URL."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"

    def __str__(self) -> str:
        return self.address.removesuffix(":443" if self.tls else ":80")

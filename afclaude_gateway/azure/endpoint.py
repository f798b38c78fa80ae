"""From any URL that the portal shows to the address of each route."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ..net.dial import Origin

_FOUNDRY_HOST = re.compile(r"([a-z0-9][a-z0-9-]*)\.(?:services\.ai|openai|cognitiveservices)\.azure\.(com|us|cn)")
_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f:.]+")
_API_PATH = re.compile(r"/(?:openai|anthropic)(?:/(?:v1|deployments|responses)(?:/.*)?)?$")
_PLAIN_API_PATH = re.compile(r"(.*/v1)(?:/(?:chat/completions|responses|messages|embeddings))?")
_PATHS = {
    "messages": ("anthropic", "messages"),
    "count_tokens": ("anthropic", "messages/count_tokens"),
    "chat": ("openai", "chat/completions"),
    "responses": ("openai", "responses"),
    "embeddings": ("openai", "embeddings"),
}


class Endpoint(NamedTuple):
    origin: Origin
    prefix: str
    resource: str  # the `services.ai` name of a Foundry resource; empty for any other host

    def __str__(self) -> str:
        return f"{'https' if self.origin.tls else 'http'}://{self.origin}{self.prefix}"

    @property
    def identity(self) -> str:
        """The same for each of a resource's three host names."""
        return self.resource or str(self)

    def address(self, route: str) -> tuple[Origin, str]:
        vendor, path = _PATHS[route]
        if self.prefix.endswith("/v1"):
            return self.origin, f"{self.prefix}/{path}"
        # Claude is documented on that one name alone.
        origin = Origin(self.resource, 443) if self.resource and vendor == "anthropic" else self.origin
        return origin, f"{self.prefix}/{vendor}/v1/{path}"


def parse(url: str) -> Endpoint:
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port, tls = parts.hostname or "", parts.port, parts.scheme == "https"
    except ValueError:
        host = ""
    if not _HOST.fullmatch(host) or parts.scheme not in ("http", "https") or "@" in parts.netloc:
        raise ValueError("must be a URL such as https://NAME.services.ai.azure.com/, with no user name")
    if host in ("ai.azure.com", "portal.azure.com"):
        raise ValueError(
            "is the portal's own address; use the endpoint that it shows, such as https://NAME.services.ai.azure.com/"
        )
    origin, foundry = Origin(host, port or (443 if tls else 80), tls), _FOUNDRY_HOST.fullmatch(host)
    if foundry and tls and origin.port == 443:
        return Endpoint(origin, "", f"{foundry[1]}.services.ai.azure.{foundry[2]}")
    path = _API_PATH.sub("", quote(parts.path.rstrip("/"), safe="/%"))
    plain = _PLAIN_API_PATH.fullmatch(path)
    return Endpoint(origin, plain[1] if plain else path, "")

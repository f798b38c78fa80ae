"""From any URL that the portal shows to the address of each route."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

from ..net.origin import Origin

_FOUNDRY_HOST = re.compile(
    r"([a-z0-9][a-z0-9-]*)\.(?:services\.ai|openai|cognitiveservices)\.azure\.(com|us|cn)"
)
_SERVICES = ("openai", "cognitiveservices", "services.ai")
_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f:.]+")
_API_PATH = re.compile(r"/(?:openai|anthropic)(?:/(?:v1|deployments|responses)(?:/.*)?)?$")
_PLAIN_API_PATH = re.compile(r"(.*/v1)(?:/(?:chat/completions|responses|messages|embeddings))?")
_PROJECT_PATH = re.compile(r"/api/projects/[^/]+")
_EXAMPLE = "https://NAME.services.ai.azure.com/"
_DEFAULT_API_VERSION = "2024-10-21"

# A *base* says under which path a resource is called: one of these, or a project's path.
STANDARD_BASE = ""
MAI_BASE = "/mai/v1"  # the only one that is documented for Microsoft's own models
VERSIONED_BASE = "/openai/deployments"  # the older paths, which need an api-version


class Endpoint(NamedTuple):
    """A Foundry resource, or another host that serves the same APIs."""

    origin: Origin
    prefix: str
    resource: str  # the `services.ai` name of a Foundry resource; empty for any other host
    given_base: str = STANDARD_BASE  # the base in the URL that the user gave
    api_version: str = ""

    def __str__(self) -> str:
        scheme = "https" if self.origin.tls else "http"
        return f"{scheme}://{self.origin}{self.prefix}"

    @property
    def url(self) -> str:
        """A URL that parses to this endpoint again."""
        query = f"?api-version={self.api_version}" if self.api_version else ""
        return f"{self}{self.given_base}{query}"

    @property
    def identity(self) -> str:
        """A name that is the same for each of a resource's three host names."""
        return self.resource or str(self)

    @property
    def bases(self) -> list[str]:
        """The bases that may serve a deployment, in the order to try them."""
        if self.given_base == MAI_BASE:
            return [MAI_BASE, STANDARD_BASE]
        last_resort = [MAI_BASE] if self.resource else []
        return list(dict.fromkeys([STANDARD_BASE, self.given_base, *last_resort]))

    def origin_for(self, vendor: str) -> Origin:
        """Returns the host for a vendor's APIs. Claude is documented on `services.ai` alone."""
        if self.resource and vendor == "anthropic":
            return Origin(self.resource, 443)
        return self.origin

    def origins_for(self, vendor: str) -> list[Origin]:
        """Returns each host with a vendor's APIs. A private endpoint may cover only one."""
        origins = [self.origin_for(vendor)]
        if self.resource and vendor != "anthropic":
            hosts = [self.resource.replace(".services.ai.", f".{name}.") for name in _SERVICES]
            origins += [Origin(host, 443) for host in hosts]
        return list(dict.fromkeys(origins))

    def path_for(self, base: str, vendor: str, path: str, deployment: str) -> str:
        """Returns the path and query for a vendor's API."""
        if base == VERSIONED_BASE:
            folder = "/openai" if path == "responses" else f"{base}/{quote(deployment, safe='')}"
            return f"{self.prefix}{folder}/{path}?api-version={self.api_version}"
        root = self.prefix + base
        return f"{root}/{path}" if root.endswith("/v1") else f"{root}/{vendor}/v1/{path}"


def may_serve(base: str, vendor: str, path: str) -> bool:
    """Returns whether a vendor's API can exist under a base."""
    if base == MAI_BASE:
        return path == "chat/completions"
    return base != VERSIONED_BASE or vendor == "openai"


def key_of(resource: str, deployment: str) -> str:
    """Returns the one name of a deployment, given its endpoint's `identity`."""
    return f"{resource} {deployment}"


def is_project(base: str) -> bool:
    """Returns whether a base is a project's path."""
    return _PROJECT_PATH.match(base) is not None


def parse(url: str) -> Endpoint:
    """Returns the endpoint in a URL, or raises ValueError with what the URL must be."""
    parts, origin = _split(url)
    path = quote(parts.path.rstrip("/"), safe="/%")
    foundry = _FOUNDRY_HOST.fullmatch(origin.host)
    if foundry and origin.tls and origin.port == 443:
        resource = f"{foundry[1]}.services.ai.azure.{foundry[2]}"
        if project := _PROJECT_PATH.match(path):
            return Endpoint(origin, "", resource, project[0])
        base = MAI_BASE if path.startswith(MAI_BASE) else STANDARD_BASE
        return Endpoint(origin, "", resource, base)

    prefix = _API_PATH.sub("", path)
    if plain := _PLAIN_API_PATH.fullmatch(prefix):
        return Endpoint(origin, plain[1], "")
    versions = parse_qs(parts.query).get("api-version", [])
    if path.startswith(prefix + VERSIONED_BASE) or (versions and "/v1" not in path[len(prefix) :]):
        version = quote(versions[0], safe="") if versions else _DEFAULT_API_VERSION
        return Endpoint(origin, prefix, "", VERSIONED_BASE, version)
    return Endpoint(origin, prefix, "")


def _split(url: str) -> tuple[SplitResult, Origin]:
    not_a_url = ValueError(f"must be a URL such as {_EXAMPLE}, with no user name")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        port = parts.port
    except ValueError:
        raise not_a_url from None
    host = parts.hostname or ""
    if not _HOST.fullmatch(host) or parts.scheme not in ("http", "https") or "@" in parts.netloc:
        raise not_a_url
    if host in ("ai.azure.com", "portal.azure.com"):
        raise ValueError(
            f"is the portal's own address; use the endpoint that it shows, such as {_EXAMPLE}"
        )
    tls = parts.scheme == "https"
    return parts, Origin(host, port or (443 if tls else 80), tls)

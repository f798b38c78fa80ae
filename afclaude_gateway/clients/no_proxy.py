"""Keeps a client's requests for the gateway away from the company's proxy."""

from __future__ import annotations

from collections.abc import Mapping

from ..system import processes


def variables(*environments: Mapping[str, object]) -> dict[str, str]:
    """Returns NO_PROXY with loopback added to the hosts that the environments list.

    Without it, clients send loopback requests to the proxy, in clear and with the token.
    """
    hosts = [*_listed_in(*environments), "127.0.0.1", "localhost"]
    combined = "*" if "*" in hosts else ",".join(dict.fromkeys(hosts))
    names = ["NO_PROXY"] if processes.WINDOWS else ["NO_PROXY", "no_proxy"]
    return dict.fromkeys(names, combined)


def is_missing(environment: Mapping[str, str]) -> bool:
    """Returns whether the variables would send a loopback request to a proxy."""
    names = {name.lower() for name, value in environment.items() if value}
    has_proxy = not names.isdisjoint(("http_proxy", "https_proxy", "all_proxy"))
    return has_proxy and {"*", "127.0.0.1"}.isdisjoint(_listed_in(environment))


def _listed_in(*environments: Mapping[str, object]) -> list[str]:
    hosts = []
    for environment in environments:
        for name, value in environment.items():
            if name.lower() == "no_proxy":
                hosts += [host.strip() for host in str(value).split(",") if host.strip()]
    return hosts

"""A key or a header goes only to the host that it was given for.

Where a target would get another host's key, the settings are refused. Headers are left out instead,
with a warning, since settings that share them between hosts have always opened.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from afclaude_translation.errors import GatewayError

from . import keys, tree
from .keys import Values
from .settings import Settings, Target


def confine(
    settings: Settings, top: Values, own: Settings | None, environment: Mapping[str, str]
) -> Settings:
    """Returns the settings with each secret on its own host. `own` stands beside a found file."""
    targets = [target for chain in settings.models.values() for target in chain]
    inherited = [top.get("ApiKey", ""), *top.get("Headers", {}).values()]
    owners = {secret: _owner_of(secret, top, targets) for secret in inherited if secret}
    named_hosts = hosts_in(environment)
    warnings = []

    def confined(target: Target) -> Target:
        host = target.endpoint.identity
        foreign = [each for each in target.secrets if owners.get(each, host) != host]
        if own and host not in named_hosts:
            # Anybody can own a Foundry host, so a file that was found cannot say where secrets go.
            given = [each.secrets for each in own.targets if each.endpoint.identity == host]
            unnamed = [each for each in target.secrets if not any(each in some for some in given)]
            if target.sign_in.api_key in unnamed:
                raise GatewayError(
                    f"Foundry__ApiKey is not sent to a host that only {settings.file} names.",
                    "Set the variable Foundry__Endpoint to the key's resource, "
                    "or name that file with --config.",
                    code="settings",
                )
            foreign += unnamed
        elif target.headers is not top.get("Headers"):  # the target has them written on it
            foreign = [each for each in foreign if each == target.sign_in.api_key]
        if target.sign_in.api_key in foreign:
            raise GatewayError(
                f"{target} would inherit the Foundry__ApiKey of {owners[target.sign_in.api_key]}.",
                "Give that target an ApiKey or an Auth of its own.",
                code="settings",
            )
        if not foreign:
            return target
        warnings.append(
            f"Foundry__Headers is not sent to {target.endpoint.origin}, since it was given for "
            "another host. If that target needs them, give it Headers of its own."
        )
        return target._replace(headers={})

    settings = settings.with_each_target(confined)
    return settings._replace(warnings=tuple(dict.fromkeys(warnings)))


def _owner_of(secret: str, top: Values, targets: list[Target]) -> str:
    """A top-level secret is for the top-level endpoint, or else for the first that may take it."""
    if "Endpoint" in top:
        return str(top["Endpoint"].identity)
    users = [target.endpoint for target in targets if secret in target.secrets]
    encrypted = [endpoint for endpoint in users if endpoint.origin.tls]
    return next((endpoint.identity for endpoint in encrypted or users), "")


def hosts_in(environment: Mapping[str, str]) -> set[str]:
    """Returns the identity of each endpoint that a variable names."""
    hosts = set()
    for path, entry in tree.variables(environment):
        if path[-1].lower() == "endpoint":
            with contextlib.suppress(ValueError):
                hosts.add(keys.parse_endpoint(entry).identity)
    return hosts

"""Checks each step from the settings to the deployments.

A step that depends on one that failed is not tried. Each check returns what it saw, or raises
GatewayError with the fix.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure import az
from ..azure.discovery import Discovery, Resource
from ..azure.places import Obstacle
from ..azure.sign_in import SignIn
from ..azure.token_providers import claims_of, is_guid
from ..azure.tokens import credential_for
from ..config import boundary, loader, tree
from ..config.settings import AppSettings, Settings, Target, crossing_targets
from ..net import connect, http_proxy, tls
from ..net.origin import Origin
from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..recovery import error_hints
from ..system import files, terminal
from .report import Report, Result


async def check_settings(report: Report, config: str | None) -> Settings:
    """Returns the settings, or empty ones with which the other checks can go on."""
    settings = Settings({}, {}, SignIn(), AppSettings(files.home_folder()))
    try:
        loaded = await loader.load_for_use(lambda: loader.load(config))
        settings = loaded
        if loaded.problem:  # then none of its targets may be sent even a check
            settings = loaded._replace(models={}, roles={}, judge=())
        _tell_what_is_outside(report, loaded)
        report.add(Result("settings", True, _describe_sources(loaded)))
        for warning in settings.warnings:
            report.add(Result("settings", True, warning, warning=True))
    except GatewayError as error:
        report.add_failure("settings", error)
    return settings


def _tell_what_is_outside(report: Report, settings: Settings) -> None:
    if settings.boundaries:
        inside = ", ".join(settings.models) or "nothing"
        report.add(Result("Boundary", True, f"Within {settings.boundary_names}: {inside}."))
    for name, targets in settings.outside.items():
        for target in targets:
            detail = f"Left out of {name}: {target}, which {boundary.why_outside(target)}."
            if stand_in := settings.stand_in_for(name):
                detail += f" {stand_in} takes its work."
            report.add(Result("Boundary", True, detail))


def _describe_sources(settings: Settings) -> str:
    settings.check_usable()
    file = f"the file {settings.file}" if settings.file else "no file"
    if settings.file_was_found:
        file += " (found in this project)"
    names = [entry.where for _, entry in tree.variables(os.environ)]
    noun = "variable" if len(names) == 1 else "variables"
    variables = f"the {noun} {', '.join(names)}" if names else "no variable"
    count = terminal.pluralize(len(settings.models), "model")
    return f"{count}, from {file} and {variables}. The log is in {settings.app.home}."


def check_authority_files(report: Report) -> None:
    """Checks that each variable which names a file of authorities names one that exists."""
    for name in tls.CA_VARIABLES:
        path = os.environ.get(name)
        if path and not files.parse_path(path).is_file():
            detail = f"{name} names {path}, which is not a file."
            report.add(Result("authorities", False, detail, "Correct or unset it."))


def check_home_folder(report: Report, home: Path) -> None:
    """Checks that afclaude can write its own files."""
    for folder in (home, home / "usage", home / "learned"):
        path = folder / f".doctor-{os.getpid()}"
        try:
            files.replace(path, b"test")
            files.delete(path)
        except OSError as error:
            detail = (
                f"{folder} cannot be written: {error.strerror}. Usage is not recorded, "
                "and what is learned is lost at each exit."
            )
            fix = "Correct that, or set the variable AFClaude__Home."
            report.add(Result("home folder", False, detail, fix))
            return


async def check_places(report: Report, dispatcher: Dispatcher) -> None:
    """Hand-written settings seldom say where their targets are, so Azure is asked for that."""
    settings = dispatcher.settings
    paths = {f"{name} can fail over to": chain for name, chain in settings.models.items()}
    for role, name in settings.roles.items():
        first_targets = [settings.models[each][0] for each in (settings.roles["Default"], name)]
        paths[f"The role {role} takes work from Default to"] = first_targets
    paths = {words: path for words, path in paths.items() if len({each.key for each in path}) > 1}
    unplaced = []
    for path in paths.values():
        unplaced += [each for each in path if each.endpoint.resource and not _is_placed(each)]
    resources = await _list_resources(dispatcher, unplaced[0]) if unplaced else []
    for words, written in paths.items():
        targets = [_with_listed_place(target, resources) for target in written]
        for target, obstacle in crossing_targets(targets):
            detail = f"{words} {target}, which {obstacle.value}."
            if obstacle is Obstacle.BOUNDARY:
                detail += f" That is {targets[0].boundary}, and its own is {target.boundary}."
            fix = "If the data may not go there, remove that from the settings."
            if target.is_from_old_setup:
                fix = "An earlier `setup` wrote that. To correct it, run:\n  afclaude setup"
            name = "data boundary" if obstacle is Obstacle.BOUNDARY else obstacle.name.lower()
            report.add(Result(name, True, detail, fix, warning=True))


def _is_placed(target: Target) -> bool:
    return bool(target.boundary and target.sign_in.tenant) and target.place.is_on_azure is not None


def _with_listed_place(target: Target, resources: list[Resource]) -> Target:
    for resource in resources:
        listed = {deployment.name: deployment for deployment in resource.deployments}
        if resource.endpoint.identity == target.endpoint.identity and target.deployment in listed:
            deployment = listed[target.deployment]
            return target._replace(
                sku=deployment.sku,
                region=resource.location,
                model=deployment.model,
                model_version=deployment.version,
                sign_in=target.sign_in._replace(tenant=resource.subscription.tenant),
            )
    return target


async def reachable_targets(report: Report, dispatcher: Dispatcher) -> list[Target]:
    """Checks each sign-in and each host, and returns the targets for which both work."""
    settings = dispatcher.settings
    sign_ins = [target.sign_in for target in settings.targets] or [settings.sign_in]
    signed_in = await _check_sign_ins(report, list(dict.fromkeys(sign_ins)))
    reachable: dict[Origin, bool] = {}
    targets = []
    for target in settings.targets:
        origin = dispatcher.deployments.origin_of(target)
        if origin not in reachable:
            reachable[origin] = await _check_network(report, dispatcher, origin)
        if target.sign_in in signed_in and reachable[origin]:
            targets.append(target)
    return targets


async def check_target(report: Report, dispatcher: Dispatcher, target: Target) -> bool:
    """Returns whether a deployment answers."""
    return await report.run(f"deployment {target.deployment}", _ask_deployment(dispatcher, target))


async def _check_sign_ins(report: Report, sign_ins: list[SignIn]) -> list[SignIn]:
    """Returns those that work."""
    with_az = [sign_in for sign_in in sign_ins if sign_in.auth == "az"]
    if with_az and not await report.run("az", _locate_az(with_az[0])):
        sign_ins = [sign_in for sign_in in sign_ins if sign_in not in with_az]
    return [sign_in for sign_in in sign_ins if await _check_sign_in(report, sign_in)]


async def _check_sign_in(report: Report, sign_in: SignIn) -> bool:
    if sign_in.auth in ("none", "key"):
        return True
    if not await report.run("sign-in", _describe_user(sign_in)):
        return False
    return await report.run("tenant", _describe_tenant(sign_in))


async def _locate_az(sign_in: SignIn) -> str:
    return az.locate(sign_in.az_path)


async def _token_claims(sign_in: SignIn) -> JSON:
    return claims_of(await credential_for(sign_in, "").get())


async def _describe_user(sign_in: SignIn) -> str:
    claims = await _token_claims(sign_in)
    name = claims.get("upn") or claims.get("unique_name") or claims.get("appid")
    return f"As {name or 'an unnamed identity'}, through {sign_in.auth}."


async def _describe_tenant(sign_in: SignIn) -> str:
    actual = str((await _token_claims(sign_in)).get("tid", "unknown"))
    if not sign_in.tenant:
        return f"{actual} (the current one; the setting Foundry__Tenant can name another)"
    if is_guid(actual) and is_guid(sign_in.tenant) and actual.lower() != sign_in.tenant.lower():
        message = f"The token is from {actual}, not from {sign_in.tenant}."
        raise GatewayError(message, f"Sign in with:\n  {sign_in.login_command}")
    return actual


async def _check_network(report: Report, dispatcher: Dispatcher, origin: Origin) -> bool:
    return (
        await report.run("proxy", _describe_proxy(origin))
        and await report.run("DNS", _look_up(origin))
        and await report.run("TLS", _connect(dispatcher, origin))
    )


async def _describe_proxy(origin: Origin) -> str:
    proxy = http_proxy.proxy_for(origin)
    if proxy is None:
        return f"None is used for {origin}."
    return f"{origin} is reached through {proxy.origin}."


async def _look_up(origin: Origin) -> str:
    proxy = http_proxy.proxy_for(origin)
    host = proxy.origin if proxy else origin  # behind a proxy, only the proxy looks Azure up
    addresses = await connect.look_up(host, is_proxy=bool(proxy))
    *_, socket_address = addresses[0]
    return f"{host.host} is {socket_address[0]}."


async def _connect(dispatcher: Dispatcher, origin: Origin) -> str:
    await dispatcher.client.preconnect(origin)
    if origin.tls:
        return f"{origin} answers, and its certificate is trusted."
    return f"{origin} answers in plain HTTP."


async def _ask_deployment(dispatcher: Dispatcher, target: Target) -> str:
    try:
        model = dispatcher.settings.roles["Default"]
        await internal_requests.check_deployment(dispatcher, model, target)
    except GatewayError as error:
        if error.code == error_hints.MISSING_ROLE:
            error.hint = await _role_command(target, await _find_resource(dispatcher, target))
        elif error.code == error_hints.WRONG_TENANT:
            error.hint = _tenant_command(await _find_resource(dispatcher, target)) or error.hint
        raise
    underlying = dispatcher.deployments.model_of(target) or "It"
    route = dispatcher.deployments.route_of(target)
    return f"{underlying} answers on {dispatcher.deployments.origin_of(target)}, through {route}."


async def _list_resources(dispatcher: Dispatcher, target: Target) -> list[Resource]:
    discovery = Discovery(dispatcher.client, target.sign_in._replace(subscription=""))
    with contextlib.suppress(GatewayError):  # the user may be unable to list them
        return await discovery.find_resources()
    return []


async def _find_resource(dispatcher: Dispatcher, target: Target) -> Resource | None:
    for resource in await _list_resources(dispatcher, target):
        if resource.endpoint.identity == target.endpoint.identity:
            return resource
    return None


def _tenant_command(resource: Resource | None) -> str:
    if resource is None:
        return ""
    tenant = resource.subscription.tenant
    return (
        f"Set Foundry__Tenant to {tenant}, and sign in there if need be:\n"
        f"  afclaude config set Tenant {tenant}\n  az login --tenant {tenant}"
    )


async def _role_command(target: Target, resource: Resource | None) -> str:
    user = (await _token_claims(target.sign_in)).get("oid")
    if not is_guid(user):
        user = "YOUR_OBJECT_ID"
    scope = resource.id if resource and re.fullmatch(r"[\w/.()-]+", resource.id) else "RESOURCE_ID"
    return (
        "Have an owner of the resource run this, then allow five minutes:\n"
        f'  az role assignment create --assignee {user} --role "{error_hints.REQUIRED_ROLE}" '
        f'--scope "{scope}"'
    )

"""`afclaude doctor`: walks the chain from the settings to each deployment. What follows a broken link is not tried."""

from __future__ import annotations

import argparse
import asyncio
import base64
import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from afclaude_dialects.data import JSON, object_in
from afclaude_dialects.errors import Fault

from .. import claude_code, config_tree, home, questions, settings, terminal, trials, verdicts
from ..azure import az
from ..azure.discovery import Discovery
from ..azure.tokens import SignIn, tokens_for
from ..journal import Journal
from ..net import dial, trust
from ..relay import Relay
from ..settings import Settings, Target

_CHECK_SECONDS = 180


class Check(NamedTuple):
    check: str
    ok: bool
    detail: str
    fix: str


class Report:
    def __init__(self, as_json: bool) -> None:
        self.checks: list[Check] = []
        self._as_json = as_json

    async def attempt(self, name: str, work: Callable[[], Awaitable[str]]) -> bool:
        try:
            self.add(Check(name, True, await asyncio.wait_for(work(), _CHECK_SECONDS), ""))
        except asyncio.TimeoutError:
            self.add(Check(name, False, f"There was no answer within {_CHECK_SECONDS} seconds.", "Try again."))
        except Fault as fault:
            self.add(Check(name, False, fault.message, fault.cure or "Correct that, then run:\n  afclaude doctor"))
        return self.checks[-1].ok

    def add(self, check: Check) -> None:
        self.checks.append(check)
        if not self._as_json:
            mark = (
                terminal.coloured("ok  ", terminal.GREEN, sys.stdout)
                if check.ok
                else terminal.coloured("FAIL", terminal.RED, sys.stdout)
            )
            text = terminal.wrapped(f"{check.check}: {check.detail}\n{check.fix}".rstrip(), " " * 6, " " * 6)
            print(mark + text[4:], flush=True)


async def run(options: argparse.Namespace) -> int:
    report, loaded = Report(options.json), []

    async def load() -> str:
        loaded.append(settings.load(options.config))
        return _sources(loaded[0])

    await report.attempt("settings", load)
    current = loaded[0] if loaded else Settings({}, {}, SignIn(), home.chosen(), {}, None, False, {})
    Journal(current.home, echo=False)
    for name in trust.VARIABLES:
        if os.environ.get(name) and not home.typed_path(os.environ[name]).is_file():
            report.add(Check("authorities", False, f"{name} names {os.environ[name]}, which is no file.", "Correct or unset it."))
    with Relay(current) as relay:
        await _walk(report, relay, options.deep)
    await report.attempt("claude", _claude)
    await report.attempt("Claude Code's settings", _claude_settings)
    if options.json:
        print(json.dumps([check._asdict() for check in report.checks], indent=2))
    return 0 if all(check.ok for check in report.checks) else 1


def _sources(current: Settings) -> str:
    if not current.models:
        raise settings.not_configured()
    names = [entry.where for _, entry in config_tree.variables(os.environ)]
    file = f"the file {current.file}" + " (found in this folder)" * current.file_was_found if current.file else "no file"
    variables = f"the variables {', '.join(names)}" if names else "no variable"
    return f"{terminal.counted(len(current.models), 'model')}, from {file} and {variables}. The log is in {current.home}."


async def _walk(report: Report, relay: Relay, deep: bool) -> None:
    targets = list({target.key: target for chain in relay.settings.models.values() for target in chain}.values())
    sign_ins = list(dict.fromkeys(target.sign_in for target in targets)) or [relay.settings.sign_in]
    has_az = all(each.auth != "az" for each in sign_ins) or await report.attempt("az", functools.partial(_az, sign_ins[0]))
    signed_in = {
        each: each.auth == "none" or ((has_az or each.auth != "az") and await _sign_in(report, each)) for each in sign_ins
    }
    origins = {target.key: target.endpoint.origin_for(relay.route_of(target) or "chat") for target in targets}
    reached = {origin: await _reach(report, relay, origin) for origin in dict.fromkeys(origins.values())}
    for target in targets:
        if not (signed_in[target.sign_in] and reached[origins[target.key]]):
            continue
        works = await report.attempt(f"deployment {target.deployment}", functools.partial(_deployment, relay, target))
        for trial in (trials.tools, trials.image, trials.reasoning) if works and deep and target.api != "embeddings" else ():
            await report.attempt(f"{trial.__name__} on {target.deployment}", functools.partial(trial, relay, target))


async def _az(sign_in: SignIn) -> str:
    return az.locate(sign_in.az_path)


async def _claims(sign_in: SignIn) -> JSON:
    """For display alone. Azure is the one who verifies them."""
    with contextlib.suppress(IndexError, ValueError):
        return object_in(base64.urlsafe_b64decode((await tokens_for(sign_in).get()).split(".")[1] + "==")) or {}
    return {}


async def _sign_in(report: Report, sign_in: SignIn) -> bool:
    async def who() -> str:
        claims = await _claims(sign_in)
        name = claims.get("upn") or claims.get("unique_name") or claims.get("appid") or "an unnamed identity"
        return f"As {name}, through {sign_in.auth}."

    async def tenant() -> str:
        actual = str((await _claims(sign_in)).get("tid", "unknown"))
        if _is_guid(actual) and _is_guid(sign_in.tenant) and actual.lower() != sign_in.tenant.lower():
            raise Fault(f"The token is from {actual}, not from {sign_in.tenant}.", f"Sign in with:\n  {sign_in.login}")
        return actual + ("" if sign_in.tenant else " (the current one; Foundry__Tenant names another)")

    return await report.attempt("sign-in", who) and await report.attempt("tenant", tenant)


def _is_guid(text: object) -> bool:
    return re.fullmatch(r"[0-9a-fA-F-]{36}", str(text)) is not None


async def _reach(report: Report, relay: Relay, origin: dial.Origin) -> bool:
    async def proxy() -> str:
        found = dial.proxy_for(origin)
        return f"{origin} is reached through {found.origin}." if found else f"None is used for {origin}."

    async def dns() -> str:
        found = dial.proxy_for(origin)
        host = found.origin if found else origin  # behind a proxy, only the proxy looks Azure up
        return f"{host.host} is {(await dial.look_up(host, bool(found)))[0][4][0]}."

    async def tls() -> str:
        await relay.client.warm(origin)
        return f"{origin} answers{', and its certificate is trusted' if origin.tls else ' in plain HTTP'}."

    return await report.attempt("proxy", proxy) and await report.attempt("DNS", dns) and await report.attempt("TLS", tls)


async def _deployment(relay: Relay, target: Target) -> str:
    try:
        await questions.greet(relay, relay.settings.roles["Default"], target)
    except Fault as fault:
        if fault.code in ("missing_role", "wrong_tenant"):
            raise await _with_command(fault, relay, target) from None
        raise
    return f"{relay.model_of(target) or 'It'} answers on {target.endpoint.origin}, through {relay.route_of(target)}."


async def _with_command(fault: Fault, relay: Relay, target: Target) -> Fault:
    found = []
    with contextlib.suppress(Fault):  # the user may be unable to list the resource
        everything = await Discovery(relay.client, target.sign_in._replace(subscription="")).resources()
        found = [each for each in everything if each.endpoint.identity == target.endpoint.identity]
    if fault.code == "wrong_tenant":
        tenant = found[0].tenant if found else ""
        return (
            Fault(fault.message, f"Set Foundry__Tenant={tenant}, and if need be:\n  az login --tenant {tenant}")
            if tenant
            else fault
        )
    claimed = (await _claims(target.sign_in)).get("oid")
    user = claimed if _is_guid(claimed) else "YOUR_OBJECT_ID"
    scope = found[0].id if found and re.fullmatch(r"[\w/.()-]+", found[0].id) else "RESOURCE_ID"
    command = f'az role assignment create --assignee {user} --role "{verdicts.ROLE}" --scope "{scope}"'
    return Fault(fault.message, f"Have an owner of the resource run this, then allow five minutes:\n  {command}")


async def _claude() -> str:
    return claude_code.locate()


async def _claude_settings() -> str:
    for path in claude_code.managed_files():
        if named := claude_code.diversions(path):
            raise Fault(
                f"{path} sets {', '.join(named)}, and managed settings beat afclaude's.", "Ask your administrator to lift that."
            )
    overridden = [f"{', '.join(named)} in {path}" for path in claude_code.user_files() if (named := claude_code.diversions(path))]
    overridden += [f"the variable {name}" for name in claude_code.DIVERTERS if os.environ.get(name)]
    return f"`launch` overrides, for its own run, {'; '.join(overridden)}." if overridden else "Nothing gets in the way."

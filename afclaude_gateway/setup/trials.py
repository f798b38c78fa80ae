"""Asks the deployments that would get a role for one tiny answer, since listing proves no access.

These requests take the gateway's one way, so they keep to `Boundary` and count against the budget.
"""

from __future__ import annotations

import asyncio
import time
from pathlib import Path

from afclaude_translation.errors import BAD_UPSTREAM, GatewayError
from afclaude_translation.jsonutil import JSON

from ..config.settings import Settings, Target
from ..net.failures import UNREACHABLE
from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..recovery import error_hints
from ..system import terminal
from .draft import SettingsDraft
from .offers import Search
from .plan import Plan
from .section import key_of

_ANSWER_SECONDS = 20
_TYPED_ANSWER_SECONDS = 60  # its API is not known yet, and a local model may have to load
_ALL_ROUNDS_SECONDS = 60
_TOO_SLOW = "too_slow"


async def try_role_holders(path: Path, plan: Plan, search: Search) -> Search:
    """Returns the search with what did not answer. The next best is tried in the place of each."""
    tried: set[str] = set()
    failures: dict[str, list[str]] = {}  # the deployments, by what their error says
    deadline = time.monotonic() + _ALL_ROUNDS_SECONDS
    while time.monotonic() < deadline:
        settings, holders = _new_role_holders(path, plan._replace(search=search))
        targets = [target for target in holders if target.key not in tried | search.silent]
        if not targets:
            break
        tried.update(target.key for target in targets)
        terminal.say(f"Trying {', '.join(target.deployment for target in targets)}.")
        with Dispatcher(settings) as dispatcher:
            trials = [_ask(dispatcher, target, _ANSWER_SECONDS) for target in targets]
            errors = await asyncio.gather(*trials)
        for target, error in zip(targets, errors):
            if error and not _may_pass(error):
                search = _with_failure(search, target, error)
                failures.setdefault(str(error), []).append(target.deployment)
    for reason, names in failures.items():
        terminal.say(f"No answer from {', '.join(names)}. {reason}")
    return search


async def try_typed(path: Path, plan: Plan, typed: JSON) -> str:
    """Returns the model behind a target that the user typed, or raises GatewayError."""
    draft = SettingsDraft(path)
    plan._replace(typed=typed).carry_out(draft.section)
    settings = draft.load()
    settings.check_usable()
    target = {each.key: each for each in settings.targets}.get(key_of(typed))
    if target is None:
        raise GatewayError(f"It is outside the Boundary ({settings.boundary_names}).")
    terminal.say(f"Trying {target}.")
    with Dispatcher(settings) as dispatcher:
        if error := await _ask(dispatcher, target, _TYPED_ANSWER_SECONDS):
            raise error
    return dispatcher.deployments.model_of(target)


def _new_role_holders(path: Path, plan: Plan) -> tuple[Settings, list[Target]]:
    """Returns the settings that a plan would give, and the targets that it would put to work."""
    draft = SettingsDraft(path)
    old_roles = dict(draft.section.roles)
    plan.carry_out(draft.section)
    settings = draft.load()
    holders = {}
    for role, name in draft.section.roles.items():
        if name != old_roles.get(role) and role in settings.roles:
            target = settings.models[settings.roles[role]][0]  # another, if that one is outside
            holders[target.key] = target
    return settings, list(holders.values())


async def _ask(dispatcher: Dispatcher, target: Target, seconds: float) -> GatewayError | None:
    default = dispatcher.settings.roles["Default"]
    try:
        check = internal_requests.check_deployment(dispatcher, default, target)
        await asyncio.wait_for(check, seconds)
    except asyncio.TimeoutError:
        return GatewayError(f"There was no answer within {seconds} seconds.", code=_TOO_SLOW)
    except GatewayError as error:
        return error
    return None


def _may_pass(error: GatewayError) -> bool:
    """A busy moment must not decide the roles for months."""
    if error.code in (UNREACHABLE, BAD_UPSTREAM):
        return False
    if error.code in (_TOO_SLOW, error_hints.BUDGET_EXCEEDED):
        return True
    return error.transient and error.headers.get("x-should-retry") != "false"


def _with_failure(search: Search, target: Target, error: GatewayError) -> Search:
    keys = {target.key}
    if error.code == UNREACHABLE:  # each further try on that resource would wait as long
        for offer in search.offers:
            if offer.resource.endpoint.identity == target.endpoint.identity:
                keys.add(offer.key)
    if error.code == error_hints.MISSING_ROLE:
        search = search._replace(forbidden=search.forbidden | keys)
    return search._replace(silent=search.silent | keys)

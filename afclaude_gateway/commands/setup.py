"""`afclaude setup`: finds deployments, lets the user choose, and saves the result."""

from __future__ import annotations

import argparse
import contextlib
import copy
import sys
import time

from afclaude_translation import catalog
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure import az, places
from ..azure.discovery import Discovery, Resource
from ..azure.sign_in import AuthMethod
from ..config import boundary, editing, loader, sources
from ..config.settings import Settings
from ..net.client import Client
from ..sending import web_search
from ..setup import generate, picker, suggestion, trials
from ..setup.draft import SettingsDraft
from ..setup.offers import Search, offers_in
from ..setup.plan import Plan
from ..setup.section import Section, place_of
from ..system import files, processes, terminal
from . import client_updates

_PROGRESS_SECONDS = 2
_BY_HAND = (
    "If you may call models but not list them, set the variables Foundry__Endpoint and "
    "Foundry__Deployment, or run `afclaude setup` at a terminal."
)
_WITH_A_KEY = "If you have only an API key, set the variable Foundry__Auth=key and try again."
_WITHOUT_AZ = (
    "az is not installed. With it (https://aka.ms/azcli), afclaude finds your deployments and "
    "needs no key. Without it, type an endpoint, a deployment and the resource's API key."
)
_KEPT_CACHE = "refreshes Claude's prompt cache during a pause, which lowers most bills"


async def run(options: argparse.Namespace) -> int:
    """Runs the setup. With `--yes` it asks nothing."""
    asks = not getattr(options, "yes", False)
    if asks and not terminal.is_interactive():
        raise GatewayError(
            "The picker needs a terminal.",
            "Set the variables Foundry__Endpoint and Foundry__Deployment, or take the defaults:\n"
            "  afclaude setup --yes",
        )
    current = loader.load(options.config, for_setup=True)
    path = editing.file_to_edit(options.config)
    may_cross = getattr(options, "cross_boundaries", False)
    plan = await _make_plan(SettingsDraft(path), current, asks, may_cross)
    _confirm(SettingsDraft(path), plan, asks)

    with editing.exclusively():
        draft = SettingsDraft(path)
        plan.carry_out(draft.section)
        settings = draft.load()
        if draft.is_changed:
            draft.save()
        _tell_result(draft, settings, plan)
        if draft.is_changed and not settings.problem:
            await client_updates.after_change_to(path, None)
    if files.get_variable("Foundry__Deployment"):
        terminal.say("The variable Foundry__Deployment still chooses the default.")
    if current.file_was_found:
        terminal.say(f"In this folder, {current.file} is used instead.")
    else:
        settings.check_usable()
    if options.command == "setup" and not draft.had_models:
        terminal.say("To start Claude Code on Foundry:\n  afclaude launch")
    return 0


async def _make_plan(draft: SettingsDraft, current: Settings, asks: bool, may_cross: bool) -> Plan:
    """Asks the questions, and tries the deployments. The draft is only read."""
    has_az = bool(processes.find_program(current.sign_in.az_path or "az", az.usual_folders()))
    # Such a variable applies to every target, and a key belongs to one resource.
    wants_key = files.get_variable("Foundry__Auth").lower() == "key"
    plan = Plan(splits_tenants=_wants_to_split(draft.section, asks))
    search = None
    if (has_az and not wants_key) or not asks:
        search = await _choose_discovered(draft, current, asks, may_cross)
    if search:
        plan = plan._replace(search=await trials.try_role_holders(draft.path, plan, search))
    else:
        plan = plan._replace(typed=await _type_and_try(draft, plan, current.sign_in.auth, has_az))
    return plan._replace(keep_cache=_choose_kept_cache(draft, plan, asks))


def _wants_to_split(section: Section, asks: bool) -> bool:
    changes = generate.split_tenants(copy.deepcopy(section))
    if not changes or not asks:
        return True
    terminal.say("Your settings lead work from one tenant to another. To keep them apart:")
    for change in changes:
        picker.show(terminal.wrap(change, "- ", "  "))
    return picker.confirm("Split them?", default=True)


def _choose_kept_cache(draft: SettingsDraft, plan: Plan, asks: bool) -> str:
    """Returns the value to write, or "". Settings that are in use get one only after a question."""
    if draft.section.has_setting("KeepCache") or files.get_variable("Foundry__KeepCache"):
        return ""
    if sources.may_be_found(draft.path):  # a project's file that had it would be refused
        return ""
    section = copy.deepcopy(draft.section)
    plan.carry_out(section)
    models = [str(targets[0].get("Model")) for targets in section.models.values()]
    if not asks or not any(map(catalog.is_claude, models)):
        return "" if draft.had_models else "claude"
    picker.show(terminal.wrap(f"\nKeepCache {_KEPT_CACHE}."))
    with contextlib.suppress(GatewayError):  # the input has ended, and the rest is worth saving
        return "claude" if picker.confirm("Turn it on?", default=True) else "false"
    return ""


def _tell_result(draft: SettingsDraft, settings: Settings, plan: Plan) -> None:
    _show_models(draft.section, settings)
    terminal.say(f"Saved to {draft.path}." if draft.is_changed else f"{draft.path} is up to date.")
    if plan.keep_cache == draft.section.others.get("KeepCache") == "claude":
        terminal.say(
            f"KeepCache is on: it {_KEPT_CACHE}. To turn it off:\n"
            "  afclaude config set KeepCache false"
        )
    for sentence in [*generate.crossings(draft.section), *_notes_on_places(settings)]:
        terminal.say(sentence)


def _notes_on_places(settings: Settings) -> list[str]:
    heads = {name: targets[0] for name, targets in settings.models.items()}
    notes = []
    if settings.boundaries:
        notes.append(boundary.describe(settings))
    tenants = {target.place.tenant for target in heads.values()} - {""}
    if len(tenants) > 1:
        notes.append(
            f"The deployments are in {len(tenants)} tenants. `setup` gives each its own models, "
            f"and keeps the roles in that of {settings.roles['Default']}. "
            "Choose another tenant's with --model."
        )
    outside = [name for name in heads if heads[name].place.is_on_azure is False]
    at_fireworks = [name for name in outside if places.is_fireworks(heads[name].model)]
    if at_anthropic := [name for name in outside if name not in at_fireworks]:
        notes.append(f"Hosted by Anthropic, and may run outside Azure: {', '.join(at_anthropic)}.")
    if at_fireworks:
        notes.append(f"Hosted by Fireworks, and run outside Azure: {', '.join(at_fireworks)}.")
    narrow = [name for name in heads if heads[name].place.is_narrow]
    searching = [name for name in narrow if catalog.is_gpt(heads[name].model)]
    if searching and not settings.boundaries:  # which allows no such search
        notes.append(web_search.bing_warning(" or ".join(searching)))
    return notes


async def _choose_discovered(
    draft: SettingsDraft, current: Settings, asks: bool, may_cross: bool
) -> Search | None:
    """Returns what was found and chosen, or None if the user is to type a target."""
    try:
        resources, discovery = await _discover(current)
    except GatewayError as error:
        if not asks:
            raise
        if current.sign_in.auth == "az":
            error.hint += f"\n{_WITH_A_KEY}"
            raise
        terminal.say(error)
        return None
    offers = offers_in(resources)
    if not offers:
        advice = suggestion.how_to_deploy(resources)
        if not resources and discovery.problems:
            advice = "Correct what was skipped above, then run `afclaude setup` again."
        if not asks:
            raise GatewayError("No deployment was found.", f"{_BY_HAND}\n{advice}")
        terminal.say(f"No deployment could be listed. {advice}\nIf you know of one, type it in.")
        return None

    regions = [resource.location for resource in resources]
    named_tenant = current.sign_in.tenant.lower()
    is_named = any(offer.place.tenant == named_tenant for offer in offers)
    search = Search(
        resources={resource.endpoint.identity for resource in resources},
        offers=offers,
        may_cross_boundaries=may_cross,
        today=time.strftime("%Y-%m-%d"),
        tenant=named_tenant if is_named else discovery.current_tenant,
        boundaries=draft.boundaries(regions, with_folders=False),
    )
    if not asks:
        return search
    usual = generate.chosen_in(draft.section, search)
    chosen = picker.choose(offers, usual, draft.boundaries(regions, with_folders=True))
    if not chosen:
        return None
    usual_keys = frozenset(offer.key for offer in usual)
    chosen_keys = frozenset(offer.key for offer in chosen)
    return search._replace(added=chosen_keys - usual_keys, declined=usual_keys - chosen_keys)


async def _discover(current: Settings) -> tuple[list[Resource], Discovery]:
    """Returns the resources, and the search that found them."""
    terminal.say("Looking for your deployments.")
    client = Client(current.app.strict_tls)
    progress = _Progress()
    discovery = Discovery(client, current.sign_in, progress.show)
    try:
        resources = await discovery.find_resources()
    finally:
        client.close()
    progress.finish()
    for problem in discovery.problems:
        terminal.say(problem)
    return resources, discovery


class _Progress:
    """One line that changes on a terminal, and elsewhere a new line every few seconds."""

    def __init__(self) -> None:
        self._line = ""
        self._shown_at = time.monotonic()

    def show(self, done: int, total: int) -> None:
        self._line = f"Searched {done} of {total} subscriptions."
        if sys.stderr.isatty():
            print(self._line, end="\r", file=sys.stderr, flush=True)
        elif done < total and time.monotonic() - self._shown_at > _PROGRESS_SECONDS:
            self._shown_at = time.monotonic()
            print(self._line, file=sys.stderr, flush=True)

    def finish(self) -> None:
        print(self._line, file=sys.stderr, flush=True)


async def _type_and_try(draft: SettingsDraft, plan: Plan, auth: AuthMethod, has_az: bool) -> JSON:
    needs_tenant = auth == "az" and has_az
    needs_key = auth == "key" and not files.get_variable("Foundry__ApiKey")
    needs_place = bool(draft.boundaries([], with_folders=True))
    if auth == "az" and not has_az:
        terminal.say(_WITHOUT_AZ)
        needs_key = True
    while True:
        target = picker.type_target(needs_tenant, needs_key, needs_place)
        try:
            if model := await trials.try_typed(draft.path, plan, target):
                target["Model"] = model
        except GatewayError as error:
            terminal.say(error)
            if not picker.confirm("Save it anyway?", default=False):
                continue
        return target


def _confirm(draft: SettingsDraft, plan: Plan, asks: bool) -> None:
    """Shows what would change in the user's own work, and raises GatewayError if they decline."""
    changes = plan.carry_out(draft.section)
    dropped = list(draft.section.unused_keys)
    if draft.loses_comments:
        dropped.append("the comments inside what is removed")
    if dropped:
        kept_in = draft.backup_path.name
        changes.append(f"Drop {', '.join(dropped)}. The old file is kept as {kept_in}.")
    if not changes or not (draft.had_models or dropped):
        return
    picker.show(f"\nChanges to {terminal.printable(draft.path)}:")
    for change in changes:
        picker.show(terminal.wrap(change, "- ", "  "))
    if asks and not picker.confirm("Save?", default=True):
        raise GatewayError("Nothing was saved.")


def _show_models(section: Section, settings: Settings) -> None:
    """Shows the models as they are in force: within a boundary, some may take others' roles."""
    rows = [["Model", "Targets", "Data processed", "Roles"]]
    for name, written in section.models.items():
        targets = settings.models.get(name) or settings.outside.get(name, [])
        place = targets[0].place if targets else place_of(written[0])
        where = str(place.boundary or "?")
        if place.is_on_azure is False:
            where += ", also outside Azure"
        if name in settings.outside and name not in settings.models:
            where += " (outside the Boundary)"
        roles = [role for role, model in settings.roles.items() if model == name]
        rows.append([name, str(len(targets or written)), where, " ".join(roles)])
    picker.show(f"\n{terminal.table(rows)}\n")

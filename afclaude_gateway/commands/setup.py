"""`afclaude setup`: finds deployments, lets the user choose, and saves the result."""

from __future__ import annotations

import argparse
import asyncio
import copy
import json
import os
import sys
import time

from afclaude_translation import catalog
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure import az
from ..azure.discovery import Discovery, Resource
from ..azure.sign_in import AuthMethod
from ..clients import connections
from ..config import loader, sources
from ..config.settings import Settings
from ..net.client import Client
from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..sending import web_search
from ..setup import generate, picker, suggestion
from ..setup.offers import offers_in
from ..setup.saving import SettingsDraft
from ..setup.section import Section, place_of
from ..system import files, processes, terminal

_TRIAL_SECONDS = 60
_PROGRESS_SECONDS = 2
_BY_HAND = (
    "If you may call models but not list them, set Foundry__Endpoint and Foundry__Deployment, "
    "or run `afclaude setup` at a terminal."
)
_WITH_A_KEY = "If you have only an API key, set Foundry__Auth=key and run this again."
_WITHOUT_AZ = (
    "az is not installed. With it (https://aka.ms/azcli), afclaude finds your deployments and "
    "needs no key. Without it, type an endpoint, a deployment and the resource's API key."
)


async def run(options: argparse.Namespace) -> int:
    """Runs the setup. With `--yes` it asks nothing."""
    asks = not getattr(options, "yes", False)
    if asks and not terminal.is_interactive():
        raise GatewayError(
            "The picker needs a terminal.",
            "Run `afclaude setup --yes`, or set Foundry__Endpoint and Foundry__Deployment.",
        )
    current = loader.load(options.config, for_setup=True)
    own_file = files.home_folder() / "config.json"
    draft = SettingsDraft(files.parse_path(options.config) if options.config else own_file)
    may_cross = getattr(options, "cross_boundaries", False)

    has_az = bool(processes.find_program(current.sign_in.az_path or "az", az.usual_folders()))
    # Such a variable applies to every target, and a key belongs to one resource.
    wants_key = files.get_variable("Foundry__Auth").lower() == "key"
    splits = _offer_to_split(draft.section, asks)
    changes = None
    if (has_az and not wants_key) or not asks:
        changes = await _choose_discovered(draft.section, current, asks, may_cross)
    if changes is None:
        target = await _type_and_try(draft, current.sign_in.auth, has_az)
        changes = generate.add_typed(draft.section, target)

    changes = splits + changes
    is_changed = draft.is_changed
    if is_changed:
        _confirm(draft, changes, asks)
        draft.save()
    _show_models(draft.section)
    terminal.say(f"Saved to {draft.path}." if is_changed else f"{draft.path} is up to date.")
    for sentence in [*generate.crossings(draft.section), *_notes_on_places(draft.section)]:
        terminal.say(sentence)
    if current.file_was_found:
        terminal.say(f"In this folder, {current.file} is used instead.")
    if files.get_variable("Foundry__Deployment"):
        terminal.say("The variable Foundry__Deployment still chooses the default.")
    if changes:
        for client in connections.connected_clients():
            terminal.say(f"To bring {client} up to date, run:\n  afclaude connect {client}")
    return 0


def _offer_to_split(section: Section, asks: bool) -> list[str]:
    """Returns the changes that keep tenants apart, if the user wants them."""
    changes = generate.split_tenants(copy.deepcopy(section))
    if changes and asks:
        terminal.say("Your settings lead work from one tenant to another. To keep them apart:")
        for change in changes:
            picker.show(terminal.wrap(change, "- ", "  "))
        if not picker.confirm("Split them?", default=True):
            return []
    return generate.split_tenants(section)


def _notes_on_places(section: Section) -> list[str]:
    heads = {name: targets[0] for name, targets in section.models.items()}
    notes = []
    tenants = {place_of(target).tenant for target in heads.values()} - {""}
    default = section.default_model()
    if len(tenants) > 1 and default:
        notes.append(
            f"The deployments are in {len(tenants)} tenants. `setup` gives each its own models, "
            f"and keeps the roles in that of {default}. Choose another tenant's with --model."
        )
    if outside := [name for name in heads if place_of(heads[name]).is_on_azure is False]:
        notes.append(f"Hosted by Anthropic, and may run outside Azure: {', '.join(outside)}.")
    narrow = [name for name in heads if place_of(heads[name]).is_narrow]
    if searching := [name for name in narrow if catalog.is_gpt(str(heads[name].get("Model")))]:
        notes.append(web_search.bing_warning(" or ".join(searching)))
    return notes


async def _choose_discovered(
    section: Section, current: Settings, asks: bool, may_cross: bool
) -> list[str] | None:
    """Updates the section and returns the changes, or None if the user is to type a target."""
    try:
        resources, is_complete = await _discover(current)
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
        if not resources and not is_complete:
            advice = "Correct what was skipped above, then run `afclaude setup` again."
        if not asks:
            raise GatewayError("No deployment was found.", f"{_BY_HAND}\n{advice}")
        terminal.say(f"No deployment could be listed. {advice}\nIf you know of one, type it in.")
        return None
    chosen = generate.default_choice(section, offers)
    if asks:
        chosen = picker.choose(offers, chosen)
        if not chosen:
            return None
    searched = {resource.endpoint.identity for resource in resources}
    search = generate.Search(searched, offers, chosen, may_cross, time.strftime("%Y-%m-%d"))
    return generate.update(section, search)


async def _discover(current: Settings) -> tuple[list[Resource], bool]:
    """Returns the resources, and whether nothing was skipped."""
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
    return resources, not discovery.problems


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


async def _type_and_try(draft: SettingsDraft, auth: AuthMethod, has_az: bool) -> JSON:
    needs_tenant = auth == "az" and has_az
    needs_key = auth == "key" and not files.get_variable("Foundry__ApiKey")
    if auth == "az" and not has_az:
        terminal.say(_WITHOUT_AZ)
        needs_key = True
    while True:
        target = picker.type_target(needs_tenant, needs_key)
        try:
            await _try_target(draft, target)
        except GatewayError as error:
            terminal.say(error)
            if not picker.confirm("Save it anyway?", default=False):
                continue
        return target


async def _try_target(draft: SettingsDraft, target: JSON) -> None:
    written = {**draft.section.others, "Models": {"typed": [target]}}
    sections = sources.parse_sections(draft.path, json.dumps({"Foundry": written}))
    environment = {name: value for name, value in os.environ.items() if not _chooses_models(name)}
    settings = loader.build(sources.SettingsFile(draft.path, False, sections), environment)
    terminal.say(f"Trying {settings.models['typed'][0]}.")
    with Dispatcher(settings) as dispatcher:
        try:
            await asyncio.wait_for(
                internal_requests.check_deployment(dispatcher, "typed"), _TRIAL_SECONDS
            )
        except asyncio.TimeoutError:
            raise GatewayError(f"There was no answer within {_TRIAL_SECONDS} seconds.") from None
    if model := dispatcher.deployments.model_of(settings.models["typed"][0]):
        target["Model"] = model


def _chooses_models(variable: str) -> bool:
    return variable.lower().startswith(("foundry__deployment", "foundry__model", "foundry__roles"))


def _confirm(draft: SettingsDraft, changes: list[str], asks: bool) -> None:
    """Shows what would change in the user's own work, and raises GatewayError if they decline."""
    dropped = list(draft.section.unused_keys)
    if draft.has_comments:
        dropped.append("the comments")
    if dropped:
        kept_in = draft.backup_path.name
        changes = [*changes, f"Drop {', '.join(dropped)}. The old file is kept as {kept_in}."]
    if not changes or not (draft.had_models or dropped):
        return
    picker.show(f"\nChanges to {terminal.printable(draft.path)}:")
    for change in changes:
        picker.show(terminal.wrap(change, "- ", "  "))
    if asks and not picker.confirm("Save?", default=True):
        raise GatewayError("Nothing was saved.")


def _show_models(section: Section) -> None:
    rows = [["Model", "Targets", "Data processed", "Roles"]]
    for name, targets in section.models.items():
        roles = [role for role, model in section.roles.items() if model == name]
        boundary = place_of(targets[0]).boundary or "?"
        rows.append([name, str(len(targets)), str(boundary), " ".join(roles)])
    picker.show(f"\n{terminal.table(rows)}\n")

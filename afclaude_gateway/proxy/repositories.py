"""Applies the settings files of the folder in which a client runs.

A `Boundary` there holds. A file that chooses other models is followed as far as
`config.found_file` trusts it.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..azure import places
from ..azure.places import Obstacle
from ..config import boundary, loader, sources
from ..config.settings import Settings, Target
from ..config.tree import Entry
from ..sessions import client_folders, signs
from ..sessions.session import Session
from ..system import files
from ..system.tables import remember

_CACHE_SECONDS = 1
_MAX_CACHED_FOLDERS = 64
_RECENT_SECONDS = 600  # Claude Code asks for the token at its start, and after five minutes
_RUNS_IN_A_FOLDER = re.compile(r"claude-cli/\S+ \(\w+, (?!claude-desktop)")
_USE_LAUNCH = "In that folder, use `afclaude launch` or `afclaude exec codex`."


class _Project(NamedTuple):
    """What the files of a folder say."""

    boundaries: tuple[Entry, ...] = ()
    settings: Settings | None = None  # if one chooses models


class Repositories:
    """Finds the settings for each request."""

    def __init__(self, is_service: bool, known_files: Sequence[Path] = ()) -> None:
        """`known_files` have had their say on the models, in the gateway's own settings."""
        self._is_service = is_service
        self._known_files = known_files
        self._found: dict[Path, tuple[float, _Project]] = {}

    async def settings_for(
        self, request: ClientRequest, session: Session, own: Settings
    ) -> Settings:
        """Returns the settings by which to serve a request, or raises GatewayError."""
        try:
            folders = self._folders(request, session, own)
            projects = [await self._project_in(folder) for folder in folders]
            if signs.is_title(request) and not session.folder:
                self._check_title(request, session, projects, own)
            settings = _with_models_of(projects, request, own)
            entries = [entry for project in projects for entry in project.boundaries]
            return boundary.confine(settings, boundary.parse(entries, own.regions))
        except GatewayError as error:
            raise error.without_retry() from None

    def _check_title(
        self, request: ClientRequest, session: Session, projects: list[_Project], own: Settings
    ) -> None:
        """A title names no folder. The note of its client's may be missing, as on a full disk."""
        has_settings = any(each != _Project() for each in projects)
        is_before_turn = request.is_from_claude_code and session.turn_at == -math.inf
        has_choice = own.has_several_places or own.outside
        if has_settings or (self._is_service and is_before_turn and has_choice):
            raise GatewayError("A title was not sent, since the place of its work is not known.")

    def _folders(self, request: ClientRequest, session: Session, own: Settings) -> list[Path]:
        """Returns the folder in which the client runs, or else each in which it may."""
        if session.folder:
            return [session.folder]
        if not self._is_service:  # it has the settings of the folder in which it was started
            return []
        if stated := session.stored["folder"]:
            resources = {own.models[name][0].endpoint.identity for name in own.chat_models}
            if len(resources) > 1 or own.has_several_places:
                raise GatewayError(
                    f"afclaude cannot see whether an afclaude.config.json in {stated[:200]} "
                    "chooses a place for this work.",
                    f"Run `afclaude token` once in that folder. Or: {_USE_LAUNCH}",
                    code="settings",
                )
            return []
        if _RUNS_IN_A_FOLDER.match(request.headers.get("user-agent", "")):
            return client_folders.noted_within(_RECENT_SECONDS)
        return []

    async def _project_in(self, folder: Path) -> _Project:
        read_at, project = self._found.get(folder, (float("-inf"), _Project()))
        if time.monotonic() - read_at < _CACHE_SECONDS:
            return project
        paths = sources.project_files_for(folder)
        if not paths:  # looking for a file is quick, and reading one is not
            return _Project()
        project = _Project(sources.boundaries_in(paths))
        unknown = [path for path in paths if path not in self._known_files]
        path = sources.file_that_chooses_models(unknown)
        if path:
            project = project._replace(settings=await loader.load_for_use(lambda: _load(path)))
        remember(self._found, folder, (time.monotonic(), project), _MAX_CACHED_FOLDERS)
        return project


def _load(path: Path) -> Settings:
    """Of the service's variables, those that choose models describe the user's own."""
    try:
        own = sources.own_file(files.home_folder())
    except GatewayError:  # the service runs on its last good settings
        own = sources.SettingsFile(None, False, sources.parse_sections(path, ""))
    found = sources.as_found(path, own)
    names = ["AFClaude__Home", "AFClaude__AzPath"]
    if "endpoint" not in found.sections["foundry"].children():
        names.append("Foundry__Endpoint")
    return loader.build(found, {name: files.get_variable(name) for name in names})


def _with_models_of(projects: list[_Project], request: ClientRequest, own: Settings) -> Settings:
    choosers = [each.settings for each in projects if each.settings and not each.settings.is_empty]
    followed = [_follow(theirs, own) for theirs in choosers]
    followed = [settings for settings in followed if settings is not own]
    if not followed:
        return own
    settings = followed[0]
    if len(followed) < len(projects) or any(each.file != settings.file for each in followed):
        raise GatewayError(
            f"This request names no folder, and {settings.file} may choose its models.",
            _USE_LAUNCH,
        )
    _check_choice_is_kept(request.model, settings, own)
    return settings


def _follow(theirs: Settings, own: Settings) -> Settings:
    """Returns a project's models, which also stand in for the names that the client has."""
    twins = {target.endpoint.identity: target for target in own.targets}
    if any(target.endpoint.identity not in twins for target in theirs.unlisted_targets):
        theirs.check_usable()
    if not theirs.models:
        theirs.check_usable()

    def with_own_sign_in(target: Target) -> Target:
        twin = twins.get(target.endpoint.identity)
        if twin is None:  # Azure lists it
            listed = target.sign_in
            sign_in = own.sign_in._replace(tenant=listed.tenant, subscription=listed.subscription)
            return target._replace(sign_in=sign_in._replace(cloud=listed.cloud))
        return target._replace(sign_in=twin.sign_in, headers=twin.headers, is_unlisted=False)

    models = theirs.with_each_target(with_own_sign_in).models
    stand_ins = {}
    is_all_there = True
    for name in own.chat_models:
        wanted = _counterpart(name, own, theirs)
        if all(_is_among(target, theirs.models[wanted]) for target in own.models[name]):
            models[name] = own.models[name]
        else:
            stand_ins[name.lower()] = wanted
            is_all_there = False
    if is_all_there:
        return own
    for name, model in own.stand_ins.items():
        stand_ins.setdefault(name, stand_ins.get(model.lower(), model))
    followed = own._replace(
        models=models, roles=theirs.roles, stand_ins=stand_ins, file=theirs.file, boundaries=()
    )
    return boundary.confine(followed._replace(outside=theirs.outside), own.boundaries)


def _counterpart(name: str, own: Settings, theirs: Settings) -> str:
    """Returns the project's model for one of the user's. A client asks for a role's by itself."""
    namesake = theirs.find_model(name)
    for role, holder in own.roles.items():
        if holder == name and role in theirs.roles:
            place = theirs.models[theirs.roles[role]][0].chosen_place
            if namesake and theirs.keeps_place(place, namesake):
                return namesake
            return theirs.roles[role]
    return namesake or theirs.guess_model(name)


def _check_choice_is_kept(asked: str, followed: Settings, own: Settings) -> None:
    """A project chooses in place of the roles. It cannot widen a model that the user picked."""
    picked = own.model_named(asked)
    stand_in = followed.stand_in_for(asked)
    if picked is None or stand_in is None or picked in own.roles.values():
        return
    place = own.models[picked][0].chosen_place
    destination = followed.models[stand_in][0].place._replace(resource=place.resource)
    obstacle = places.obstacle_for_conversation(place, destination)
    if place.is_narrow and obstacle in (Obstacle.BOUNDARY, Obstacle.UNKNOWN):
        raise GatewayError(
            f"You chose {picked}, and {followed.file} sends the work to {stand_in}, which "
            f"{obstacle.value}.",
            "Choose your default model to follow that file.",
            code="settings",
        )


def _is_among(usual: Target, wanted: list[Target]) -> bool:
    """Returns whether one of the user's targets lies where the file would send the work."""
    is_named = any(each.endpoint.identity == usual.endpoint.identity for each in wanted)
    obstacle = places.obstacle_for_conversation(wanted[0].place, usual.place)
    return is_named and obstacle in (None, Obstacle.UNKNOWN)

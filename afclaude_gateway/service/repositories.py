"""Keeps a connected client's work away from the user's default, where its repository says so.

If the settings file of the client's folder would send the work to another place, that file is
followed, but only to resources that the user's own settings list too. Otherwise the request stops.
"""

from __future__ import annotations

import asyncio
import time
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..azure import places
from ..config import loader, sources
from ..config.settings import Settings, Target
from ..sessions.session import Session
from ..system import files
from ..system.tables import remember

_WAIT_FOR_FOLDER_SECONDS = 2
_POLL_SECONDS = 0.02
_CACHE_SECONDS = 1
_MAX_CACHED_FOLDERS = 64
_HINT = (
    "A connected client follows such a file only to resources that your own settings list too. "
    "In this folder, use `afclaude launch` or `afclaude exec codex`."
)


class _Waited:
    """Whether a session has waited once for its folder."""

    has_waited = False


class Repositories:
    """Finds the settings for each request of the service."""

    def __init__(self) -> None:
        self._found: dict[Path, tuple[float, Settings | None]] = {}

    async def settings_for(
        self, request: ClientRequest, session: Session, own: Settings
    ) -> Settings:
        """Returns the settings by which to serve a request, or raises GatewayError."""
        folder = await _folder_of(request, session)
        theirs = self._settings_in(folder) if folder else None
        if theirs is None or not theirs.models:
            return own
        wanted = theirs.models[theirs.resolve(request.model)]
        usual = own.models[own.resolve(request.model)]
        if all(_is_among(target, wanted) for target in usual):
            return own
        listed = {target.endpoint.identity: target for target in own.targets}
        for target in wanted:
            if target.endpoint.identity not in listed:
                message = f"{theirs.file} sends this work to {target.endpoint.origin}."
                raise GatewayError(message, _HINT, code="settings").without_retry()

        def with_own_sign_in(target: Target) -> Target:
            twin = listed[target.endpoint.identity]
            return target._replace(sign_in=twin.sign_in, headers=twin.headers)

        chain = [with_own_sign_in(target) for target in wanted]
        name = theirs.resolve(request.model)
        return own._replace(models={name: chain}, roles={"Default": name}, file=theirs.file)

    def _settings_in(self, folder: Path) -> Settings | None:
        read_at, settings = self._found.get(folder, (float("-inf"), None))
        if time.monotonic() - read_at < _CACHE_SECONDS:
            return settings
        path = sources.project_file_for(folder)
        settings = _load(path) if path else None
        if settings:  # looking for a file is quick, and reading one is not
            remember(self._found, folder, (time.monotonic(), settings), _MAX_CACHED_FOLDERS)
        return settings


async def _folder_of(request: ClientRequest, session: Session) -> Path | None:
    """Claude Code asks for a title, with the user's words, a moment before it names the folder."""
    waited = session.facts_of(_Waited)
    if session.id and request.is_from_claude_code:
        deadline = time.monotonic() + _WAIT_FOR_FOLDER_SECONDS
        while not (session.folder or waited.has_waited) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        waited.has_waited = True
    return session.folder


def _load(path: Path) -> Settings:
    """The service's variables describe the user's own resources, so few of them apply."""
    try:
        own = sources.own_file(files.home_folder())
    except GatewayError:  # the service runs on its last good settings
        own = sources.SettingsFile(None, False, sources.parse_sections(path, ""))
    found = sources.as_found(path, own)
    has_endpoint = "endpoint" in found.sections["foundry"].children()
    endpoint = (
        {} if has_endpoint else {"Foundry__Endpoint": files.get_variable("Foundry__Endpoint")}
    )
    return loader.build(found, endpoint)


def _is_among(usual: Target, wanted: list[Target]) -> bool:
    """Returns whether one of the user's targets lies where the file would send the work."""
    is_named = any(each.endpoint.identity == usual.endpoint.identity for each in wanted)
    return is_named and not places.obstacle(wanted[0].place, usual.place, must_be_sure=False)

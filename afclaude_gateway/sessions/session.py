"""One record for each conversation, and the one table of them.

A request is read once, by `Sessions.read`. Every feature takes the session, the kind and the folder
from there, and keeps its own facts on the session: with `facts_of` for as long as the gateway runs,
or with `edit` for good. What is stored must hold no content.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from afclaude_translation.model import ClientRequest

from ..system import files, repository
from ..system.tables import remember
from . import client_folders, folders, kinds, session_files
from .kinds import Kind, Outline

T = TypeVar("T")
_SAVE_SECONDS = 0.1


class Session:
    """One conversation. A request that names none has one to itself, with no id."""

    def __init__(
        self, session_id: str = "", on_edit: Callable[[Session], None] = lambda session: None
    ) -> None:
        self.id = session_id
        self.folder: Path | None = None  # where its client runs, if that can be looked at
        self.turn_at = -math.inf  # when its latest turn was given a model, or stopped
        self.project = ""
        self.last_turn: Outline | None = None
        self.stored = session_files.empty_record()
        self.stamp: tuple[int, ...] = ()  # of its file, when that was last read or written
        self._on_edit = on_edit
        self._facts: dict[type, object] = {}

    def facts_of(self, feature: type[T]) -> T:
        """Returns this session's own instance of a feature's class."""
        if feature not in self._facts:
            self._facts[feature] = feature()
        return cast(T, self._facts[feature])

    def edit(self) -> session_files.Record:
        """Returns the stored part, and has it saved in a moment."""
        self._on_edit(self)
        return self.stored


class Sessions:
    """The sessions that a gateway has served lately. The files have the rest."""

    def __init__(self, default_project: str = "", may_look_at_folders: bool = True) -> None:
        """The default is for a session that names no folder. Remote clients' are not looked at."""
        self._default_project = default_project
        self._may_look_at_folders = may_look_at_folders
        self.home = files.home_folder()  # the status line reads no settings file
        self._recent: dict[str, Session] = {}
        self._unsaved: dict[str, Session] = {}
        self._saving: asyncio.TimerHandle | None = None

    def read(self, request: ClientRequest) -> tuple[Session, Kind]:
        """Returns the session and the kind of a client's request, and notes what it tells."""
        session = self.find(request.session)
        kind = kinds.kind_of(request, session.last_turn)
        if kind is Kind.TURN and session.id:
            session.last_turn = Outline.of(request)
            session.edit()["turns"] += 1
        if self._may_look_at_folders:
            self._note_folder(session, kind, folders.stated_folder(request))
        return session, kind

    def _note_folder(self, session: Session, kind: Kind, stated: str) -> None:
        """A subagent may run in a folder of its own, and still belongs to its session's."""
        known = session.stored["folder"]
        if stated and stated != known and (kind is Kind.TURN or not known):
            session.edit()["folder"] = stated
        name = session.stored["folder"]
        if not name or session.folder == Path(name):
            return
        had_folder = session.folder is not None
        session.folder = Path(name) if client_folders.is_safe_to_look_at(name) else None
        if session.folder and session.id and not had_folder:
            session.project = repository.name_of(session.folder)

    def with_turn_since(self, moment: float, folder: Path | None) -> list[Session]:
        """Returns the sessions of a folder that have had a turn since a moment."""
        recent = [each for each in self._recent.values() if each.turn_at >= moment]
        return [each for each in recent if each.folder == folder]

    def find(self, session_id: str) -> Session:
        """Returns the session with an id, with whatever another gateway has stored about it."""
        session = self._recent.get(session_id)
        if session is None:
            session = Session(session_id, self._save_soon)
            session.project = self._default_project
        if session_id:
            remember(self._recent, session_id, session)
            self._load(session)
        return session

    def save(self) -> None:
        """Writes the edits now. Otherwise they wait a moment, to share a write with others."""
        if self._saving:
            self._saving.cancel()
        self._saving = None
        while self._unsaved:
            _, session = self._unsaved.popitem()
            session_files.write(self.home, session.id, session.stored)
            session.stamp = session_files.stamp_of(self.home, session.id)

    def _load(self, session: Session) -> None:
        stamp = session_files.stamp_of(self.home, session.id)
        if stamp and stamp != session.stamp and session.id not in self._unsaved:
            session.stored = session_files.read(self.home, session.id)
            session.stamp = stamp

    def _save_soon(self, session: Session) -> None:
        if not session.id:
            return
        self._load(session)
        self._unsaved[session.id] = session
        if self._saving is None:
            self._saving = asyncio.get_running_loop().call_later(_SAVE_SECONDS, self.save)

"""Keeps the record of where each conversation is, and finds that of one that comes without."""

from __future__ import annotations

from collections.abc import Sequence

from afclaude_translation.model import ClientRequest

from ..azure import places
from ..config.settings import Settings
from ..sessions import session_files, signs
from ..sessions.session import Session, Sessions
from ..sessions.whereabouts import Whereabouts

STAYS = "stays on"  # how the status line says that a conversation did not follow its client


class _Opening:
    """What was last stored under the hash of a session's first message."""

    def __init__(self) -> None:
        self.noted: tuple[str, session_files.Whereabouts] | None = None


def place(session: Session, settings: Settings, model: str) -> None:
    """Notes that the user has put a conversation on a model."""
    _store(session, Whereabouts.of(settings, model).to_record())


def note_current(session: Session, settings: Settings, model: str) -> None:
    """Notes a turn that the client has sent to a narrower place by itself."""
    current = Whereabouts.of(settings, model).to_record()
    if session.stored["current"] != current:
        session.edit()["current"] = current


def inherit(session: Session, possible: Sequence[session_files.Whereabouts]) -> None:
    """Places a session where it may have come from, if one such place lies within all of them."""
    known = list(filter(None, map(Whereabouts.from_record, possible)))
    if len(known) < len(possible):
        return
    for each in known:
        if not any(places.obstacle_for_conversation(other.place, each.place) for other in known):
            _store(session, each.to_record())
            return


def recover(
    sessions: Sessions, session: Session, request: ClientRequest, settings: Settings
) -> None:
    """Places a copy of another session where that is, and one of version 0.2 by who answered it."""
    if session.stored["placed"]["model"]:
        return
    if parent := signs.parent_of(request):
        inherit(session, [sessions.find(parent).stored["current"]])
    elif not signs.has_history(request):
        return
    elif answers := session.stored["answers"]:
        models = [model for model in map(settings.find_model, answers) if model]
        if len(models) == len(answers):
            inherit(session, [Whereabouts.of(settings, model).to_record() for model in models])
    elif request.is_main_thread:
        opening = signs.opening_of(request)
        inherit(session, session_files.places_of_opening(sessions.home, opening))


def note_opening(sessions: Sessions, session: Session, request: ClientRequest) -> None:
    """Lets `recover` place a copy. Unlike Codex, Claude Code does not say what it has copied."""
    if request.dialect != "messages":
        return
    opening = session.facts_of(_Opening)
    latest = (signs.opening_of(request), session.stored["current"])
    if opening.noted != latest:
        opening.noted = latest
        session_files.note_opening(sessions.home, *latest)


def is_sent_again(session: Session, request: ClientRequest) -> bool:
    """Takes a turn that is to be stopped. Returns True if the user has now repeated such a turn."""
    words, prompt = signs.words_and_prompt(request)
    earlier = session.stored["stopped"]
    if earlier[:1] == [words] and earlier[1:] != [prompt]:
        return True
    session.edit()["stopped"] = [words, prompt]
    return False


def _store(session: Session, placed: session_files.Whereabouts) -> None:
    stored = session.stored
    if stored["placed"] != placed or stored["current"] != placed or stored["stopped"]:
        record = session.edit()
        record["placed"] = placed
        record["current"] = placed
        record["stopped"] = []
        if record["warning"].startswith(STAYS):
            record["warning"] = ""

"""Tells a model that the user has chosen from one that their client asks for by itself."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Optional

from afclaude_translation.model import ClientRequest

from ..config.settings import Settings
from ..sessions import options, signs
from ..sessions.kinds import HINT_HEADER
from ..sessions.session import Session

# Returns the command line of the program that sent a request, or None if that is not known.
ReadArguments = Callable[[], Awaitable[Optional[list[str]]]]

# An editor or an app makes up a command line from its own last choice, for any conversation.
_STARTED_BY_AN_APP = re.compile(r"claude-cli/\S+ \(\w+, claude-")
_CODEX_IN_A_TERMINAL = re.compile("codex.(tui|cli)")


async def no_arguments() -> None:
    """Stands for `ReadArguments` where no program has sent the request."""


class _Asked:
    """The name that a session's latest turn asked for."""

    name = ""


class UsersWord:
    """Knows the signs of a choice in Claude Code and in Codex."""

    def __init__(self) -> None:
        self.child_arguments: list[str] | None = None  # of the one client that a gateway serves
        self.last_typed = ""  # what followed the latest `/model` that a request has shown

    def has_just_set(self, request: ClientRequest, asked: str, settings: Settings) -> bool:
        """Returns whether Claude Code's history ends with a `/model` for the model it asks for."""
        names = signs.names_just_chosen(request)
        if names:
            self.last_typed = names[-1]
        return any(_means(name, asked, settings) for name in names)

    def note_turn(self, request: ClientRequest, session: Session) -> None:
        """Takes each turn. A command line speaks only of the conversation that it opened."""
        session.facts_of(_Asked).name = request.model
        if self.child_arguments:
            self.child_arguments = []

    async def is_for(
        self,
        request: ClientRequest,
        session: Session,
        read_arguments: ReadArguments,
        settings: Settings,
    ) -> bool | None:
        """Takes a turn, and returns whether the user chose its model. None is "cannot tell"."""
        earlier = session.facts_of(_Asked).name
        arguments = self.child_arguments
        self.note_turn(request, session)
        is_in_a_terminal = _CODEX_IN_A_TERMINAL.match(request.headers.get("originator", ""))
        if is_in_a_terminal and earlier not in ("", request.model):
            return True  # there a resumed chat keeps its model, so only `/model` changes it
        if _STARTED_BY_AN_APP.match(request.headers.get("user-agent", "")):
            return False

        if arguments is None and (request.is_from_codex or HINT_HEADER in request.headers):
            arguments = await read_arguments()
        if arguments is None:
            return None
        named = options.model_for_resume(arguments)
        if named and _means(named, settings.guess_model(request.model), settings):
            return True
        return False if request.is_from_claude_code else None


def _means(name: str, model: str, settings: Settings) -> bool:
    found = settings.stand_in_for(name) or settings.find_model(name)
    return model == (found or settings.model_for_stock_name(name))

"""Chooses the model for a request, so that its conversation stays where its user put it.

A conversation is *placed* by its first turn, and again whenever its user chooses a model. That is
stored with its session. Clients ask for other models by themselves: for a role, and for the default
after a resume. One rule covers all of it:

- A request gets the model that it asks for, if that keeps the conversation's place.
- If not, the conversation's own model does the work. A turn stops instead, unless it is known that
  the user did not choose the other model, and their status line shows who answers.
- Where the place is not known, only a model that lies within every place will do.

A request with no session is a script's, and is where its caller put it.
"""

from __future__ import annotations

import asyncio
import math
import time
from typing import NamedTuple

from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.jsonutil import without
from afclaude_translation.model import ClientRequest

from ..azure import places
from ..azure.places import Place
from ..config.settings import Settings, crossing_targets
from ..recovery.error_hints import OTHER_PLACE
from ..sessions import signs
from ..sessions.kinds import HINT_HEADER, Kind, is_own_check
from ..sessions.session import Session, Sessions
from ..sessions.whereabouts import Whereabouts
from ..state.deployments import Deployments
from ..status.notices import Notices
from . import placing
from .users_word import ReadArguments, UsersWord

_TITLE_SECONDS = 10  # for which a request waits for its turn, which a hook may hold up
_SIDE_CALL_SECONDS = 2
_JUST_BEFORE_SECONDS = 1
_POLL_SECONDS = 0.02


class Choice(NamedTuple):
    """The model that serves a request."""

    model: str
    place: Place | None = None  # which its fallbacks must keep, unless the user chose the model


class Asking(NamedTuple):
    """A client's request, with all that decides its model."""

    request: ClientRequest
    session: Session
    kind: Kind
    settings: Settings
    read_arguments: ReadArguments


class ModelChoice:
    """Applies the rule above."""

    def __init__(self, deployments: Deployments, sessions: Sessions, notices: Notices) -> None:
        self.users_word = UsersWord()
        self._deployments = deployments
        self._sessions = sessions
        self._notices = notices

    async def wait_for_turn(
        self, request: ClientRequest, session: Session, kind: Kind, needs_folder: bool
    ) -> None:
        """Holds back a side call until the turn that it belongs to has said where the work is."""
        is_title = signs.is_title(request)
        is_early = kind is Kind.SIDE_CALL and not session.stored["placed"]["model"]
        if not session.id or not (is_title or is_early) or signs.is_model_check(request):
            return
        needs_folder = needs_folder or is_title  # a `Boundary` there holds on every gateway
        lacks_folder = needs_folder and request.is_from_claude_code and not session.stored["folder"]
        if not lacks_folder and not self._deployments.settings.has_several_places:
            return

        def with_turn() -> list[Session]:
            if request.dialect == "responses":  # Codex gives a title a session of its own
                return self._sessions.with_turn_since(since - _TITLE_SECONDS, session.folder)
            return [session] if session.turn_at >= since else []

        since = time.monotonic() - _JUST_BEFORE_SECONDS
        deadline = time.monotonic() + (_TITLE_SECONDS if is_title else _SIDE_CALL_SECONDS)
        if request.dialect == "responses":
            await asyncio.sleep(_JUST_BEFORE_SECONDS)  # or it could find only another's turn
        while not with_turn() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if request.dialect == "responses":
            placing.inherit(session, [each.stored["current"] for each in with_turn()])

    async def choose(self, asking: Asking) -> Choice:
        """Returns the model for a request, or raises GatewayError."""
        request, session, kind, settings, _ = asking
        if not _is_in_conversation(request):
            return Choice(self._find_model(request, settings))
        placing.recover(self._sessions, session, request, settings)
        asked = self._model_asked_for(asking)
        if kind is not Kind.SUBAGENT and self.users_word.has_just_set(request, asked, settings):
            placing.place(session, settings, asked)
        if is_own_check(request):
            asked = self._model_for_own_check(asking, asked)
        if kind is not Kind.TURN:
            return self._choose_for_side_work(asking, asked)
        choice = await self._choose_for_turn(asking, asked)
        placing.note_opening(self._sessions, session, request)
        return choice

    def _model_asked_for(self, asking: Asking) -> str:
        """A client may ask for a name that only its makers have, for work that it does unasked."""
        request, session, kind, settings, _ = asking
        if stand_in := settings.stand_in_for(request.model):
            return stand_in
        try:
            return self._find_model(request, settings)
        except GatewayError:
            own = own_model(session, settings)
            if kind is Kind.TURN or own is None:
                raise
            return own

    def _model_for_own_check(self, asking: Asking, asked: str) -> str:
        """Claude Code wrote its check of a call for Claude. Alone, it has no other model."""
        settings = asking.settings
        candidates = [asked]
        if own := own_model(asking.session, settings):
            place = Whereabouts.of(settings, own).place
            beside = [name for name in settings.chat_models if settings.keeps_place(place, name)]
            candidates = [name for name in (asked, own, *beside) if name in beside]
        for model in candidates:
            if self._deployments.may_be_claude(settings.models[model][0]):
                return model
        return asked

    def _find_model(self, request: ClientRequest, settings: Settings) -> str:
        if found := settings.find_model(request.model, self._deployments.model_of):
            return found
        if request.dialect == "embeddings" and not settings.outside_error(request.model):
            _check_fallback(request.model, settings.guess_model(request.model), settings)
        model = settings.resolve(request.model)
        is_expected = settings.stand_in_for(request.model) or not request.model
        if not is_expected and not (request.is_from_claude_code and _is_stock(request, settings)):
            self._notices.tell(
                f"No model is named {quote(request.model)}, so {model} answered. "
                "`afclaude models` lists the names."
            )
        return model

    def _choose_for_side_work(self, asking: Asking, asked: str) -> Choice:
        request, session, kind, settings, _ = asking
        current = Whereabouts.from_record(session.stored["current"])
        if current is None:
            if session.turn_at > -math.inf:  # its turn was stopped, and it has the same words
                raise _unknown_place_error(asked, kind)
            if not settings.has_several_places:
                return Choice(asked)
            if _names_its_own_model(asking, asked):
                if HINT_HEADER not in request.headers:  # a short first turn looks the same
                    placing.place(session, settings, asked)
                return Choice(asked)
            if safe := _within_every_place(settings, asked):
                return Choice(safe, Whereabouts.of(settings, safe).place)
            raise _unknown_place_error(asked, kind)
        if settings.keeps_place(current.place, asked):
            return _choice_within(current, asked, session, settings)
        own = own_model(session, settings)
        if own is None:
            raise _other_place_error(current, asked, settings, kind)
        self._notices.tell(f"{own} does the work of {asked}, which is in another place.")
        return _choice_within(current, own, session, settings)

    async def _choose_for_turn(self, asking: Asking, asked: str) -> Choice:
        request, session, kind, settings, _ = asking
        placed = Whereabouts.from_record(session.stored["placed"])
        if _needs_no_word(placed, asked, request, settings):
            self.users_word.note_turn(request, session)
            placing.place(session, settings, asked)
            return Choice(asked)

        is_chosen = await self.users_word.is_for(request, session, asking.read_arguments, settings)
        is_inside = placed is not None and settings.keeps_place(placed.place, asked)
        is_narrower = placed is not None and not _leaves(placed, asked, settings)
        takes_nothing_along = not signs.has_history(request) and HINT_HEADER not in request.headers
        if is_chosen or (is_chosen is None and (is_narrower or takes_nothing_along)):
            placing.place(session, settings, asked)
            return Choice(asked)
        if placed and is_inside:
            if is_narrower:
                placing.note_current(session, settings, asked)
            return _choice_within(placed, asked, session, settings)

        own = own_model(session, settings)
        if placed and own and is_chosen is False and request.is_from_claude_code:
            self._notices.warn(
                f"A conversation stays on {own}, where it was. Claude Code asked for {asked}, "
                f"which is in another place. To move it there, type: /model {asked}",
                session,
                f"{placing.STAYS} {own}. To move it: /model {asked}",
            )
            return _choice_within(placed, own, session, settings)
        if placing.is_sent_again(session, request):
            placing.place(session, settings, asked)
            return Choice(asked)
        if placed is None:
            raise _unknown_place_error(asked, kind)
        raise _other_place_error(placed, asked, settings, kind)


def _is_in_conversation(request: ClientRequest) -> bool:
    """Other clients may name a session too, but ask only for what their user has chosen."""
    if request.dialect == "embeddings" or signs.is_model_check(request):
        return False
    is_codex = request.is_from_codex or bool(request.codex_metadata)
    return bool(request.session) and (is_codex or "x-claude-code-session-id" in request.headers)


def _is_stock(request: ClientRequest, settings: Settings) -> bool:
    return settings.model_for_stock_name(request.model) is not None


def _leaves(whereabouts: Whereabouts, model: str, settings: Settings) -> bool:
    destination = settings.models[model][0].place
    return places.obstacle_for_conversation(whereabouts.place, destination) is not None


def _needs_no_word(
    placed: Whereabouts | None, asked: str, request: ClientRequest, settings: Settings
) -> bool:
    """Returns whether a turn may place its conversation, whoever has chosen its model."""
    if placed is None:
        is_new = not signs.has_history(request)
        return is_new or not settings.has_several_places or _is_within_every_place(settings, asked)
    if _leaves(placed, asked, settings):
        return False
    if asked == placed.model:
        return True
    there = Whereabouts.of(settings, asked).place
    is_same_place = not places.obstacle_for_conversation(there, placed.place)
    return is_same_place and not crossing_targets(settings.models[asked])


def own_model(session: Session, settings: Settings) -> str | None:
    """Returns the model of a session's latest turn, if that is still where it was."""
    current = Whereabouts.from_record(session.stored["current"])
    if current is None:
        return None
    model = settings.model_named(current.model) or settings.stand_in_for(current.model)
    return model if model and not _leaves(current, model, settings) else None


def _choice_within(
    whereabouts: Whereabouts, model: str, session: Session, settings: Settings
) -> Choice:
    """The user listed the fallbacks of the model that they chose, and those of its roles."""
    is_chosen = model == session.stored["placed"]["model"] == whereabouts.model
    if is_chosen or settings.is_role_that_stands(whereabouts.place, model):
        return Choice(model)
    return Choice(model, whereabouts.place)


def _names_its_own_model(asking: Asking, asked: str) -> bool:
    """Before the first turn, a client asks only for its roles and for the model that is chosen."""
    request, _, kind, settings, _ = asking
    if kind is not Kind.SIDE_CALL or signs.has_history(request) or signs.is_title(request):
        return False
    if asked == settings.roles["Default"]:
        return HINT_HEADER not in request.headers  # then it may as well be a short turn
    return asked not in without(settings.roles, "Judge").values()


def _is_within_every_place(settings: Settings, model: str) -> bool:
    everywhere = [Whereabouts.of(settings, name) for name in settings.chat_models]
    return not any(_leaves(each, model, settings) for each in everywhere)


def _within_every_place(settings: Settings, asked: str) -> str | None:
    for model in [asked, *settings.chat_models]:
        if _is_within_every_place(settings, model):
            return model
    return None


def _stop(message: str, hint: str, kind: Kind) -> GatewayError:
    if kind is not Kind.TURN:
        return GatewayError(message, "Send a message in the conversation first.").without_retry()
    return GatewayError(message, hint, code=OTHER_PLACE).without_retry()


def _unknown_place_error(asked: str, kind: Kind) -> GatewayError:
    return _stop(
        "afclaude does not know where this conversation has been, and your models are in "
        f"different places. Nothing was sent to {asked}.",
        f"Choose its model with /model or --model. Or, to go on with {asked}, send the same "
        "message again.",
        kind,
    )


def _other_place_error(
    placed: Whereabouts, asked: str, settings: Settings, kind: Kind
) -> GatewayError:
    obstacle = places.obstacle_for_conversation(placed.place, settings.models[asked][0].place)
    reason = (obstacle or places.Obstacle.UNKNOWN).value
    way_back = f"To go on where it was, use the settings that had {placed.model} there."
    if placed.model in settings.models and not _leaves(placed, placed.model, settings):
        way_back = f"To go on where it was, choose {placed.model} with /model or --model."
    return _stop(
        f"This conversation is on {placed.model}. Nothing was sent to {asked}, which {reason}.",
        f"{way_back} To move it to {asked}, send the same message again.",
        kind,
    )


def _check_fallback(asked: str, fallback: str, settings: Settings) -> None:
    """Raises GatewayError if a chat model would stand in for an unknown embedding model.

    No other embedding model is chosen either, since its vectors would not fit the client's index.
    """
    names = [name for name in settings.models if name not in settings.chat_models]
    if names and fallback not in names:
        raise GatewayError(
            f"No embedding model is named {quote(asked)}.",
            f"Ask for {' or '.join(map(quote, names))}.",
            404,
            code="model_not_found",
            param="model",
        )

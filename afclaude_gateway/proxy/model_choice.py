"""Chooses the model for a request.

A session's subagents and side calls stay in the place of the model that the user chose. The roles
lie in the default model's place, and a client goes on asking for them after its user has picked a
model in another tenant or a narrower boundary.
"""

from __future__ import annotations

from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.model import ClientRequest

from ..config.settings import Settings
from ..sessions.kinds import Kind
from ..sessions.session import Session
from ..state.deployments import Deployments
from ..status.notices import Notices


class _Chosen:
    """The model of a session's latest turn."""

    model = ""


class ModelChoice:
    """Knows which model a name stands for."""

    def __init__(self, deployments: Deployments, notices: Notices) -> None:
        self._deployments = deployments
        self._notices = notices

    def model_for(
        self, request: ClientRequest, session: Session, kind: Kind, settings: Settings
    ) -> str:
        """Returns the model that serves a request."""
        asked = self._find_model(request, settings)
        chosen = session.facts_of(_Chosen)
        if kind is Kind.TURN and session.folder and request.body.get("tools"):
            chosen.model = asked
        own = chosen.model
        is_for_a_role = asked != own and asked in settings.roles.values()
        if is_for_a_role and own in settings.models and settings.role_leaves_place(asked, own):
            self._notices.tell(f"{own} does the work of {asked}, which is in another place.")
            return own
        return asked

    def _find_model(self, request: ClientRequest, settings: Settings) -> str:
        if found := settings.find_model(request.model, self._deployments.model_of):
            return found
        model = settings.fallback_model(request.model)
        if request.dialect == "embeddings":
            _check_fallback(request.model, model, settings)
        if settings.file != self._deployments.settings.file:
            self._notices.warn(f"Work in its repository goes to {model}, as {settings.file} says.")
        elif request.model:
            self._notices.tell(
                f"No model is named {quote(request.model)}, so {model} answered. "
                "`afclaude models` lists the names."
            )
        return model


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

"""Keeps a session's subagents and side calls in the place of the model that the user chose.

The roles lie in the default model's place, and a client goes on asking for them after its user has
picked a model in another tenant or a narrower boundary.
"""

from __future__ import annotations

from afclaude_translation.model import ClientRequest

from ..config.settings import Settings
from ..sessions.projects import stated_folder
from ..status.notices import Notices
from ..system.tables import remember


class SessionPlaces:
    """Remembers the model of each session's latest turn."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._models: dict[str, str] = {}

    def model_for(self, request: ClientRequest, asked: str, settings: Settings) -> str:
        """Returns the model to serve a request that asks for one."""
        own = self._models.get(request.session, "")
        if request.session and own != asked and _is_turn(request):
            own = asked
        if own:
            remember(self._models, request.session, own)
        is_for_a_role = asked != own and asked in settings.roles.values()
        if is_for_a_role and own in settings.models and settings.role_leaves_place(asked, own):
            self._notices.tell(f"{own} does the work of {asked}, which is in another place.")
            return own
        return asked


def _is_turn(request: ClientRequest) -> bool:
    """A side call has no tools, or does not say where the client runs."""
    has_tools = bool(request.body.get("tools"))
    return request.is_main_thread and has_tools and stated_folder(request) is not None

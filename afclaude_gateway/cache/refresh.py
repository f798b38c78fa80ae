"""The request that renews a prompt cache. It makes no adjustment, and teaches nothing. Pure."""

from __future__ import annotations

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import decode, encode
from afclaude_translation.messages.passthrough import PassthroughMessages
from afclaude_translation.model import ClientRequest, UpstreamRequest
from afclaude_translation.planner import Plan

from ..config.settings import Target
from ..recovery.steps import Attempt, AttemptBudget, Procedure, Steps
from . import cache_policy


class Refresh(Procedure):
    """Sends a turn again as its deployment accepted it, but asks for no answer."""

    def __init__(
        self, request: ClientRequest, target: Target, base: str, headers: dict[str, str]
    ) -> None:
        """The request's `raw` is what was sent, under that base path and with those headers."""
        super().__init__(request, target, AttemptBudget())
        self._base = base
        self._headers = headers

    def steps(self) -> Steps[None]:
        """Tries each form of a refresh once, since it is not known which Foundry takes."""
        turn = decode(self.request.raw)
        error = None
        for options in cache_policy.refresh_options(turn):
            body = {**turn, **options}
            reply = _OpeningOnly(self.request._replace(body=body))
            plan = Plan(UpstreamRequest("messages", body), encode(body), self._headers, reply, [])
            error = yield Attempt(self._base, plan)
            if error is None or error.status not in (400, 422):
                break
        if error:
            raise error


class _OpeningOnly(PassthroughMessages):
    """Ends a stream once it has said what was cached, so that the model stops writing."""

    _ENOUGH = GatewayError("The rest of the answer is not needed.")

    def feed(self, data: bytes) -> bytes:
        super().feed(data)
        if self.usage.input and not self.error:
            self.error = self._ENOUGH
        return b""

    def close(self) -> bytes:
        return b"" if self.error is self._ENOUGH else super().close()

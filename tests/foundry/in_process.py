"""The simulator with no socket and no sign-in."""

from __future__ import annotations

import json
from typing import NamedTuple

from . import replies
from .model import Refusal, Seen
from .server import Foundry, frames_of


class Response(NamedTuple):
    """A whole HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes


class InProcessFoundry(Foundry):
    """It has the server's deployments, scripts and rules, and never listens."""

    def __init__(self):
        self.name = "inside"
        self.reset()

    def authorize(self, headers: dict[str, str]) -> None:
        """Lets everybody in."""

    def respond(self, route: str, headers: dict[str, str], body: dict) -> Response:
        """Returns what the server would send for a request."""
        seen = Seen(route, body["model"], headers, dict(body), json.dumps(body).encode())
        self.seen.append(seen)
        try:
            answer = self.answer(seen)
        except Refusal as refusal:
            seen.status = refusal.status
            return _as_json(refusal.status, refusal.headers, refusal.body)
        seen.status = 200
        if isinstance(answer, dict):
            return _as_json(200, {}, answer)
        whole, events = getattr(replies, route)(answer, seen, self.seal(seen.deployment))
        more_headers = self.deployments[seen.deployment].reply_headers
        if not body.get("stream"):
            return _as_json(200, more_headers, whole)
        stream = b"".join(frames_of(events, route, answer.wire))
        return Response(200, {"content-type": "text/event-stream"} | more_headers, stream)


def _as_json(status: int, headers: dict[str, str], body: object) -> Response:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lowered = {name.lower(): value for name, value in headers.items()}
    return Response(status, {"content-type": "application/json"} | lowered, data)

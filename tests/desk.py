"""The translators and the real attempt loop against the simulator's rules, with no socket."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
from contextlib import AbstractContextManager

from foundry import Refusal, Seen, Text, Turn, replies, rules
from foundry.model import standard_deployments
from foundry.server import ROUTES, front_door
from wire import user

import afclaude_bridge as bridge
from afclaude_gateway.config import loader
from afclaude_gateway.proxy.dispatcher import Dispatcher
from afclaude_gateway.proxy.sink import ResponseSink
from afclaude_translation.model import ClientRequest
from afclaude_translation.signatures import ReasoningCache

DIALECTS = ("messages", "chat", "responses")
USUAL = {"messages": "amber", "chat": "flint", "responses": "cedar"}
OK = Turn(Text("OK"))


def request(
    dialect: str, body: dict, headers: dict | None = None, recall: ReasoningCache | None = None
) -> ClientRequest:
    body = {"model": "asked", **body}
    return ClientRequest(
        dialect,
        body,
        json.dumps(body).encode(),
        headers or {},
        "0f" * 12,
        1,
        recall or ReasoningCache(),
    )


def messages(*turns: object, **fields: object) -> dict:
    return {
        "max_tokens": 1000,
        "messages": [user(each) if isinstance(each, str) else each for each in turns],
        **fields,
    }


def planned(
    body: dict, route: str, dialect: str = "messages", known: tuple = (), **headers: str
) -> bridge.Plan:
    return bridge.plan(
        request(dialect, body, headers), bridge.Destination(route, "deployed", "issuer"), known
    )


def frames(events: list[dict], route: str, newline: str = "\n") -> bytes:
    data = [json.dumps(event, ensure_ascii=False) for event in events] + ["[DONE]"] * (
        route == "chat"
    )
    return "".join(f"data: {each}{newline * 2}" for each in data).encode()


def through(plan: bridge.Plan, *pieces: bytes) -> bytes:
    """Returns what the client gets for the pieces of a stream."""
    return b"".join(map(plan.reply.feed, pieces)) + plan.reply.close()


def unexplained(status: int = 400) -> Refusal:
    """A refusal that names no cause."""
    return Refusal(status, {"error": {"message": "There was an issue with your request."}})


class CannedResponse(AbstractContextManager):
    """Stands in for a response of the HTTP client."""

    def __init__(self, status: int, pieces: list[bytes], headers: dict):
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.pieces = pieces

    def __exit__(self, *_):
        pass

    def expect_end(self):
        pass

    async def read(self) -> bytes:
        return b"".join(self.pieces)

    async def read_pieces(self, take) -> bool:
        while self.pieces:
            if take(self.pieces.pop(0)):
                return True
        return False


class Desk:
    """One deployment behind the real attempt loop. It takes the place of the HTTP client."""

    def __init__(self, route: str, name: str = "", **variables: str):
        self.name = name or USUAL[route]
        self.deployment = standard_deployments()[self.name]
        self.history: list[Seen] = []
        self.rules = []  # functions from a request to a Refusal or None, ahead of the simulator's
        self.hides_reasons = False
        self.turn = OK
        self.cuts = ()
        self.newline = "\n"
        environment = {
            "Foundry__Endpoint": "https://desk.test",
            "Foundry__Deployment": self.name,
            "Foundry__Api": route.replace("messages", "anthropic"),
            "Foundry__Auth": "none",
            "AFClaude__Home": os.path.join(os.devnull, "home"),  # nothing is stored
        }
        self.dispatcher = Dispatcher(loader.load(None, environment | variables), client=self)
        self.known = self.dispatcher.deployments.capabilities_of(
            self.dispatcher.settings.models[self.name][0]
        )

    @property
    def seen(self) -> Seen:
        """The last request that the deployment received."""
        return self.history[-1]

    @property
    def refusals(self) -> int:
        return sum(seen.status != 200 for seen in self.history)

    @property
    def adjustments(self) -> list:
        return [adjustment for learned in self.known.adjustments.values() for adjustment in learned]

    def refuse_when(self, condition, refusal: Refusal | None = None) -> None:
        self.rules.append(lambda seen: (refusal or unexplained()) if condition(seen) else None)

    def deliver(self, asked: ClientRequest) -> Seen:
        """Serves a request, and returns what the deployment accepted."""
        self.exchange(asked)
        return self.seen

    def ask(self, *turns: object, headers: dict | None = None, **fields: object) -> Seen:
        return self.deliver(request("messages", messages(*turns, **fields), headers))

    def exchange(
        self, asked: ClientRequest, turn: Turn = OK, cuts: tuple = (), newline: str = "\n"
    ) -> bytes:
        """Serves a request with a scripted turn, and returns the bytes for the client."""
        self.turn, self.cuts, self.newline = turn, cuts, newline
        sink = ResponseSink()
        last = asyncio.run(self.dispatcher.serve(asked, sink))
        return b"".join([*sink.pieces, last])

    async def send(self, origin, method, path, headers, data, **options) -> CannedResponse:
        seen = Seen(ROUTES[path], self.name, headers, json.loads(data), data, self.deployment.model)
        self.history.append(seen)
        try:
            self._check(seen)
        except Refusal as refusal:
            is_hidden = self.hides_reasons and refusal.status in (400, 404, 422)
            shown = unexplained() if is_hidden else refusal
            seen.status = shown.status
            body = shown.body if isinstance(shown.body, bytes) else json.dumps(shown.body).encode()
            return CannedResponse(shown.status, [body], shown.headers)
        seen.status = 200
        whole, events = getattr(replies, seen.route)(self.turn, seen, f"sealed{self.name}")
        if not seen.body.get("stream"):
            return CannedResponse(200, [json.dumps(whole).encode()], {})
        stream = frames(events, seen.route, self.newline)
        edges = [0, *sorted(cut % len(stream) for cut in self.cuts), len(stream)]
        pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
        return CannedResponse(200, pieces, {"content-type": "text/event-stream"})

    def _check(self, seen: Seen) -> None:
        if seen.route not in self.deployment.routes:
            raise front_door(404, "api_not_supported", "Requested API is currently not supported")
        for rule in self.rules:
            if refusal := rule(seen):
                raise refusal
        getattr(rules, f"check_{seen.route}")(seen, self.deployment, f"sealed{self.name}")

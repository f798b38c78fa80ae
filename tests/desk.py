"""The translators and the real attempt loop against the simulator's rules, with no socket."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
from contextlib import AbstractContextManager
from unittest import mock

from foundry import Refusal, Seen, Text, Turn, replies, rules
from foundry.model import standard_deployments
from foundry.server import ROUTES, front_door
from wire import user

from afclaude_gateway.config import loader
from afclaude_gateway.proxy.dispatcher import Dispatcher
from afclaude_gateway.state.job import ResponseSink
from afclaude_translation import planner
from afclaude_translation.model import ClientRequest
from afclaude_translation.signatures import ReasoningCache
from afclaude_translation.turns import TurnStore

DIALECTS = ("messages", "chat", "responses")
USUAL = {"messages": "amber", "chat": "flint", "responses": "cedar"}
OK = Turn(Text("OK"))


def request(
    dialect: str,
    body: dict,
    headers: dict | None = None,
    reasoning_cache: ReasoningCache | None = None,
) -> ClientRequest:
    """Returns a client's request. Its model is "asked", unless the body names another."""
    body = {"model": "asked", **body}
    raw = json.dumps(body).encode()
    request_id = "0f" * 12
    created = 1
    reasoning_cache = reasoning_cache or ReasoningCache()
    return ClientRequest(
        dialect, body, raw, headers or {}, request_id, created, reasoning_cache, TurnStore()
    )


def messages(*turns: object, **fields: object) -> dict:
    """Returns a Messages body. A turn that is a string becomes a user's message."""
    history = [user(turn) if isinstance(turn, str) else turn for turn in turns]
    return {"max_tokens": 1000, "messages": history, **fields}


def planned(
    body: dict, route: str, dialect: str = "messages", known: tuple = (), **headers: str
) -> planner.Plan:
    """Returns the plan for sending a body in `dialect` to a deployment on `route`."""
    destination = planner.Destination(route, "deployed", "issuer")
    return planner.make_plan(request(dialect, body, headers), destination, known)


def frames(events: list[dict], route: str, newline: str = "\n") -> bytes:
    """Returns events as the bytes of a route's stream."""
    payloads = [json.dumps(event, ensure_ascii=False) for event in events]
    if route == "chat":
        payloads.append("[DONE]")
    return "".join(f"data: {payload}{newline}{newline}" for payload in payloads).encode()


def through(plan: planner.Plan, *pieces: bytes) -> bytes:
    """Returns what the client gets for the pieces of a stream."""
    output = [plan.pipeline.feed(piece) for piece in pieces]
    output.append(plan.pipeline.close())
    return b"".join(output)


def unexplained(status: int = 400) -> Refusal:
    """Returns a refusal that names no cause."""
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
        """Does nothing, since there is no connection to keep."""

    async def read(self) -> bytes:
        """Returns the whole body."""
        return b"".join(self.pieces)

    async def read_pieces(self, take) -> bool:
        """Hands pieces to `take` until it returns true, and returns whether it did."""
        while self.pieces:
            if take(self.pieces.pop(0)):
                return True
        return False


class Desk:
    """One deployment behind the real attempt loop. It takes the place of the HTTP client."""

    def __init__(self, route: str, name: str = "", sessions=None, **variables: str):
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
        environment |= variables
        # The status line's files follow the process's variable, and must miss the developer's home.
        with mock.patch.dict(os.environ, AFClaude__Home=environment["AFClaude__Home"]):
            settings = loader.load(None, environment)
            self.dispatcher = Dispatcher(settings, client=self, sessions=sessions and sessions())
        if "AFClaude__Home" not in variables:  # or it would warn that usage cannot be written
            self.dispatcher.accounting._usage_log.hold = lambda record: None
        target = self.dispatcher.settings.targets[0]
        self.known = self.dispatcher.deployments.capabilities_of(target)

    @property
    def seen(self) -> Seen:
        """The last request that the deployment received."""
        return self.history[-1]

    @property
    def refusals(self) -> int:
        """How many requests the deployment has refused."""
        return sum(seen.status != 200 for seen in self.history)

    @property
    def adjustments(self) -> list:
        """What the gateway has learned about the deployment, on all routes."""
        return list(itertools.chain.from_iterable(self.known.adjustments.values()))

    def refuse_when(self, condition, refusal: Refusal | None = None) -> None:
        """Refuses each request for which `condition(seen)` is true, by default with no reason."""

        def rule(seen: Seen) -> Refusal | None:
            if condition(seen):
                return refusal or unexplained()
            return None

        self.rules.append(rule)

    def deliver(self, asked: ClientRequest) -> Seen:
        """Serves a request, and returns what the deployment accepted."""
        self.exchange(asked)
        return self.seen

    def ask(self, *turns: object, headers: dict | None = None, **fields: object) -> Seen:
        """Serves a Messages request, and returns what the deployment accepted."""
        return self.deliver(request("messages", messages(*turns, **fields), headers))

    def exchange(
        self, asked: ClientRequest, turn: Turn = OK, cuts: tuple = (), newline: str = "\n"
    ) -> bytes:
        """Serves a request with a scripted turn, and returns the bytes for the client."""
        self.turn = turn
        self.cuts = cuts
        self.newline = newline
        sink = ResponseSink()
        last = asyncio.run(self.dispatcher.serve(asked, sink))
        return b"".join([*sink.pieces, last])

    async def send(self, origin, method, path, headers, data, **options) -> CannedResponse:
        """Answers a request of the attempt loop, as the HTTP client would."""
        seen = Seen(ROUTES[path], self.name, headers, json.loads(data), data, self.deployment.model)
        self.history.append(seen)
        try:
            self._check(seen)
        except Refusal as refusal:
            return self._refuse(seen, refusal)
        return self._accept(seen)

    def _check(self, seen: Seen) -> None:
        if seen.route not in self.deployment.routes:
            raise front_door(404, "api_not_supported", "Requested API is currently not supported")
        for rule in self.rules:
            refusal = rule(seen)
            if refusal:
                raise refusal
        check_request = getattr(rules, f"check_{seen.route}")
        check_request(seen, self.deployment, f"sealed{self.name}")

    def _refuse(self, seen: Seen, refusal: Refusal) -> CannedResponse:
        if self.hides_reasons and refusal.status in (400, 404, 422):
            refusal = unexplained()
        seen.status = refusal.status
        body = refusal.body
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        return CannedResponse(refusal.status, [body], refusal.headers)

    def _accept(self, seen: Seen) -> CannedResponse:
        seen.status = 200
        build_reply = getattr(replies, seen.route)
        whole, events = build_reply(self.turn, seen, f"sealed{self.name}")
        if not seen.body.get("stream"):
            return CannedResponse(200, [json.dumps(whole).encode()], {})
        stream = frames(events, seen.route, self.newline)
        cuts = sorted(cut % len(stream) for cut in self.cuts)
        edges = [0, *cuts, len(stream)]
        pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
        return CannedResponse(200, pieces, {"content-type": "text/event-stream"})

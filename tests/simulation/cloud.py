"""Simulated resources, in the place of the HTTP client. They note what they got and billed."""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
import time
from dataclasses import dataclass, field

from foundry import Call, Deployment, Refusal, Seen, Text, Turn, replies, rules
from foundry.server import ROUTES, front_door

QUESTION = re.compile(r"question-\d+-\d+\.")  # with the numbers of its conversation and turn
MUTE = Refusal(400, {"error": {"message": "There was an issue with your request."}})


@dataclass
class Resource:
    """A Foundry resource."""

    label: str
    tenant: str
    region: str
    key: str = ""  # taken instead of a token
    header: str = ""  # a secret that the user's settings send to it

    @property
    def host(self):
        return f"{self.label}.services.ai.azure.com"


@dataclass
class Site:
    """A deployment on a resource, with its faults of the moment."""

    resource: Resource
    name: str
    kind: Deployment
    sku: str
    version: str = "2"
    tier: str = "default"
    is_described: bool = True  # the user's settings name its model
    hides_reasons: bool = False
    lacks: set = field(default_factory=set)  # fields that it refuses
    denial: Refusal | None = None
    chance_of_refusal: float = 0
    chance_of_cut: float = 0
    reports_usage: bool = True
    cached_at: dict = field(default_factory=dict)  # the time and the tokens, by conversation

    @property
    def is_claude(self):
        return "messages" in self.kind.routes

    @property
    def key(self):
        return f"{self.resource.host} {self.name}"


@dataclass
class Arrival:
    """One request, as its deployment saw it."""

    site: Site
    seen: Seen
    arrived_at: float
    ended_at: float | None = None
    billed: tuple = (0, 0, 0)  # input in all, of which cached, output
    is_repeat: bool = False  # the deployment has answered its question before
    has_told_usage: bool = False  # all of it, in bytes that the gateway has read

    @property
    def question(self):
        """The newest question in it, or "" for a request of the gateway's own making."""
        return ["", *QUESTION.findall(self.seen.flat)][-1]

    @property
    def is_turn(self):
        """Whether it was accepted, and asked for the answer to a client's question."""
        return self.seen.status == 200 and bool(self.question) and not self.is_own

    @property
    def is_refresh(self):
        budget = self.seen.body.get("thinking", {}).get("budget_tokens", 0)
        limit = self.seen.output_limit
        return bool(self.question) and (limit in (0, 1) or (self.is_repeat and limit == budget + 1))

    @property
    def is_own(self):
        """Whether it is a refresh, or for the judge."""
        return self.is_refresh or "verdict" in self.seen.tools

    def __str__(self):
        seen = self.seen
        fields = sorted(set(seen.body) - {"model", "messages", "input"})
        asked = f"{self.question or 'own request'} to {self.site.key} {seen.route} {fields}"
        return f"{self.arrived_at:9.1f} {asked}: {seen.status} {seen.refusal or self.billed}"


class Response(contextlib.AbstractContextManager):
    """Stands in for a response of the HTTP client. Its pieces take time."""

    def __init__(self, arrival, status, headers, pieces, usage_in=None):
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        self._arrival = arrival
        self._pieces = list(pieces)
        self._usage_in = usage_in  # the piece that completes the usage

    def __exit__(self, *_):
        self._arrival.ended_at = time.monotonic()

    def expect_end(self):
        pass

    def _next_piece(self):
        piece = self._pieces.pop(0)
        self._arrival.has_told_usage |= piece is self._usage_in
        return piece

    async def read(self):
        return self._next_piece()

    async def read_pieces(self, take):
        while self._pieces:
            if take(self._next_piece()):
                return True
            await asyncio.sleep(0.3)
        return False


class Cloud:
    """Every resource."""

    def __init__(self, sites, dice):
        self.sites = {site.key: site for site in sites}
        self.arrivals: list[Arrival] = []
        self._dice = dice
        self._answered = set()

    def close(self):
        pass

    async def send(self, origin, method, path, headers, data, *, head_seconds, on_sent=None):
        """Answers a request of the attempt loop."""
        if path not in ROUTES:
            return Response(Arrival(None, None, 0), 404, {}, [b"Resource not found"])
        body = json.loads(data)
        site = self.sites[f"{origin.host} {body['model']}"]
        seen = Seen(ROUTES[path], site.name, dict(headers), body, data, site.kind.model)
        arrival = Arrival(site, seen, time.monotonic())
        arrival.is_repeat = (site.key, arrival.question) in self._answered
        self.arrivals.append(arrival)
        try:
            self._check(site, seen)
        except Refusal as refusal:
            if site.hides_reasons and refusal.status in (400, 422):
                refusal = MUTE
            seen.status, seen.refusal = refusal.status, refusal.body
            response = Response(
                arrival, refusal.status, refusal.headers, [json.dumps(refusal.body).encode()]
            )
        else:
            seen.status = 200
            response = self._answer(arrival)
        if on_sent:
            on_sent()
        if seen.status == 200 and not body.get("stream"):
            try:
                await asyncio.sleep(2)
            finally:
                arrival.ended_at = time.monotonic()
        return response

    def _check(self, site, seen):
        resource = site.resource
        if resource.key and seen.headers.get("api-key") != resource.key:
            raise front_door(401, "401", "Access denied due to invalid subscription key.")
        if not resource.key and resource.tenant not in seen.headers.get("authorization", ""):
            raise front_door(400, "Tenant", "Token tenant does not match resource tenant.")
        if site.denial:
            raise site.denial
        if self._dice.random() < site.chance_of_refusal:
            raise MUTE
        if seen.route not in site.kind.routes:
            raise front_door(404, "api_not_supported", "Requested API is currently not supported")
        if refusal := refusal_of(site, seen):
            raise refusal

    def _answer(self, arrival):
        site, seen = arrival.site, arrival.seen
        arrival.billed = self._bill(arrival)
        if arrival.question:
            self._answered.add((site.key, arrival.question))
        turn = Turn(self._words(arrival), usage=arrival.billed, piece=12)
        whole, events = getattr(replies, seen.route)(turn, seen, "sealed")
        if seen.route != "messages":
            for each in (whole, *events):
                final = each.get("response", each)
                final["service_tier"] = site.tier
                if not site.reports_usage:
                    final.pop("usage", None)
        if not seen.body.get("stream"):
            data = json.dumps(whole).encode()
            return Response(arrival, 200, {}, [data], data if whole.get("usage") else None)
        pieces = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        usage_in = [None]
        for piece, event in zip(pieces, events):
            if event.get("response", event).get("usage"):
                usage_in.append(piece)
        if seen.route == "chat":
            pieces.append(b"data: [DONE]\n\n")
        if self._dice.random() < site.chance_of_cut:
            pieces = pieces[: self._dice.randrange(1, len(pieces) - 1)]
        return Response(arrival, 200, {"content-type": "text/event-stream"}, pieces, usage_in[-1])

    def _words(self, arrival):
        if "verdict" in arrival.seen.tools:
            return Call("verdict", {"allow": True, "reason": "It is harmless."})
        if "Bash" in arrival.seen.tools:
            return Call("Bash", {"command": f"echo answer to {arrival.question}"})
        return Text(f"answer to {arrival.question}")

    def _bill(self, arrival):
        """Claude keeps a conversation's prompt for five minutes after each use."""
        seen = arrival.seen
        tokens = seen.tokens + 1
        cached = 0
        is_work = arrival.question and "verdict" not in seen.tools
        if is_work and seen.route == "messages" and "cache_control" in seen.flat:
            conversation = arrival.question.rpartition("-")[0]
            used_at, kept = arrival.site.cached_at.get(conversation, (0, 0))
            cached = min(kept, tokens) if arrival.arrived_at - used_at < 300 else 0
            arrival.site.cached_at[conversation] = (arrival.arrived_at, tokens)
        return tokens, cached, 0 if seen.output_limit == 0 else self._dice.randint(5, 40)


def refusal_of(site, seen):
    """Returns what a deployment has against a request's content, if anything."""
    for name in sorted(site.lacks):
        if f'"{name}":' in seen.flat:
            message = f"Unknown parameter: '{name}'."
            return rules.openai_error(message, name, "unknown_parameter")
    choice = seen.body.get("tool_choice")
    if seen.route == "messages" and choice and "thinking" in seen.body:
        return rules.claude_error("Thinking may not be enabled when tool_choice forces tool use.")
    try:
        getattr(rules, f"check_{seen.route}")(seen, site.kind, "sealed")
    except Refusal as refusal:
        return refusal
    return None

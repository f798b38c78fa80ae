"""The pure layer against the simulator's rules and replies, with no socket in between."""

from __future__ import annotations

import json

from foundry import Refusal, Seen, Text, Turn, replies, rules
from foundry.model import standard_deployments
from wire import user

import afclaude_bridge as bridge
from afclaude_dialects import errors
from afclaude_dialects.hub import Request
from afclaude_dialects.signatures import Recall

DIALECTS = ("messages", "chat", "responses")
USUAL = {"messages": "amber", "chat": "flint", "responses": "cedar"}
OK = Turn(Text("OK"))


def request(dialect: str, body: dict, headers: dict | None = None, recall: Recall | None = None) -> Request:
    body = {"model": "asked", **body}
    return Request(dialect, body, json.dumps(body).encode(), headers or {}, "0f" * 12, 1, recall or Recall())


def messages(*turns: object, **fields: object) -> dict:
    return {"max_tokens": 1000, "messages": [user(each) if isinstance(each, str) else each for each in turns], **fields}


def planned(body: dict, route: str, dialect: str = "messages", known: tuple = (), **headers: str) -> bridge.Plan:
    return bridge.plan(request(dialect, body, headers), bridge.Destination(route, "deployed", "issuer"), known)


def frames(events: list[dict], route: str, newline: str = "\n") -> bytes:
    data = [json.dumps(event, ensure_ascii=False) for event in events] + ["[DONE]"] * (route == "chat")
    return "".join(f"data: {each}{newline * 2}" for each in data).encode()


def through(plan: bridge.Plan, *pieces: bytes) -> bytes:
    out = b"".join(map(plan.reply.feed, pieces))
    if plan.reply.fault:
        raise plan.reply.fault
    return out + plan.reply.end()


class Desk:
    """One deployment. Refusals are repaired, and lasting lessons kept, as the gateway does it."""

    def __init__(self, route: str, name: str = ""):
        self.route, self.name = route, name or USUAL[route]
        self.to = bridge.Destination(route, self.name, f"issuer-of-{self.name}")
        self.deployment, self.lessons, self.refusals = standard_deployments()[self.name], [], 0

    def send(self, asked: Request) -> tuple[bridge.Plan, Seen]:
        known = list(self.lessons)
        while True:
            plan = bridge.plan(asked, self.to, known)
            seen = Seen(self.route, self.name, plan.headers, json.loads(plan.data), plan.data, self.deployment.model)
            try:
                getattr(rules, f"check_{self.route}")(seen, self.deployment, f"sealed{self.name}")
            except Refusal as refusal:
                fault = errors.from_reply(refusal.status, json.dumps(refusal.body).encode())
                self.refusals += 1
                if not (new := bridge.repair(fault, plan.draft, self.to, known)):
                    raise fault from None
                known += new
            else:
                self.lessons = [lesson for lesson in known if lesson.lasting]
                return plan, seen

    def exchange(self, asked: Request, turn: Turn = OK, cuts: tuple = (), newline: str = "\n") -> bytes:
        plan, self.seen = self.send(asked)
        whole, events = getattr(replies, self.route)(turn, self.seen, f"sealed{self.name}")
        if not self.seen.body.get("stream"):
            return plan.reply.whole(json.dumps(whole).encode())
        data = frames(events, self.route, newline)
        edges = [0, *sorted(cut % len(data) for cut in cuts), len(data)]
        return through(plan, *(data[start:end] for start, end in zip(edges, edges[1:])))

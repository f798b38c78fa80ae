"""The one attempt loop. Route detection, repairs, token renewal and failover all happen here, for every caller."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Mapping

import afclaude_bridge as bridge
from afclaude_dialects import catalogue, errors
from afclaude_dialects.data import JSON, encode
from afclaude_dialects.errors import Fault
from afclaude_dialects.hub import Request
from afclaude_dialects.signatures import Recall
from afclaude_dialects.usage import Usage

from . import verdicts
from .azure.tokens import tokens_for
from .course import Course
from .flight import SingleFlight
from .knowledge import Knowledge
from .ledger import Ledger, Record
from .net.client import Client, Response
from .routing import Routing
from .settings import Settings, Target
from .trace import Trace
from .verdicts import Verdict

GREETING = {"messages": [{"role": "user", "content": "Say OK."}]}
_REQUEST_IDS = ("request-id", "x-request-id", "apim-request-id")
_PASSED_ON = ("retry-after", "x-should-retry", "x-ratelimit-", "x-ms-region", *_REQUEST_IDS)
_CLIENT_LEFT = 499
_MOST_NOTES = 1000


class Outlet:
    """Where a reply goes. This one keeps it."""

    def __init__(self) -> None:
        self.started = False  # the caller has seen output, so nothing can be tried again
        self.pieces: list[bytes] = []

    def accept(self, headers: Mapping[str, str] | None) -> None:
        """A deployment has answered 200, or (with None) has failed after all."""

    def write(self, data: bytes) -> bool:
        """True when more should wait for `drain`."""
        self.started = True
        self.pieces.append(data)
        return False

    async def drain(self) -> None:
        """Waits for a slow reader."""


class Relay:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.client = Client(settings.option("Tls", "Strict", True))
        self.ledger = Ledger(settings.home)
        self._routing, self._recall = Routing(), Recall()
        self._knowledge: dict[str, Knowledge] = {}
        self._probes: dict[str, SingleFlight] = {}
        self._noted: set[tuple[str, str]] = set()

    def __enter__(self) -> Relay:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def request(self, dialect: str, body: JSON, raw: bytes = b"", headers: Mapping[str, str] | None = None) -> Request:
        return Request(dialect, body, raw or encode(body), headers or {}, os.urandom(12).hex(), int(time.time()), self._recall)

    def known(self, target: Target) -> Knowledge:
        if target.key not in self._knowledge:
            self._knowledge[target.key] = Knowledge(self.settings.home, target.key)
        self._knowledge[target.key].expire()
        return self._knowledge[target.key]

    def route_of(self, target: Target) -> str | None:
        """The route that Claude Code's requests take, as far as that is known."""
        known = self.known(target)
        if target.api == "auto" and not known.api:
            return None
        return next(iter(verdicts.routes("messages", target.api, known.api, known.closed)), "embeddings")

    def model_of(self, target: Target) -> str:
        return target.model or self.known(target).model

    def window_of(self, name: str) -> int:
        return min(target.window or catalogue.facts(self.model_of(target)).window for target in self.settings.models[name])

    async def serve(self, request: Request, outlet: Outlet, only: Target | None = None) -> bytes:
        """Writes the reply to the outlet, and returns its last bytes."""
        trace = Trace(self.settings.own.get("TraceDir"))
        trace.add("1-in.json", request.raw)
        try:
            last = await self._fail_over(request, outlet, trace, only)
            trace.add("4-out.txt", last)
            return last
        except Fault as fault:
            trace.add("4-out.txt", encode(errors.render(fault, request.dialect)))
            raise
        finally:
            asyncio.get_running_loop().call_soon(trace.save)

    async def _fail_over(self, request: Request, outlet: Outlet, trace: Trace, only: Target | None) -> bytes:
        model = self._model_for(request)
        targets = [only] if only else self._routing.order(model, request.conversation, self.settings.models[model])
        faults: list[Fault] = []
        for target in targets:
            try:
                if target.api == "auto" and request.dialect != "embeddings" and not self.known(target).api:
                    await self._probes.setdefault(target.key, self._probe_of(target)).join()
                last = await self._on_target(target, request, outlet, trace)
            except Fault as fault:
                passes_on = verdicts.passes_on(fault, is_fallback=not only and target is not self.settings.models[model][0])
                if passes_on:
                    self._routing.rest(target, fault.wait)
                if outlet.started or not passes_on:
                    raise
                faults.append(fault)
                if target is not targets[-1]:
                    logging.warning("Failed over from %s to %s, after status %s.", target, targets[len(faults)], fault.status)
            else:
                self._routing.served(model, request.conversation, target)
                return last
        raise verdicts.to_report(faults)

    def _model_for(self, request: Request) -> str:
        settings, model = self.settings, self.settings.resolve(request.model)
        if request.dialect != "embeddings" or settings.model_named(request.model):
            return model
        # Vectors of different models do not mix, so only the same underlying model may stand in for a name.
        return next((name for name, targets in settings.models.items() if targets[0].model == request.model), model)

    def _probe_of(self, target: Target) -> SingleFlight:
        """Chat Completions is the one route on which the answer of every kind of deployment is documented."""

        async def probe() -> None:
            known, request = self.known(target), self.request("chat", {**GREETING, "max_completion_tokens": 16})
            try:
                await self._on_target(target._replace(api="chat"), request, Outlet(), Trace(None))
                known.api = "openai"
            except Fault as fault:
                if (api := verdicts.api_shown_by(fault)) is None:
                    raise
                known.api, known.closed = api, ["chat"] if fault.code == verdicts.NOT_SERVED else []
            known.proven = False
            known.save()

        return SingleFlight(probe)

    async def _on_target(self, target: Target, request: Request, outlet: Outlet, trace: Trace) -> bytes:
        course, tokens, began = Course(request, target, self.known(target)), tokens_for(target.sign_in), time.monotonic()
        while plan := course.plan():
            token = await tokens.get()
            try:
                last = await self._attempt(target, plan, token, outlet, trace)
            except asyncio.CancelledError:
                self._record(target, request, _CLIENT_LEFT, began, plan.reply.usage)
                raise
            except Fault as fault:
                outlet.accept(None)
                verdict = course.failed(fault, plan, outlet.started)
                if await tokens.replace(token) if verdict is Verdict.RENEW else verdict is not Verdict.GIVE_UP:
                    continue
                told = course.given_up(fault)
                if told.code != verdicts.NOT_SERVED:
                    self._record(target, request, told.status, began, plan.reply.usage)
                raise told from None
            course.succeeded(plan)
            self._note(target, plan.notes)
            self._record(target, request, 200, began, plan.reply.usage)
            return last
        return bridge.count_tokens(request)

    async def _attempt(self, target: Target, plan: bridge.Plan, token: str, outlet: Outlet, trace: Trace) -> bytes:
        leg = f"{trace.attempt():02}-{plan.draft.route}"
        origin, path = target.endpoint.address(plan.draft.route)
        headers = {**plan.headers, **target.headers, **({"authorization": f"Bearer {token}"} if token else {})}
        trace.add(f"2-up-{leg}.json", plan.data)
        with await self.client.send(origin, "POST", path, headers, plan.data) as response:
            passed_on, leg = _passed_on(response.headers), f"3-back-{leg}-{response.status}.txt"
            try:
                if response.status == 200 and "event-stream" in response.headers.get("content-type", ""):
                    outlet.accept(passed_on)
                    return await _stream(response, plan, outlet, trace, leg)
                data = await response.read()
                if response.status != 200:
                    for secret in (token, *target.headers.values()):  # a gateway in between may quote the request
                        data = data.replace(secret.encode(), b"[secret]") if len(secret) >= 16 else data
                trace.add(leg, data)
                if response.status != 200:
                    raise errors.from_reply(response.status, data)
                outlet.accept(passed_on)
                return plan.reply.whole(data)
            except Fault as fault:
                fault.take_headers(passed_on)
                raise

    def has_noted(self, target: Target, words: str) -> bool:
        return any(key == target.key and words in note for key, note in self._noted)

    def _note(self, target: Target, notes: list[str]) -> None:
        for note in notes:
            if (target.key, note) not in self._noted and len(self._noted) < _MOST_NOTES:
                self._noted.add((target.key, note))
                logging.warning("For %s, %s.", target.deployment, note)

    def _record(self, target: Target, request: Request, status: int, began: float, usage: Usage) -> None:
        """Files are written once the reply has left."""
        loop = asyncio.get_running_loop()
        loop.call_soon(self.known(target).save)
        if request.dialect != "count_tokens":
            record = Record(
                int(time.time()),
                target.endpoint.identity,
                target.deployment,
                status,
                round((time.monotonic() - began) * 1000),
                usage,
            )
            loop.call_soon(self.ledger.add, record, target.price)


async def _stream(response: Response, plan: bridge.Plan, outlet: Outlet, trace: Trace, leg: str) -> bytes:
    reply = plan.reply

    def forward(data: bytes) -> bool:
        out = reply.feed(data)
        trace.add("4-out.txt", out)
        return bool(out) and outlet.write(out)

    def take(data: bytes) -> bool:
        trace.add(leg, data)
        congested = forward(data)
        if reply.decided:
            response.hurry()
        return congested or reply.fault is not None

    while await response.read_pieces(take):
        if reply.fault:
            raise reply.fault
        await outlet.drain()
    forward(b"\n\n")  # some hosts end without the last blank line
    if reply.fault and reply.fault.code != errors.UNUSABLE:
        raise reply.fault
    return reply.end()


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    """Each SDK reads the request id under a name of its own."""
    kept = {name: value for name, value in headers.items() if name.startswith(_PASSED_ON)}
    request_id = next((kept[name] for name in _REQUEST_IDS if name in kept), None)
    return {"request-id": request_id, "x-request-id": request_id, **kept} if request_id else kept

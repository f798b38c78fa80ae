"""The one attempt loop. Route detection, repairs, token renewal and failover all happen here, for every caller."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Mapping

import afclaude_bridge as bridge
from afclaude_dialects import catalog, errors
from afclaude_dialects.data import JSON, encode
from afclaude_dialects.errors import Fault
from afclaude_dialects.hub import Request
from afclaude_dialects.signatures import Recall
from afclaude_dialects.usage import Usage

from . import probe, verdicts
from .azure.tokens import tokens_for
from .course import AttemptBudget, Course
from .flight import SingleFlight
from .knowledge import Knowledge
from .ledger import Ledger, Record
from .net.client import Client, Response
from .probe import RouteProbe
from .routing import Routing
from .settings import Settings, Target
from .trace import Trace
from .verdicts import Address, Verdict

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
    def __init__(self, settings: Settings, client: Client | None = None) -> None:
        self.settings = settings
        self.client = client or Client(settings.option("Tls", "Strict", True))
        self.ledger = Ledger(settings.home)
        self._routing, self._recall = Routing(), Recall()
        self._knowledge: dict[str, Knowledge] = {}
        self._probes: dict[str, SingleFlight] = {}
        self._probe_costs: dict[str, int] = {}
        self._noted: set[str] = set()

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

    def limits_of(self, target: Target) -> catalog.ModelLimits:
        return target.limits(self.known(target).model)

    def window_of(self, name: str) -> int:
        windows = [self.limits_of(target).window for target in self.settings.models[name]]
        return min(window or catalog.DEFAULT_WINDOW_TOKENS for window in windows)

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
        budget = AttemptBudget()
        for target in targets:
            try:
                if target.api == "auto" and request.dialect != "embeddings" and not self.known(target).api:
                    await self._probes.setdefault(target.key, self._probe_of(target)).join()
                    budget.used += self._probe_costs.get(target.key, 0)
                last = await self._on_target(target, Course(request, target, self.known(target), budget), outlet, trace)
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
        if found := self.settings.find_model(request.model, self.model_of):
            return found
        model = self.settings.resolve(request.model)
        if request.model:
            self._tell(
                f"No model is named {errors.quoted(request.model)}, so {model} answered. `afclaude models` lists the names."
            )
        return model

    def _probe_of(self, target: Target) -> SingleFlight:
        async def find_api() -> None:
            budget = AttemptBudget()
            try:
                await self._probe(target, verdicts.addresses(target, None, probe.ROUTE_ORDER), budget)
            except Fault as fault:
                # A deployment that refuses every minimal request may yet take the client's.
                if not verdicts.is_unexplained(fault):
                    raise
            finally:
                self._probe_costs[target.key] = budget.used

        return SingleFlight(find_api)

    async def _probe(self, target: Target, addresses: list[Address], budget: AttemptBudget) -> None:
        await self._on_target(
            target, RouteProbe(addresses, target, self.known(target), budget, self.request), Outlet(), Trace(None)
        )

    async def _is_served(self, target: Target, course: Course) -> bool:
        try:
            await self._probe(target, [course.address], course.budget)
        except Fault as fault:
            if fault.code != "missing_role" and not verdicts.may_be_wrong_route(fault):
                raise
            return False
        return True

    async def _on_target(self, target: Target, course: Course | RouteProbe, outlet: Outlet, trace: Trace) -> bytes:
        tokens, began, renewed = tokens_for(target.sign_in), time.monotonic(), False
        while plan := course.plan():
            token = await tokens.get()
            course.budget.used += 1
            try:
                last = await self._attempt(target, course.address.base, plan, token, outlet, trace)
            except asyncio.CancelledError:
                self._record(target, course.request, _CLIENT_LEFT, began, plan.reply.usage)
                raise
            except Fault as fault:
                outlet.accept(None)
                if outlet.started:
                    verdict = Verdict.GIVE_UP
                elif verdicts.needs_new_token(fault) and not renewed:
                    renewed = True
                    verdict = Verdict.RETRY if await tokens.replace(token) else Verdict.GIVE_UP
                else:
                    verdict = course.failed(fault, plan)
                if verdict is Verdict.PROBE_ROUTE and isinstance(course, Course):
                    course.route_probed(await self._is_served(target, course))
                    verdict = course.failed(fault, plan)
                if verdict is Verdict.RETRY:
                    continue
                told = course.given_up(fault, plan)
                if isinstance(course, Course) or not verdicts.may_be_wrong_route(fault):
                    self._record(target, course.request, told.status, began, plan.reply.usage)
                raise told from None
            self._note(target, course.succeeded(plan))
            self._record(target, course.request, 200, began, plan.reply.usage)
            return last
        return bridge.count_tokens(course.request)

    async def _attempt(self, target: Target, base: str, plan: bridge.Plan, token: str, outlet: Outlet, trace: Trace) -> bytes:
        leg = f"{trace.attempt():02}-{plan.draft.route}"
        origin = target.endpoint.origin_for(plan.draft.route)
        path = target.endpoint.path_for(plan.draft.route, base, target.deployment)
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
        return any(note.startswith(f"For {target.deployment}, ") and words in note for note in self._noted)

    def _note(self, target: Target, notes: list[str]) -> None:
        for note in notes:
            self._tell(f"For {target.deployment}, {note}.")

    def _tell(self, message: str) -> None:
        """Logs a message once."""
        if message not in self._noted and len(self._noted) < _MOST_NOTES:
            self._noted.add(message)
            logging.warning("%s", message)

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

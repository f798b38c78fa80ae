"""The resources, in the place of the HTTP client. They note what they got and billed."""

from __future__ import annotations

import asyncio
import json
import time

from foundry import Call, Refusal, Seen, Turn, replies, rules
from foundry.server import ROUTES, front_door

from . import answers, billing
from .account import CAUSE, Arrival
from .marks import marks_in
from .transfer import Piece, Transfer

MUTE = Refusal(400, {"error": {"message": "There was an issue with your request."}})
_TOKEN_LENGTH = 4  # in characters. Each delta of a stream is one token
_WHOLE_SECONDS = 2  # for an answer that is not streamed
_EVENTS_A_PIECE = 6
_SECONDS_A_PIECE = 0.4
_SECONDS_A_STALLED_PIECE = 50
_CHANCE_THAT_THE_JUDGE_STALLS = 0.08


class Cloud:
    """Every resource."""

    def __init__(self, sites, account, dice):
        self._sites = {site.key: site for site in sites}
        self._account = account
        self._dice = dice

    async def send(self, origin, method, path, headers, data, *, head_seconds, on_sent=None):
        """Answers a request of a gateway."""
        if path not in ROUTES:
            nowhere = Arrival(None, None, None, 0, [])
            return Transfer(nowhere, 404, {}, [Piece(b"Resource not found")])
        arrival = self._note_arrival(origin.host, ROUTES[path], headers, data)
        if on_sent:
            on_sent()
        try:
            self._check(arrival)
        except Refusal as refusal:
            return _refuse(arrival, refusal)
        arrival.seen.status = 200
        arrival.bill = _bill_prompt(arrival)
        transfer = _embed(arrival) if arrival.site.embeds else self._answer(arrival)
        if not arrival.seen.body.get("stream"):
            try:
                await asyncio.sleep(_WHOLE_SECONDS)
            finally:
                arrival.ended_at = time.monotonic()
        return transfer

    def _note_arrival(self, host, route, headers, data):
        body = json.loads(data)
        site = self._sites[f"{host} {body['model']}"]
        seen = Seen(route, site.name, dict(headers), body, data, site.kind.model)
        arrival = Arrival(site, seen, CAUSE.get(), time.monotonic(), marks_in(data.decode()))
        thinking = body.get("thinking", {}).get("budget_tokens", 0)
        wants_no_answer = seen.output_limit in (0, 1, thinking + 1)
        is_answered = arrival.cause.ended_at < arrival.arrived_at
        arrival.is_refresh = bool(arrival.marks) and wants_no_answer and is_answered
        arrival.cause.arrivals.append(arrival)
        self._account.arrivals.append(arrival)
        return arrival

    def _check(self, arrival):
        site, seen = arrival.site, arrival.seen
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
        if earlier := seen.body.get("previous_response_id"):
            if earlier not in resource.responses:
                message = f"Previous response with id '{earlier}' not found."
                code = "previous_response_not_found"
                raise rules.openai_error(message, "previous_response_id", code)
            arrival.held = resource.responses[earlier]
        if refusal := refusal_of(site, seen, arrival.held):
            raise refusal

    def _answer(self, arrival):
        site, seen, bill = arrival.site, arrival.seen, arrival.bill
        parts = answers.parts_for(arrival, self._account, self._dice)
        turn = Turn(*parts, written=bill.written, piece=_TOKEN_LENGTH)
        output = 0 if seen.output_limit == 0 else _tokens_in(turn)
        turn.usage = (bill.input, bill.cached, output)
        whole, events = getattr(replies, seen.route)(turn, seen, site.seal)
        if seen.route != "messages":
            for each in (whole, *events):
                final = each.get("response", each)
                final["service_tier"] = site.tier
                if not site.reports_usage:
                    final.pop("usage", None)
        if seen.route == "responses" and seen.body.get("store") is not False:
            site.resource.responses[whole["id"]] = [*arrival.held, *seen.history, *whole["output"]]
        if not seen.body.get("stream"):
            return _whole(arrival, whole, output)
        return self._stream(arrival, events, output)

    def _stream(self, arrival, events, output):
        site = arrival.site
        pieces = _pieces_of(events, output, arrival.seen.route)
        if self._dice.random() < site.chance_of_cut:
            pieces = pieces[: self._dice.randrange(1, len(pieces))]
        stalls = arrival.is_for_judge and self._dice.random() < _CHANCE_THAT_THE_JUDGE_STALLS
        seconds = _SECONDS_A_STALLED_PIECE if stalls else _SECONDS_A_PIECE
        return Transfer(arrival, 200, {"content-type": "text/event-stream"}, pieces, seconds)


def refusal_of(site, seen, held=()):
    """Returns what a deployment has against a request's content, if anything."""
    if site.embeds:
        return None
    for name in sorted(site.lacks):
        if f'"{name}":' in seen.flat:
            message = f"Unknown parameter: '{name}'."
            return rules.openai_error(message, name, "unknown_parameter")
    is_forced = seen.route == "messages" and seen.body.get("tool_choice", {}).get("type") == "tool"
    if is_forced and "thinking" in seen.body:
        return rules.claude_error("Thinking may not be enabled when tool_choice forces tool use.")
    if held:  # its results must match the calls that the resource has
        known = [item for item in held if item.get("type") != "reasoning"]
        body = seen.body | {"input": [*known, *seen.history]}
        seen = Seen(seen.route, seen.deployment, seen.headers, body, seen.raw)
    try:
        getattr(rules, f"check_{seen.route}")(seen, site.kind, site.seal)
    except Refusal as refusal:
        return refusal
    return None


def _refuse(arrival, refusal):
    if arrival.site.hides_reasons and refusal.status in (400, 422):
        refusal = MUTE
    arrival.seen.status, arrival.seen.refusal = refusal.status, refusal.body
    piece = Piece(json.dumps(refusal.body).encode())
    return Transfer(arrival, refusal.status, refusal.headers, [piece])


def _bill_prompt(arrival):
    """Claude caches what is marked, and GPT any conversation. Held items are billed again."""
    site, seen = arrival.site, arrival.seen
    tokens = 1 + seen.tokens + len(json.dumps(arrival.held)) // 4
    is_cached = site.kind.model.startswith("gpt") or b'"cache_control"' in seen.raw
    key = None
    if is_cached and arrival.marks:
        key = (arrival.cause.thread, arrival.is_for_judge)
    return billing.bill_prompt(site, tokens, key, arrival.arrived_at)


def _embed(arrival):
    tokens = arrival.bill.input
    vector = {"object": "embedding", "index": 0, "embedding": [arrival.cause.number]}
    whole = {"object": "list", "model": arrival.site.kind.model, "data": [vector]}
    if arrival.site.reports_usage:
        whole["usage"] = {"prompt_tokens": tokens, "total_tokens": tokens}
    return _whole(arrival, whole, 0)


def _whole(arrival, reply, output):
    piece = Piece(json.dumps(reply).encode(), output, "usage" in reply, is_last=True)
    return Transfer(arrival, 200, {"content-type": "application/json"}, [piece])


def _tokens_in(turn):
    texts = [part.raw if isinstance(part, Call) else part.text for part in turn.parts]
    return sum(len(turn.pieces(text)) for text in texts)


def _pieces_of(events, output, route):
    """Returns a stream in pieces. The tokens are spread evenly over those after the first."""
    first, *rest = events
    groups = [[first]]
    groups += [rest[at : at + _EVENTS_A_PIECE] for at in range(0, len(rest), _EVENTS_A_PIECE)]
    pieces = []
    billed = 0
    for position, group in enumerate(groups):
        data = "".join(f"data: {json.dumps(event)}\n\n" for event in group)
        tells_usage = any(event.get("response", event).get("usage") for event in group)
        is_last = group is groups[-1]
        choices = [choice for event in group for choice in event.get("choices", [])]
        has_finished = any(choice.get("finish_reason") for choice in choices)
        if is_last and route == "chat":
            data += "data: [DONE]\n\n"
        so_far = output if tells_usage else max(output * position // (len(groups) - 1), billed)
        pieces.append(Piece(data.encode(), so_far - billed, tells_usage, is_last or has_finished))
        billed = so_far
    return pieces

"""One HTTP exchange with a deployment. This is the only place where Foundry's token is sent."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from afclaude_translation.apis import APIS
from afclaude_translation.error_parsing import parse_error_response
from afclaude_translation.errors import GatewayError
from afclaude_translation.planner import Plan

from ..config.settings import Target
from ..net.client import Client, Response
from ..storage.trace import Trace
from ..system import secrets
from .sink import ResponseSink

_REQUEST_ID_HEADERS = ("request-id", "x-request-id", "apim-request-id")
_FORWARDED_HEADERS = ("retry-after", "x-should-retry", "x-ratelimit-", "x-ms-region")


class Attempt(NamedTuple):
    """One request to one address of a target."""

    target: Target
    base: str
    plan: Plan
    token: str
    number: int  # among the attempts for its client request
    head_seconds: float | None  # a limit on the wait for the headers, if shorter than usual
    on_headers: Callable[[Mapping[str, str]], None]


async def send(client: Client, attempt: Attempt, sink: ResponseSink, trace: Trace) -> bytes:
    """Sends an attempt, writes its response to the sink, and returns the response's last bytes."""
    target = attempt.target
    plan = attempt.plan
    api = APIS[plan.draft.route]
    origin = target.endpoint.origin_for(api.vendor)
    path = target.endpoint.path_for(attempt.base, api.vendor, api.path, target.deployment)
    headers = {**plan.headers, **target.headers, **_credential_headers(attempt, api.vendor)}

    label = f"{attempt.number:02}-{plan.draft.route}"
    trace.add(f"2-up-{label}.json", plan.data)
    sending = client.send(
        origin, "POST", path, headers, plan.data, head_seconds=attempt.head_seconds
    )
    with await sending as response:
        attempt.on_headers(response.headers)
        trace_name = f"3-back-{label}-{response.status}.txt"
        forwarded = _headers_for_client(response.headers)
        try:
            if response.status != 200:
                data = _mask((await response.read()).decode("latin-1"), attempt).encode("latin-1")
                trace.add(trace_name, data)
                raise parse_error_response(response.status, data)
            if "event-stream" in response.headers.get("content-type", ""):
                sink.begin_attempt(forwarded)
                return await _relay_stream(response, plan, sink, trace, trace_name)
            data = await response.read()
            trace.add(trace_name, data)
            sink.begin_attempt(forwarded)
            return plan.reply.whole(data)
        except GatewayError as error:
            masked = _mask(error.message, attempt)  # an error inside a stream was not masked above
            if masked != error.message:
                error.message = masked
                error.original = {}
            error.take_headers(forwarded)
            raise


async def _relay_stream(
    response: Response, plan: Plan, sink: ResponseSink, trace: Trace, trace_name: str
) -> bytes:
    pipeline = plan.reply

    def relay(data: bytes) -> bool:
        """Runs for each network read. Returns True to pause the reading."""
        output = pipeline.feed(data)
        is_congested = sink.write(output) if output else False
        if trace.is_on:
            trace.add(trace_name, data)
            trace.add("4-out.txt", output)
        if pipeline.decided:
            response.expect_end()
        return is_congested or pipeline.error is not None

    while await response.read_pieces(relay) and pipeline.error is None:
        await sink.drain()
    return pipeline.close()


def _credential_headers(attempt: Attempt, vendor: str) -> dict[str, str]:
    if attempt.target.sign_in.auth == "key":
        names = ["api-key", "x-api-key"] if vendor == "anthropic" else ["api-key"]
        return dict.fromkeys(names, attempt.token)
    return {"authorization": f"Bearer {attempt.token}"} if attempt.token else {}


def _mask(text: str, attempt: Attempt) -> str:
    """A gateway in between may quote the request's headers in its error."""
    return secrets.mask(text, attempt.token, *attempt.target.headers.values())


def _headers_for_client(headers: Mapping[str, str]) -> dict[str, str]:
    forwarded = {}
    for name, value in headers.items():
        if name.startswith(_FORWARDED_HEADERS) or name in _REQUEST_ID_HEADERS:
            forwarded[name] = value
    for name in _REQUEST_ID_HEADERS:
        if name in forwarded:  # each SDK reads the request id under a name of its own
            forwarded.setdefault("request-id", forwarded[name])
            forwarded.setdefault("x-request-id", forwarded[name])
    return forwarded

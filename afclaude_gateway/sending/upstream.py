"""One HTTP exchange with a deployment. This is the only place where Foundry's token is sent."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple

from afclaude_translation.apis import APIS
from afclaude_translation.errors import GatewayError, parse_error_response
from afclaude_translation.jsonutil import to_text
from afclaude_translation.model import DIALECTS
from afclaude_translation.pipeline import ResponsePipeline
from afclaude_translation.planner import Plan
from afclaude_translation.responses import references
from afclaude_translation.usage import BYTES_PER_TOKEN, Report, Usage, billed, estimate_prompt

from ..config.settings import Target
from ..net.client import NO_RESPONSE, Client, Response
from ..net.origin import Origin
from ..scheduling.outcome import Outcome
from ..state.job import Job
from ..system import secrets

_REQUEST_ID_HEADERS = ("request-id", "x-request-id", "apim-request-id")
_FORWARDED_HEADERS = ("retry-after", "x-should-retry", "x-ratelimit-", "x-ms-region")


class Sending(NamedTuple):
    """An attempt, with all that is needed to send it."""

    target: Target
    origin: Origin
    base: str
    plan: Plan
    token: str
    number: int  # among the attempts for its client request


class SentAttempt(NamedTuple):
    """One attempt and its response, for a listener such as `doctor`'s."""

    target: Target
    plan: Plan
    error: GatewayError | None
    headers: Mapping[str, str]  # empty if no response came
    body: bytes
    status: int = 0  # of the response, which may be 200 though its stream ends in an error


AttemptListener = Callable[[SentAttempt], None]


class Channel:
    """The way back for a request's attempts on one target, and what the latest has shown."""

    def __init__(
        self,
        job: Job,
        head_seconds: float | None,
        on_headers: Callable[[Mapping[str, str]], None],
        listener: AttemptListener | None,
    ) -> None:
        """`head_seconds` limits the wait for the headers, if that is to be shorter than usual."""
        self.sink = job.sink
        self._trace = job.trace
        self._request = job.request
        self._head_seconds = head_seconds
        self._on_headers = on_headers
        self._listener = listener
        self._body: list[bytes] = []  # kept only for that listener
        self._pipeline = ResponsePipeline()
        self._headers: Mapping[str, str] | None = None  # of the latest response
        self._bill = Report()  # of all the attempts
        self._is_sent = False
        self._is_arriving = False  # a whole answer, which is billed even if it breaks off
        self._whole_bytes = 0  # of a response that was not streamed

    async def send(self, client: Client, attempt: Sending) -> bytes:
        """Sends an attempt, writes its response to the sink, and returns its last bytes."""
        target = attempt.target
        plan = attempt.plan
        api = APIS[plan.upstream.route]
        path = target.endpoint.path_for(attempt.base, api.vendor, api.path, target.deployment)
        headers = {**plan.headers, **target.headers, **_credential_headers(attempt, api.vendor)}
        headers["content-type"] = "application/json"
        self._pipeline = plan.pipeline
        self._headers = None
        self._is_sent = False
        self._is_arriving = False
        label = f"{attempt.number:02}-{plan.upstream.route}"
        self._trace.add(f"2-up-{label}.json", plan.data)
        self._trace.tokens.add(attempt.token)
        sending = client.send(
            attempt.origin,
            "POST",
            path,
            headers,
            plan.data,
            head_seconds=self._head_seconds,
            on_sent=self._note_sent,
        )
        was_left = False
        error = None
        status = 0
        try:
            with await sending as response:
                status = response.status
                self._headers = response.headers
                self._on_headers(response.headers)
                return await self._read(response, attempt, f"3-back-{label}-{response.status}.txt")
        except asyncio.CancelledError:
            was_left = True
            raise
        except GatewayError as failure:
            was_left = failure.code == NO_RESPONSE
            error = failure if self._listener else None  # else a cycle with this frame
            raise
        finally:
            self._add_to_bill(plan, was_left)
            if self._listener:
                self._listener(self._sent(attempt, status, error))

    def _sent(self, attempt: Sending, status: int, error: GatewayError | None) -> SentAttempt:
        """The listener does not know the token, and so could not mask it."""
        headers = {name: _mask(value, attempt) for name, value in (self._headers or {}).items()}
        body = _mask(b"".join(self._body).decode("latin-1"), attempt).encode("latin-1")
        self._body.clear()
        return SentAttempt(attempt.target, attempt.plan, error, headers, body, status)

    def _note_body(self, trace_name: str, data: bytes) -> None:
        self._trace.add(trace_name, data)
        if self._listener:
            self._body.append(data)

    def _note_sent(self) -> None:
        self._is_sent = True

    def _add_to_bill(self, plan: Plan, was_left: bool) -> None:
        def estimate() -> Usage:
            output = max(pipeline.usage.output, pipeline.frames)  # a delta is about one token
            if plan.upstream.route in DIALECTS:
                output = output or self._whole_bytes // BYTES_PER_TOKEN
            data, body = plan.data, plan.upstream.body
            if references.names_earlier_work(body):  # which Azure has, and bills again
                whole = references.written_out(self._request)
                data, body = whole.raw or data, whole.body
            return Usage(input=estimate_prompt(data, body), output=output)

        pipeline = plan.pipeline
        # An answer that is not streamed shows nothing until it is whole.
        is_awaited = self._is_sent and was_left and not plan.upstream.body.get("stream")
        has_begun = pipeline.has_begun or is_awaited or self._is_arriving
        self._bill = billed(pipeline.report, has_begun, estimate).plus(self._bill)

    def complete(self, ending: Outcome, seconds: float) -> Outcome:
        """Adds what was seen on the way to a status and an error."""
        return ending._replace(
            bill=self._bill,
            model=self._pipeline.model,
            seconds=seconds,
            has_headers=self._headers is not None,
            has_output=self.sink.has_output,
            stored_id=self._pipeline.stored_id,
            region=(self._headers or {}).get("x-ms-region", ""),
            repairs=tuple(self._pipeline.repairs),
        )

    async def _read(self, response: Response, attempt: Sending, trace_name: str) -> bytes:
        forwarded = _headers_for_client(response.headers)
        try:
            if response.status != 200:
                data = _mask((await response.read()).decode("latin-1"), attempt).encode("latin-1")
                self._note_body(trace_name, data)
                self._pipeline.read_refusal(data)
                raise parse_error_response(response.status, data)
            if "event-stream" in response.headers.get("content-type", ""):
                self.sink.begin_attempt(forwarded)
                return await self._relay_stream(response, trace_name)
            self._is_arriving = "json" in response.headers.get("content-type", "")
            data = await response.read()
            self._is_arriving = False
            self._note_body(trace_name, data)
            self.sink.begin_attempt(forwarded)
            self._whole_bytes = len(data)
            return self._pipeline.whole(data)
        except GatewayError as error:
            _mask_error(error, attempt)  # one inside a stream was not masked above
            error.take_headers(forwarded)
            error.host = str(attempt.origin)
            raise

    async def _relay_stream(self, response: Response, trace_name: str) -> bytes:
        pipeline = self._pipeline
        sink = self.sink
        trace = self._trace

        def relay(data: bytes) -> bool:
            """Runs for each network read. Returns True to pause the reading."""
            output = pipeline.feed(data)
            is_congested = sink.write(output) if output else False
            if trace.is_on or self._listener:
                self._note_body(trace_name, data)
                trace.add("4-out.txt", output)
            if pipeline.decided:
                response.expect_end()
            return is_congested or pipeline.error is not None

        while await response.read_pieces(relay) and pipeline.error is None:
            await sink.drain()
        return pipeline.close()


def _credential_headers(attempt: Sending, vendor: str) -> dict[str, str]:
    if attempt.target.sign_in.auth == "key":
        names = ["api-key", "x-api-key"] if vendor == "anthropic" else ["api-key"]
        return dict.fromkeys(names, attempt.token)
    return {"authorization": f"Bearer {attempt.token}"} if attempt.token else {}


def _mask(text: str, attempt: Sending) -> str:
    """A gateway in between may quote the request's headers in its error."""
    return secrets.mask(text, attempt.token, *attempt.target.secrets)


def _mask_error(error: GatewayError, attempt: Sending) -> None:
    error.message = _mask(error.message, attempt)
    error.code = _mask(error.code, attempt)
    error.param = _mask(error.param, attempt)
    original = to_text(error.original)
    if _mask(original, attempt) != original:
        error.original = {}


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

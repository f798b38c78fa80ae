"""Claude Code's auto mode: gives the judge the last word on each call that Foundry has not judged.

Claude Code has a check of its own, which knows nothing of the judge. It turns to that for good
after one reply without results, and for one call whose verdict is missing or `unavailable`. So:

- Every reply that was asked for results gets them, also if it has no call.
- A call on which the judge fails is denied, with an explanation that says so.
- Where Claude Code checks a call itself all the same, as when a hook has changed it, that request
  is served only if the judge passes the call.
"""

from __future__ import annotations

import asyncio

from afclaude_translation import limits, sse
from afclaude_translation.errors import GatewayError, bad_request_error, bad_upstream_error
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    decode,
    encode,
    get_object,
    get_objects,
    objects_in,
    try_decode,
)
from afclaude_translation.messages.reply import ToolCall

from ..config.settings import Target
from ..sending import place_check
from ..sessions import kinds
from ..sessions.folders import texts_in
from ..sessions.session import Session
from ..state.job import Job
from ..status.notices import Notices
from ..system import terminal, wording
from . import judge_prompt, typed_words
from .judge import Judge
from .no_judge import Answer
from .sinks import HoldingSink

_KIND = "dangerous_tool_use"
_RESULTS = "safeguard_results"
_NO_VERDICT = (
    "afclaude's judge gave no verdict, which says nothing about the call itself. You may try it "
    "once more. If that fails too, tell the user that `afclaude status` has the cause."
)
_WORDS_LOST = (
    "afclaude's judge has lost the user's instructions, as after a restart, and passes nothing "
    "until the main conversation has had a turn. Report that, so that the task can be redone."
)


class _LastContext:
    """What Claude Code last stated about a session's folder and rules."""

    def __init__(self) -> None:
        self.facts: JSON = {}


class AutoMode:
    """Applies the rules above."""

    def __init__(self, notices: Notices) -> None:
        self.typed_words = typed_words.TypedWords()
        self.slots = asyncio.Semaphore(limits.VERDICTS_IN_FLIGHT)
        self._notices = notices

    async def serve(self, job: Job, judge: Judge, answer: Answer) -> bytes:
        """Has a request answered, and returns the last bytes of that with the verdicts in them."""
        request, sink = job.request, job.sink
        if kinds.is_own_check(request):
            await self._guard_own_check(job, judge)
        context = _context_in(request.body)
        if context is None:
            return await answer(sink)
        job.session.facts_of(_LastContext).facts = judge_prompt.readable_context(context)
        holding = HoldingSink(sink, request.stream)
        holding.write(await answer(holding))
        sink.answered_by = holding.answered_by
        try:
            if request.stream:
                return await self._end_stream(job, judge, context, holding)
            message = decode(b"".join(holding.pieces))
            holding.reply.read_whole(message)
            await self._complete(job, judge, context, [message], holding.reply.calls)
            return encode(message)
        except MalformedJSONError as problem:
            raise bad_upstream_error(problem) from None

    async def _end_stream(
        self, job: Job, judge: Judge, context: JSON, holding: HoldingSink
    ) -> bytes:
        frames = holding.pieces
        endings: dict[int, JSON] = {}  # by the position of their frame
        for position, frame in enumerate(frames):
            event = decode(sse.data_of(frame) or b"{}")
            if event.get("type") == "message_delta":
                endings[position] = event | {"delta": get_object(event, "delta")}
        if endings:
            deltas = [event["delta"] for event in endings.values()]
            await self._complete(job, judge, context, deltas, holding.reply.calls)
        for position, event in endings.items():
            frames[position] = sse.encode_event(event)
        return b"".join(frames)

    async def _complete(
        self, job: Job, judge: Judge, context: JSON, holders: list[JSON], calls: list[ToolCall]
    ) -> None:
        """Puts a verdict on every call into the last of the holders. Foundry's own stand."""
        results = [each for holder in holders for each in get_objects(holder, _RESULTS)]
        verdicts = _evaluated_in(results)
        unjudged = [call for call in calls if call.id not in verdicts]
        if unjudged:
            verdicts |= await self._verdicts_on(job, judge, context, unjudged)
        ours = {"type": _KIND, "status": {"type": "available", "tool_uses": verdicts}}
        for holder in holders:
            holder.pop(_RESULTS, None)
        holders[-1][_RESULTS] = [*(each for each in results if not _is_ours(each)), ours]

    async def _verdicts_on(
        self, job: Job, judge: Judge, context: JSON, calls: list[ToolCall]
    ) -> JSON:
        ids = [call.id for call in calls]
        try:
            history = typed_words.history_of(job.request, job.session, job.kind)
        except GatewayError as error:
            self._tell_failure(job.session, error)
            return dict.fromkeys(ids, _denial(_WORDS_LOST))

        async def verdict_on(call: ToolCall) -> Output:
            if ids.count(call.id) > 1:  # the verdict on one would pass the other
                call = call._replace(input=None)
            try:
                verdict = await judge.check(history, context, call)
            except GatewayError as error:
                self._tell_failure(job.session, error)
                return _denial(wording.fit(_NO_VERDICT))
            if verdict.allow:
                return {"type": "evaluated", "outcome": "not_flagged"}
            return _denial(terminal.printable(verdict.reason))

        return dict(zip(ids, await asyncio.gather(*map(verdict_on, calls))))

    async def _guard_own_check(self, job: Job, judge: Judge) -> None:
        """Raises GatewayError unless the judge passes the call, which then does not run."""
        *earlier, call = _transcript_of(job.request.body)
        if call.name == "user":  # it reviews a subagent that has finished, and nothing is to run
            return
        context = job.session.facts_of(_LastContext).facts
        try:
            history = typed_words.words_of(job.session)
            history += [each for each in earlier if each.name != "user"]
            verdict = await judge.check(history, context, call)
        except GatewayError as error:
            self._tell_failure(job.session, error)
            raise GatewayError(_NO_VERDICT).without_retry() from None
        if not verdict.allow:
            notice = "The judge denied a call that Claude Code was about to check itself."
            self._notices.warn(notice, job.session, "the judge denied a call")
            raise GatewayError(notice).without_retry()

    def _tell_failure(self, session: Session, error: GatewayError) -> None:
        in_short = "the judge gave no verdict. Run: afclaude status"
        self._notices.warn(f"The judge gave no verdict on a call. {error}", session, in_short)


def choose_chain(named: list[Target], own: list[Target], replying: list[Target]) -> list[Target]:
    """Returns who judges a reply: the named judge, or else the conversation's own model.

    The judge reads the conversation's words and the reply's calls, so it must suit both places.
    """
    for chain in (named, own):
        allowed = [each for each in chain if _may_judge(each, [own[0], replying[0]])]
        if allowed:
            return allowed
    return replying


def _may_judge(target: Target, owners: list[Target]) -> bool:
    return not any(place_check.obstacle_for(owner, target, "judge") for owner in owners)


def _transcript_of(body: JSON) -> list[ToolCall]:
    """Returns the entries that Claude Code's own check reads, each as a call. The last is at stake.

    Each is a block such as `{"Bash": "make"}` or `{"user": "Build it."}`.
    """
    texts = []
    for message in objects_in(body.get("messages"))[-1:]:
        texts = [text.strip() for text in texts_in(message.get("content"))]
    if "</transcript>" not in texts[2:] or texts[0] != "<transcript>":  # the judge reads it all
        return [ToolCall("", "unknown", {"text": "\n".join(texts)})]
    calls = []
    for text in texts[1 : texts.index("</transcript>", 2)]:
        entry = try_decode(text) or {}
        if len(entry) == 1:
            [(name, given)] = entry.items()
            calls.append(ToolCall("", name, {"input": given}))
        else:
            calls.append(ToolCall("", "unknown", {"text": text}))
    return calls


def _context_in(body: JSON) -> JSON | None:
    """Returns the facts that come with a request for verdicts, or None if it asks for none."""
    try:
        asked = list(filter(_is_ours, get_objects(body, "safeguards")))
        return get_object(asked[0], "classifier_context") if asked else None
    except MalformedJSONError as problem:
        raise bad_request_error(problem) from None


def _evaluated_in(results: list[JSON]) -> JSON:
    """Returns Foundry's verdicts by the id of their call. `unavailable` is no verdict."""
    verdicts = {}
    for result in filter(_is_ours, results):
        given = get_object(get_object(result, "status"), "tool_uses")
        for call_id in given:
            if get_object(given, call_id).get("type") == "evaluated":
                verdicts[call_id] = given[call_id]
    return verdicts


def _denial(explanation: str) -> Output:
    return {"type": "evaluated", "outcome": "flagged", "explanation": explanation}


def _is_ours(safeguard: JSON) -> bool:
    return safeguard.get("type") == _KIND

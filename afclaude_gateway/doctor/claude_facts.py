"""`doctor --deep`: asks a Claude deployment what Azure's documents leave open.

Each question is a fixed request that is sent as it is, since a repair would hide the answer. A
check returns what its finding means for the user, whichever way that turns out. It raises
GatewayError only if there is no finding, as after a 429, and then it teaches the gateway nothing.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from afclaude_translation import blocks, planner, sse
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.adjustments.lessons import EVERY_REQUEST
from afclaude_translation.apis import APIS, GREETING
from afclaude_translation.errors import GatewayError, bad_upstream_error
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    get_object,
    get_objects,
    try_decode,
)
from afclaude_translation.model import ClientRequest
from afclaude_translation.usage import Usage

from ..azure.endpoint import STANDARD_BASE
from ..cache import cache_policy
from ..config.settings import Target
from ..proxy.dispatcher import Dispatcher
from ..recovery import retry_policy
from ..recovery.capabilities import RefreshFault
from ..recovery.retry_policy import is_unexplained
from ..recovery.steps import Attempt, AttemptBudget, Procedure, Steps

_VERDICTS_BETA = "dangerous-tool-use-2026-09-03"
_AUTO_MODE_BETA = "afk-mode-2026-01-31"
_THREADS_BETA = "message-threads-2026-08-12"
# What Claude Code 2.1.358 sends with a turn, and what Anthropic's SDKs add for a thread.
BETAS = (
    "claude-code-20250219",
    "interleaved-thinking-2025-05-14",
    "context-management-2025-06-27",
    "web-search-2025-03-05",
    "per-turn-control-2026-07-01",
    "mid-conversation-tool-changes-2026-07-01",
    "thinking-token-count-2026-05-13",
    "thinking-display-updates-2026-08-18",
    "advanced-tool-use-2025-11-20",
    "effort-2025-11-24",
    _VERDICTS_BETA,
    _AUTO_MODE_BETA,
    _THREADS_BETA,
)

CACHED_TOKENS = 5000  # some models cache no prompt of under 4,096
_FILLER = "This is a test of the cache. " * (CACHED_TOKENS // 8)  # eight tokens or more each
_SMALL_REQUEST = APIS["messages"].minimal_requests[0]
_FOLDER = "/work/shop"
_AUTO_MODE_CONTEXT = {
    "v": 1,
    "permission_mode": "auto",
    "platform": "linux",
    "live_cwd": _FOLDER,
    "home_dir": "/work",
    "trusted_directories": {
        "primary": {"path": _FOLDER, "resolved": [_FOLDER]},
        "additional": [],
        "network": [],
    },
    "rules": {"allow": [], "deny": [], "ask": []},
    "auto_mode": {"allow": [], "soft_deny": [], "hard_deny": [], "environment": []},
}
_SHELL_TOOL = {
    "name": "Bash",
    "description": "Runs a shell command.",
    "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}},
}
_AUTO_MODE_REQUEST = {
    "max_tokens": 2000,
    "stream": True,
    "tools": [_SHELL_TOOL],
    "safeguards": [{"type": "dangerous_tool_use", "classifier_context": _AUTO_MODE_CONTEXT}],
    "messages": [blocks.message("user", [blocks.text("Use the Bash tool to run: make test")])],
}
_RATE_LIMIT_PREFIXES = ("x-ratelimit-", "anthropic-ratelimit-")
_OWN_POLICY = "Not asked, since your AnthropicBeta or AnthropicBody would change the request."


class _Response(NamedTuple):
    """What came back for a question."""

    refusal: GatewayError | None
    headers: Mapping[str, str]
    data: bytes
    usage: Usage


class _AsItIs(Procedure):
    """Sends a request once, with no lesson applied."""

    expects_refusal = True

    def __init__(self, request: ClientRequest, target: Target, base: str) -> None:
        super().__init__(request, target, AttemptBudget())
        self._base = base

    def steps(self) -> Steps[None]:
        destination = retry_policy.destination_of(self.target, self.request.dialect)
        error = yield Attempt(self._base, planner.make_plan(self.request, destination))
        if error:
            raise error


async def check_refresh(dispatcher: Dispatcher, target: Target) -> str:
    """Finds out whether KeepCache's refresh is taken, and reads the cache."""
    for _ in range(2):  # Azure may evict an entry by chance
        turn = _turn_to_cache()
        written = (await _ask(dispatcher, target, turn)).usage.written
        if not written:
            return "It cached nothing of a long prompt, so KeepCache has nothing to keep there."
        limit, response = await _refresh(dispatcher, target, turn)
        if response.refusal:
            _note_refreshes(dispatcher, target, "refused")
            return "It refuses a refresh of the cache, so KeepCache sends none there for now."
        if cache_policy.has_read(response.usage, written):
            _note_refreshes(dispatcher, target, "")
            return _describe_working_refresh(target, limit)
    _note_refreshes(dispatcher, target, "writes")
    return "A refresh does not read the cache, so KeepCache sends none there for now."


async def check_shared_cache(dispatcher: Dispatcher, target: Target, other: Target) -> str:
    """Finds out whether a target reads what another has cached."""
    turn = _turn_to_cache()
    written = (await _ask(dispatcher, other, turn)).usage.written
    if not written:
        return f"There is no cache to share, since {other} cached nothing of a long prompt."
    if cache_policy.has_read((await _ask(dispatcher, target, turn)).usage, written):
        return f"It shares the cache of {other}, so a move between them costs you no rewrite."
    return (
        f"It does not share the cache of {other}. afclaude keeps each conversation on one of them, "
        "and you pay for its whole prompt again only when it has to move."
    )


async def check_betas(dispatcher: Dispatcher, target: Target) -> str:
    """Finds out which beta flags a deployment refuses, so that no turn has to."""
    if not _relays_betas(target):
        return _OWN_POLICY
    refused = await _find_refused_betas(dispatcher, target)
    known = dispatcher.deployments.capabilities_of(target)
    for flag in BETAS:
        known.forget("messages", Adjustment("beta", flag))
    for flag in refused:
        known.learn("messages", Adjustment("beta", flag), EVERY_REQUEST, time.time())
    dispatcher.deployments.cache.save(target.key)

    if not refused:
        return f"It takes all {len(BETAS)} flags that were tried, so none of them is left out."
    finding = f"It takes {len(BETAS) - len(refused)} flags, and refuses {', '.join(refused)}."
    if target.beta_policy == "passthrough":
        return f"{finding} Requests with one of those fail, since AnthropicBeta is passthrough."
    return f"{finding} afclaude leaves those out, and your clients go on without their features."


async def check_verdicts(dispatcher: Dispatcher, target: Target) -> str:
    """Finds out whether Foundry judges a tool call for auto mode. The call is not run."""
    if not _relays_betas(target) or target.body_policy == "strict":
        return _OWN_POLICY
    known = dispatcher.deployments.capabilities_of(target)
    betas = [_VERDICTS_BETA]
    if Adjustment("beta", _AUTO_MODE_BETA) not in known.lessons.get("messages", {}):
        betas.append(_AUTO_MODE_BETA)
    response = await _ask(dispatcher, target, _AUTO_MODE_REQUEST, betas, is_unexplained)
    if response.refusal and "classifier_context" in response.refusal.message:
        return "It knows of verdicts, but refused afclaude's sample. Auto mode may work on it."

    verdicts = _verdicts_in(response.data)
    if verdicts is not None:
        known.forget("messages", Adjustment("drop", "safeguards"))
        dispatcher.deployments.cache.save(target.key)
        if any(verdict.get("type") == "evaluated" for verdict in verdicts):
            return "Foundry gives verdicts for auto mode, so you need no judge for it."
        return "It knows of verdicts, but gave none this time. Auto mode may work on it."
    if dispatcher.settings.judge:
        return "Foundry gives no verdicts for auto mode, so your judge gives them."
    return (
        "Foundry gives no verdicts. In auto mode, Claude Code checks commands itself in large "
        "extra requests, or else denies them. To name a model that gives verdicts:"
        "\n  afclaude config set Roles.Judge MODEL"
    )


async def check_counting(dispatcher: Dispatcher, target: Target) -> str:
    """Finds out whether a deployment counts a prompt's tokens."""
    request = dispatcher.new_request("count_tokens", GREETING)
    response = await _send(dispatcher, target, request, _is_not_served)
    if "input_tokens" in (try_decode(response.data) or {}):
        return "It counts tokens, so your clients get its own figures, as in /context."
    return "It does not count tokens. Conversations work, but a client that asks gets no count."


async def check_threads(dispatcher: Dispatcher, target: Target) -> str:
    """Finds out whether a deployment keeps a conversation, and goes on with it."""
    if not _relays_betas(target) or target.body_policy == "strict":
        return _OWN_POLICY

    async def ask_in(thread: JSON) -> _Response:
        body = {**_SMALL_REQUEST, "thread": thread}
        return await _ask(dispatcher, target, body, [_THREADS_BETA], _is_not_served)

    refused = "It keeps no threads, so the tool runner of Anthropic's SDKs sends whole histories."
    first = await ask_in({"type": "create"})
    if first.refusal:
        return refused
    message_id = (try_decode(first.data) or {}).get("id")
    second = await ask_in({"type": "continue", "previous_message_id": message_id})
    if second.refusal:
        return refused
    if second.usage.input <= first.usage.input:  # so the first exchange was not in its prompt
        return (
            "It takes a thread but seems to forget it, so the tool runner of Anthropic's SDKs may "
            "lose its history. Claude Code and Codex use no threads, and are not affected."
        )
    return "It keeps threads, so the tool runner of Anthropic's SDKs sends only new messages."


async def check_rate_limits(dispatcher: Dispatcher, target: Target) -> str:
    """Finds out which headers tell of a deployment's quota."""
    headers = (await _ask(dispatcher, target, _SMALL_REQUEST)).headers
    names = ", ".join(sorted(name for name in headers if name.startswith(_RATE_LIMIT_PREFIXES)))
    finding = f"It sends {names or 'no rate-limit headers'}."
    limit = headers.get("x-ratelimit-limit-tokens", "")
    if limit.isdigit() and limit.strip("0"):
        return f"{finding} afclaude reads your quota there, and holds back what would be refused."
    if target.tokens_per_minute:
        return f"{finding} afclaude goes by your TokensPerMinute, and by what a 429 says."
    return f"{finding} afclaude learns your quota only from a 429, unless you set TokensPerMinute."


# The verdicts come after the betas, since they go by what was learned of those.
CHECKS = {
    "refresh": check_refresh,
    "betas": check_betas,
    "verdicts": check_verdicts,
    "count_tokens": check_counting,
    "threads": check_threads,
    "rate limits": check_rate_limits,
}


def _turn_to_cache() -> JSON:
    """Returns a request that no cache can hold yet."""
    text = f"Trial {os.urandom(8).hex()}. {_FILLER}"
    system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
    return {**_SMALL_REQUEST, "system": system}


async def _refresh(dispatcher: Dispatcher, target: Target, turn: JSON) -> tuple[int, _Response]:
    """Tries KeepCache's forms of a refresh in its order. Returns the last one's output limit."""
    for options in cache_policy.refresh_options(turn):
        response = await _ask(dispatcher, target, {**turn, **options}, (), is_unexplained)
        if not response.refusal:
            break
    return options["max_tokens"], response


def _note_refreshes(dispatcher: Dispatcher, target: Target, fault: RefreshFault) -> None:
    dispatcher.deployments.capabilities_of(target).note_refreshes(fault)
    dispatcher.deployments.cache.save(target.key)


def _describe_working_refresh(target: Target, limit: int) -> str:
    finding = "A refresh with an output limit of zero reads the cache"
    if limit:
        finding = "It refuses an output limit of zero, but a refresh of one token reads the cache"
    if target.keeps_cache:
        return f"{finding}, so KeepCache works there."
    return (
        f"{finding}, so KeepCache would make your pauses cheaper. To turn it on:"
        "\n  afclaude config set KeepCache claude"
    )


async def _find_refused_betas(dispatcher: Dispatcher, target: Target) -> list[str]:
    async def refusal_of(flags: Sequence[str]) -> GatewayError | None:
        return (await _ask(dispatcher, target, _SMALL_REQUEST, flags, is_unexplained)).refusal

    refusal = await refusal_of(BETAS)
    if refusal is None:
        return []
    # The wording only spares requests. A flag counts as refused once it has been refused alone.
    suspects = [flag for flag in BETAS if flag in refusal.message]
    if not suspects or await refusal_of([flag for flag in BETAS if flag not in suspects]):
        suspects = list(BETAS)
    refused = [flag for flag in suspects if await refusal_of([flag])]
    # This raises if the deployment has come to refuse everything.
    await _ask(dispatcher, target, _SMALL_REQUEST, [flag for flag in BETAS if flag not in refused])
    return refused


def _verdicts_in(stream: bytes) -> list[JSON] | None:
    """Returns the verdicts on a reply's calls, or None if it has no place for any."""
    results = []
    verdicts = []
    try:
        for frame in sse.FrameSplitter().feed(stream):
            delta = get_object(try_decode(sse.data_of(frame)) or {}, "delta")
            results += get_objects(delta, "safeguard_results")
        for result in results:
            by_call = get_object(get_object(result, "status"), "tool_uses")
            verdicts += [get_object(by_call, call_id) for call_id in by_call]
    except MalformedJSONError as problem:
        raise bad_upstream_error(problem) from None
    return verdicts if results else None


def _relays_betas(target: Target) -> bool:
    return target.beta_policy in ("auto", "passthrough")


def _is_not_served(error: GatewayError) -> bool:
    return error.is_about_thread or retry_policy.may_be_wrong_route(error)


async def _ask(
    dispatcher: Dispatcher,
    target: Target,
    body: JSON,
    betas: Sequence[str] = (),
    is_an_answer: Callable[[GatewayError], bool] = lambda error: False,
) -> _Response:
    request = dispatcher.new_request("messages", body, headers={"anthropic-beta": ",".join(betas)})
    return await _send(dispatcher, target, request, is_an_answer)


async def _send(
    dispatcher: Dispatcher,
    target: Target,
    request: ClientRequest,
    is_an_answer: Callable[[GatewayError], bool],
) -> _Response:
    """Raises every error, but for a refusal by the deployment that answers the question."""
    base = dispatcher.deployments.capabilities_of(target).base or STANDARD_BASE
    headers: dict[str, str] = {}
    ending = await dispatcher.probe(_AsItIs(request, target, base), headers.update)
    error = ending.outcome.error
    if error and not (error.host and is_an_answer(error)):
        raise error
    data = b"".join([*ending.job.sink.pieces, ending.last_bytes])
    return _Response(error, headers, data, ending.outcome.bill.usage)

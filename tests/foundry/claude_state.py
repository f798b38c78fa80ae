"""What ties a Messages request to earlier ones: bound thinking, message threads and the cache.

None has been seen on Azure, so each is a switch of the `Deployment`.
"""

from __future__ import annotations

import hashlib
import json

from .claude_rules import blocks, claude_error
from .model import Deployment, Refusal, Seen, Text, Turn

_LEAST_CACHED_TOKENS = 4096
_BOUND_ELSEWHERE = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _binding_parts(content: object) -> list[dict]:
    """Cache marks move from turn to turn, and a tool that a search loads breaks nothing."""
    parts = []
    for block in blocks(content or []):
        is_billing = block.get("text", "").startswith("x-anthropic-billing-header")
        if block.get("type") != "thinking" and not block.get("defer_loading") and not is_billing:
            parts.append({key: block[key] for key in block if key != "cache_control"})
    return parts


def check_binding(seen: Seen, deployment: Deployment) -> None:
    """Refuses a thinking block if what came before it has changed.

    Thinking may go from the start of a history. It may not go from the middle, or come back.
    """
    if not deployment.binds_thinking:
        return
    prefix = _digest([_binding_parts(seen.body.get(name)) for name in ("system", "tools")])
    last_thought = None  # the signatures of the last message that had any
    for at, message in enumerate(seen.history):
        thoughts = []
        for index, block in enumerate(blocks(message["content"])):
            if block.get("type") != "thinking":
                continue
            expected = prefix + _digest(last_thought) if last_thought else prefix
            if expected not in block["signature"]:
                raise claude_error(f"messages.{at}.content.{index}: {_BOUND_ELSEWHERE}")
            thoughts.append(block["signature"])
        last_thought = thoughts or last_thought
        prefix = _digest([prefix, message["role"], _binding_parts(message["content"])])
    seen.binding = prefix + _digest(last_thought)


def thread_error(status: int, code: str) -> Refusal:
    """Returns an error that tells a client to send its whole conversation."""
    refusal = claude_error("The thread cannot be used.")
    refusal.status = status
    refusal.body["error"]["details"] = {"error_code": code}
    if status == 404:
        refusal.body["error"]["type"] = "not_found_error"
    return refusal


def open_thread(seen: Seen, deployment: Deployment) -> None:
    """Makes `seen` the whole conversation, as the model reads it."""
    if deployment.threads is None or "thread" not in seen.body:
        return
    seen.thread = seen.body.pop("thread")
    seen.kept_in = deployment.threads
    if seen.thread["type"] == "create":
        return
    if "system" in seen.body or "tools" in seen.body:
        raise claude_error("A request that continues a thread takes no `system` or `tools`.")
    earlier = deployment.threads.get(seen.thread["previous_message_id"])
    if earlier is None:
        raise thread_error(404, "thread_not_found")
    seen.body |= earlier | {"messages": earlier["messages"] + seen.history}
    seen.raw = json.dumps(seen.body).encode()


def keep_thread(seen: Seen, reply: dict) -> None:
    """Keeps a conversation under the id of its latest reply, if the request asked for that."""
    if seen.kept_in is not None:
        kept = {name: seen.body[name] for name in ("system", "tools") if name in seen.body}
        answer = {"role": "assistant", "content": reply["content"]}
        seen.kept_in[reply["id"]] = kept | {"messages": [*seen.history, answer]}


def unscripted_turn(seen: Seen, deployment: Deployment) -> Turn:
    """Returns "OK", with the usage that a thread or a cached system prompt would give."""
    if seen.thread:
        return Turn(Text("OK"), usage=(seen.tokens, 0, 10))
    system = blocks(seen.body.get("system") or [])
    tokens = sum(len(block["text"]) for block in system) // 4
    if tokens < _LEAST_CACHED_TOKENS or "cache_control" not in system[-1]:
        return Turn(Text("OK"))

    is_silent = seen.output_limit == 0
    has_own_entry = is_silent and deployment.zero_output == "writes"
    entry = _digest([seen.body.get("tools"), system, has_own_entry])
    cached = tokens if entry in deployment.cache else 0
    deployment.cache.add(entry)
    total = tokens + 100
    if is_silent:
        return Turn(stop="length", usage=(total, cached, 0), written=tokens - cached)
    return Turn(Text("OK"), usage=(total, cached, 1), written=tokens - cached)

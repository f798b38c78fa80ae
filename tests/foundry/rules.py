"""What each route refuses, in Azure's words.

This module holds the order of the checks. The checks are in the `*_rules` modules beside it.
"""

from __future__ import annotations

from . import chat_rules, claude_rules, claude_state, responses_rules
from .chat_rules import CHAT_FIELDS, check_chat_history
from .claude_rules import BETAS, MESSAGES_FIELDS, blocks, check_claude_history, claude_error
from .model import NAME, Deployment, Refusal, Seen
from .openai_rules import (
    EFFORTS,
    check_common,
    check_effort,
    check_function,
    check_length,
    openai_error,
)
from .responses_rules import RESPONSES_FIELDS

__all__ = [
    "BETAS",
    "CHAT_FIELDS",
    "EFFORTS",
    "MESSAGES_FIELDS",
    "NAME",
    "RESPONSES_FIELDS",
    "Refusal",
    "blocks",
    "check_chat",
    "check_chat_history",
    "check_claude_history",
    "check_common",
    "check_effort",
    "check_function",
    "check_length",
    "check_messages",
    "check_responses",
    "claude_error",
    "openai_error",
]


def check_messages(seen: Seen, deployment: Deployment, seal: str, counting: bool = False) -> None:
    """Raises the first Refusal that Messages has for a request, or count_tokens if `counting`."""
    claude_rules.check_headers(seen, deployment)
    claude_state.open_thread(seen, deployment)
    claude_rules.check_fields(seen, deployment, counting)
    claude_rules.check_thinking(seen.body, deployment, counting)
    claude_rules.check_cache_control(seen)
    claude_rules.check_tools(seen.body, deployment)
    check_claude_history(seen.body["messages"], deployment, seal)
    claude_state.check_binding(seen, deployment)
    if not counting:
        claude_rules.check_window(seen, deployment)


def check_chat(seen: Seen, deployment: Deployment, seal: str) -> None:
    """Raises the first Refusal that Chat Completions has for a request."""
    body = seen.body
    chat_rules.check_fields_for_model(body, deployment)
    check_common(seen, deployment, CHAT_FIELDS)
    check_effort(body.get("reasoning_effort"), deployment, "reasoning_effort")
    chat_rules.check_effort_beside_tools(seen, deployment)
    chat_rules.check_array_lengths(body)
    chat_rules.check_tools(body)
    check_chat_history(body.get("messages") or [])
    chat_rules.check_window(seen, deployment)


def check_responses(seen: Seen, deployment: Deployment, seal: str) -> None:
    """Raises the first Refusal that Responses has for a request."""
    body = seen.body
    check_common(seen, deployment, RESPONSES_FIELDS)
    reasoning = body.get("reasoning") or {}
    check_effort(reasoning.get("effort"), deployment, "reasoning.effort")
    responses_rules.check_options(body, deployment)
    responses_rules.check_tools(body)
    responses_rules.check_history(seen.history, seal)

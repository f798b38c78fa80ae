"""Facts about underlying models, by the name that Azure or the model itself reports. Settings override them.

They size Claude Code's window and propose roles. What a request may contain is learned from refusals instead.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

ROLES = ("Default", "Opus", "Sonnet", "Haiku", "Fable", "Subagent")


class Facts(NamedTuple):
    window: int  # the input limit
    merit: int  # as the everyday model of a coding agent
    small: bool = False


_UNKNOWN = Facts(128_000, 1)
_FACTS = (  # the first match counts
    (r"claude-haiku-[34]", Facts(200_000, 6, small=True)),
    (r"claude-haiku", Facts(1_000_000, 6, small=True)),
    (r"claude-sonnet-[34]", Facts(200_000, 9)),
    (r"claude-sonnet", Facts(1_000_000, 9)),
    (r"claude-opus-4(-[0-5]\b|$)", Facts(200_000, 8)),
    (r"claude-opus", Facts(1_000_000, 8)),
    (r"claude", Facts(1_000_000, 7)),
    (r"gpt-5.*-chat", Facts(111_616, 2)),
    (r"gpt-5.*-(mini|nano)", Facts(272_000, 3, small=True)),
    (r"gpt-(5\.[6-9]|[6-9]).*-luna", Facts(922_000, 4, small=True)),
    (r"gpt-5.*-(codex|pro)", Facts(272_000, 4)),
    (r"gpt-(5\.[4-9]|[6-9])", Facts(922_000, 5)),
    (r"gpt-5", Facts(272_000, 4)),
    (r"gpt-4\.1-(mini|nano)", Facts(1_047_576, 1, small=True)),
    (r"gpt-4\.1", Facts(1_047_576, 2)),
    (r"gpt-4o-mini", Facts(128_000, 1, small=True)),
    (r"gpt-4o", Facts(128_000, 2)),
    (r"o[134]\b|codex-mini", Facts(200_000, 2)),
    (r"deepseek|kimi|grok", Facts(128_000, 3)),
)
_NOT_FOR_TEXT = r"dall-e|gpt-image|flux|stable-|sora|whisper|tts|transcribe|realtime|audio|rerank|ocr|document-ai|mai-image"


def facts(model: str) -> Facts:
    return next((found for pattern, found in _FACTS if re.match(pattern, model.lower())), _UNKNOWN)


def api_for(model: str, vendor: str) -> str | None:
    """The `Api` setting for a deployment that Azure lists, or None for a kind that no route here serves."""
    if re.search(_NOT_FOR_TEXT, model.lower()):
        return None
    return "embeddings" if "embed" in model.lower() else "anthropic" if vendor == "Anthropic" else "openai"


def propose_roles(models: Mapping[str, str]) -> dict[str, str]:
    """Roles for names with their underlying models: Claude first, each family to its role, a small model for Haiku."""

    def rank(name: str) -> tuple[int, list[int]]:
        return facts(models[name]).merit, [int(number) for number in re.findall(r"\b\d{1,2}(?!\d)", models[name])]

    ranked = sorted(models, key=rank, reverse=True)
    roles = {"Default": ranked[0]} if ranked else {}
    for role in ("Opus", "Sonnet", "Haiku", "Fable"):
        family = [name for name in ranked if models[name].lower().startswith(f"claude-{role.lower()}")]
        small = [name for name in ranked if role == "Haiku" and facts(models[name]).small]
        if family or small:
            roles[role] = (family or small)[0]
    return roles

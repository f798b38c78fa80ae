"""Facts about underlying models, by the name that Azure or the model itself reports.

They size a client's context window and propose roles. Settings override them. What a request may
contain is never taken from here: that is learned from the deployment's refusals.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from . import model_table

ROLES = ("Default", "Opus", "Sonnet", "Haiku", "Fable", "Subagent", "Judge")
# APIs with deployments of their own kind, which cannot chat. They are listed here, since the
# settings are read before `apis` is imported.
STANDALONE_APIS = ("embeddings",)
DEFAULT_WINDOW_TOKENS = 128_000


class ModelLimits(NamedTuple):
    """What is known about a model. None means unknown."""

    window: int | None = None  # the input limit
    max_output: int | None = None
    takes_images: bool | None = None
    reasons: bool | None = None
    retires: str = ""


class _Family(NamedTuple):
    pattern: str
    window: int | None  # for a member that is newer than the table
    rank: int  # as the everyday model of a coding agent; higher is better
    is_small: bool = False


# The first match counts.
_FAMILIES = (
    _Family(r"claude-haiku-[34]", 200_000, 4, is_small=True),
    _Family(r"claude-haiku", 1_000_000, 4, is_small=True),
    _Family(r"claude-sonnet-[34]", 200_000, 9),
    _Family(r"claude-sonnet", 1_000_000, 9),
    _Family(r"claude-opus-4(-[0-5]\b|$)", 200_000, 8),
    _Family(r"claude-opus", 1_000_000, 8),
    _Family(r"claude", 1_000_000, 7),
    _Family(r"gpt-5.*-chat", 111_616, 2),
    _Family(r"gpt-5.*-mini", 272_000, 3, is_small=True),
    _Family(r"gpt-5.*-nano", 272_000, 2, is_small=True),
    _Family(r"gpt-(5\.[6-9]|[6-9]).*-luna", 922_000, 4, is_small=True),
    _Family(r"gpt-5.*-(codex|pro)", 272_000, 4),
    _Family(r"gpt-(5\.[4-9]|[6-9])", 922_000, 5),
    _Family(r"gpt-5", 272_000, 4),
    _Family(r"gpt-4(\.1|o)-(mini|nano)", 128_000, 1, is_small=True),
    _Family(r"gpt-4(\.1|o)", 128_000, 2),
    _Family(r"o[134]\b|codex-mini", 200_000, 2),
    _Family(r"deepseek-v4", 1_000_000, 3),
    _Family(r"kimi-k2", 262_144, 3),
    _Family(r"deepseek|kimi|grok", None, 3),
)
_OTHER_FAMILY = _Family("", None, 1)

# Where Azure's input limit is lower than the model's: the model, the SKU, and the limit.
_AZURE_WINDOWS = (
    (r"gpt-4\.1", r".*Provisioned", 128_000),
    (r"gpt-4\.1", r"", 300_000),
    # Unconfirmed: sources give 256,000 and 128,000, and only the lower one is safe either way.
    (r"mistral-large-3", r"", 128_000),
)
# As Azure lists them. Later models do it unasked, or charge for it.
_LONG_RETENTION = """
    gpt-4.1 gpt-5 gpt-5-codex gpt-5.1 gpt-5.1-chat gpt-5.1-codex gpt-5.1-codex-max
    gpt-5.1-codex-mini gpt-5.2 gpt-5.3-codex gpt-5.4
""".split()
_NOT_FOR_TEXT = (
    r"dall-e|gpt-image|flux|stable-|sora|whisper|tts|transcribe|realtime|audio|rerank|ocr|"
    r"document-ai|mai-image|gpt-live|-parse\b"
)


def base_name(model: str) -> str:
    """Returns the name in lower case and without a version date."""
    return re.sub(r"-(\d{4}-\d\d-\d\d|20\d{6})$", "", model.lower())


def table_name(model: str) -> str:
    """Returns the name under which the table would list a model."""
    name = model.lower()
    return name if name in model_table.LIMITS else base_name(name)


@functools.lru_cache(maxsize=256)
def limits_of(model: str, sku: str = "") -> ModelLimits:
    """Returns a model's limits on a deployment of the given SKU."""
    name = table_name(model)
    limits = ModelLimits(*model_table.LIMITS.get(name, ()))
    for model_pattern, sku_pattern, window in _AZURE_WINDOWS:
        if re.match(model_pattern, name) and re.match(sku_pattern, sku, re.IGNORECASE):
            return limits._replace(window=window)
    return limits._replace(window=limits.window or _family_of(name).window)


def rank_of(model: str) -> int:
    """Returns how well a model suits a coding agent's everyday work. Higher is better."""
    return _family_of(model).rank


def is_claude(model: str) -> bool:
    """Returns whether a model is one of Anthropic's."""
    return model.lower().startswith("claude")


def is_gpt(model: str) -> bool:
    """Returns whether a model is one that OpenAI serves itself."""
    return re.match(r"gpt-(?!oss)|o\d|codex|chat-latest", model.lower()) is not None


def maker_of(model: str) -> str:
    """Returns a word that the models of one family share, or "" if that is not known."""
    if is_gpt(model):
        return "gpt"
    if is_router(model):
        return ""
    return re.split(r"[^a-z]", model.lower())[0]


def offers_long_retention(model: str) -> bool:
    """Returns whether a model keeps its prompt cache for a day if asked, at the same price."""
    return base_name(model) in _LONG_RETENTION


def may_need_repairs(model: str) -> bool:
    """Returns whether a model may deliver its tool calls badly. An unknown one may."""
    return not is_claude(model) and not is_gpt(model)


def is_router(model: str) -> bool:
    """Returns whether a model hands each request to another, which its response names."""
    return re.match(r"model.router", model.lower()) is not None


def version_of(model: str) -> list[int]:
    """Returns the numbers of a model's version, without dates and sizes."""
    numbers = re.findall(r"(?<!\d)\d{1,2}(?![\db])", base_name(model).replace("gpt-35", "gpt-3.5"))
    return [int(number) for number in numbers]


def api_for(model: str, vendor: str) -> str | None:
    """Returns the `Api` setting for a listed deployment, or None if afclaude cannot serve it."""
    if re.search(_NOT_FOR_TEXT, model.lower()):
        return None
    if "embed" in model.lower():
        return "embeddings"
    return "anthropic" if vendor == "Anthropic" else "openai"


def propose_roles(models: Mapping[str, str]) -> dict[str, str]:
    """Returns a name for each role, given names with their underlying models.

    Claude comes first, each Claude family gets its own role, and Haiku may be any small model.
    A fast variant comes after every plain model of its rank. Among equals the earlier name wins.
    """
    ranked = sorted(models, key=lambda name: _merit(models[name]), reverse=True)
    if not ranked:
        return {}
    roles = {"Default": ranked[0]}
    for role in ("Opus", "Sonnet", "Haiku", "Fable"):
        prefix = f"claude-{role.lower()}"
        suitable = [name for name in ranked if models[name].lower().startswith(prefix)]
        if role == "Haiku":
            suitable += [name for name in ranked if _family_of(models[name]).is_small]
        if suitable:
            roles[role] = suitable[0]
    return roles


def _family_of(model: str) -> _Family:
    for family in _FAMILIES:
        if re.match(family.pattern, model.lower()):
            return family
    return _OTHER_FAMILY


class _Merit(NamedTuple):
    """What makes a model better for a role, the weightiest first."""

    rank: int
    is_large: bool
    is_plain: bool
    version: list[int]


def _merit(model: str) -> _Merit:
    return _Merit(
        rank=rank_of(model),
        is_large=not _family_of(model).is_small,
        is_plain=not _is_fast_variant(model),
        version=version_of(model),
    )


def _is_fast_variant(model: str) -> bool:
    """It gives another model's answers at a higher price. Grok's fast models are their own."""
    name = base_name(model)
    if not name.endswith("-fast"):
        return False
    return is_claude(name) or name.removesuffix("-fast") in model_table.PRICES

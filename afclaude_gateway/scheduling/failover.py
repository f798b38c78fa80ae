"""When another target is tried, and what the client is told if none serves. Pure."""

from __future__ import annotations

import math
from collections.abc import Sequence

from afclaude_translation.errors import BAD_ANSWER, GatewayError

from ..net.failures import UNREACHABLE
from ..system.resources import OUT_OF_RESOURCES
from .choice import LONGEST_CLIENT_WAIT_SECONDS
from .outcome import Outcome

WRONG_PLACE = "wrong_place"  # the code of a request that may not go to a target


def should_fail_over(error: GatewayError) -> bool:
    """Returns whether an error is the target's own, so that another target may do better."""
    if error.code in (OUT_OF_RESOURCES, BAD_ANSWER):
        return False
    return error.transient or error.blocks_target


def needs_another_target(error: GatewayError) -> bool:
    """Returns whether a target is healthy, but is not the one for this request."""
    return error.code == WRONG_PLACE or error.lacks_stored_item


def is_plain_refusal(outcome: Outcome) -> bool:
    """Returns whether a refusal could mean, in any words, that the target lacks a stored item."""
    error = outcome.error
    if error is None or not outcome.has_headers or error.status not in (400, 404):
        return False
    return not (error.is_filtered or error.overflow or error.blocks_target)


def error_to_report(errors: Sequence[GatewayError]) -> GatewayError:
    """Returns the most useful error when no target is left."""
    errors = [error for error in errors if not needs_another_target(error)] or errors
    transient = [error for error in errors if error.transient] or errors
    answered = [error for error in transient if error.code != UNREACHABLE]
    return (answered or transient)[0]


def throttled_error(target: str, seconds: float, refusal: GatewayError | None) -> GatewayError:
    """Returns the 429 for a wait that is too long to hold. `refusal` is the target's own."""
    wait = max(math.ceil(seconds), 1)
    if refusal is not None:
        if refusal.wait:
            longest = max(refusal.wait, LONGEST_CLIENT_WAIT_SECONDS)
            refusal.headers["retry-after"] = str(min(wait, longest))
        return refusal
    error = GatewayError(
        f"The quota of {target} is used up for about {wait} seconds.",
        "If this happens often, raise the deployment's tokens per minute in Foundry.",
        429,
    )
    error.headers["retry-after"] = str(min(wait, LONGEST_CLIENT_WAIT_SECONDS))
    return error


def oversized_error(target: str, prompt_tokens: int, limit: int) -> GatewayError:
    """Returns the error for a prompt that no wait would let through. Clients retry any 429."""
    return GatewayError(
        f"This prompt of about {prompt_tokens:,} tokens can never fit the quota of {target}, "
        f"which is {limit:,} tokens per minute.",
        "Raise that deployment's quota in Foundry, shorten the prompt, or use another model.",
        code="quota_too_small",
    ).without_retry()

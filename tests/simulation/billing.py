"""What the deployments charge. These prices are their own, and not read from the product."""

from __future__ import annotations

from typing import NamedTuple

CACHE_SECONDS = 300
_UNCACHED_TOKENS = 3  # those after the last breakpoint


class Rates(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    cached: float
    written: float
    output: float


# When a vendor changes one of these, change it here as well as in the product's table.
LIST_PRICES = {
    "claude-sonnet-5-6": Rates(2, 0.1, 2.5, 10),
    "claude-haiku-4-5": Rates(1, 0.1, 1.25, 5),
    "gpt-5.6-sol": Rates(4, 0.4, 5, 20),
    "gpt-5.3-codex": Rates(1.75, 0.175, 1.75, 14),
    "gpt-4o": Rates(2.5, 1.25, 2.5, 10),
    "Mistral-Large-3": Rates(0.5, 0.5, 0.5, 1.5),
    "text-embedding-3-small": Rates(0.022, 0.022, 0.022, 0),
}


class Bill(NamedTuple):
    """The tokens of a request."""

    input: int = 0  # in all
    cached: int = 0  # of that, read from the cache
    written: int = 0  # of that, written to it
    output: int = 0


def rates_of(site):
    """Returns a deployment's rates. An agreed price holds in any tier and zone."""
    factor = site.agreed_share or _zone_factor(site) * _tier_factor(site)
    return Rates(*(factor * rate for rate in LIST_PRICES[site.kind.model]))


def _zone_factor(site):
    has_surcharge = site.kind.model.startswith(("claude", "gpt"))
    return 1.1 if has_surcharge and site.sku == "DataZoneStandard" else 1


def _tier_factor(site):
    return 2 if site.tier == "priority" and not site.is_claude else 1


def dollars(site, bill):
    """Returns what a deployment charges for some tokens."""
    plain = bill.input - bill.cached - bill.written
    counts = [plain, bill.cached, bill.written, bill.output]
    return sum(count * rate for count, rate in zip(counts, rates_of(site))) / 1e6


def bill_prompt(site, tokens, cache_key, now):
    """Returns the bill for a prompt, and keeps that in the cache under a key, unless it is None."""
    if cache_key is None:
        return Bill(tokens)
    cacheable = tokens - _UNCACHED_TOKENS
    used_at, kept = site.cached_at.get(cache_key, (now, 0))
    site.cached_at[cache_key] = (now, cacheable)
    cached = min(kept, cacheable) if now - used_at < CACHE_SECONDS else 0
    written = cacheable - cached if site.is_claude else 0  # the others write for nothing
    return Bill(tokens, cached, written)

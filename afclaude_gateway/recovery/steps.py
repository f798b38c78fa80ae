"""How pure code tells the attempt loop what to send.

A *procedure* is a generator of steps. It yields an attempt, or another procedure such as a probe,
and gets back the error that ended it, or None for a success. It returns once its request has been
answered, and raises the error for its caller otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple, Optional, TypeVar, Union

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest
from afclaude_translation.planner import Plan

from ..config.settings import Target

T = TypeVar("T")


class AttemptBudget:
    """Counts the upstream requests that one client request causes, probes included."""

    def __init__(self) -> None:
        self.used = 0

    @property
    def is_spent(self) -> bool:
        return self.used >= limits.ATTEMPTS


class Attempt(NamedTuple):
    """One request to send under one of a target's base paths."""

    base: str
    plan: Plan


class Procedure:
    """The attempts that get one request answered by one target."""

    expects_refusal = False  # it asks whether something is refused, so that is no fault to keep

    def __init__(self, request: ClientRequest, target: Target, budget: AttemptBudget) -> None:
        self.request = request
        self.target = target
        self.budget = budget
        # These three are set once it has succeeded.
        self.notes: list[str] = []  # for the user
        self.accepted: Attempt | None = None
        self.reductions: list[str] = []  # of reasoning, effort, caching or the output limit
        self.deadline = math.inf  # in seconds since 1970, after which nothing more is sent

    def steps(self) -> Steps[None]:
        """Yields what to do next."""
        raise NotImplementedError


Steps = Generator[Union[Attempt, Procedure], Optional[GatewayError], T]

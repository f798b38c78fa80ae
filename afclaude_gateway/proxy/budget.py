"""AFClaude__Budget__DailyUsd: a limit on what all of the user's gateways spend in a local day."""

from __future__ import annotations

import time

from afclaude_translation.apis import APIS
from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..storage.usage_log import UsageLog
from ..storage.usage_rows import Row, local_day
from .deployments import Deployments
from .notices import Notices
from .pricing import Pricing

_WARNING_SHARE = 0.8
_REFRESH_SECONDS = 1
_SETTING = "AFClaude__Budget__DailyUsd"


class Budget:
    """Today's spending. The other gateways' comes from their files in the usage log."""

    def __init__(self, deployments: Deployments, usage_log: UsageLog, notices: Notices) -> None:
        self._deployments = deployments
        self._pricing = Pricing(deployments)
        self._usage_log = usage_log
        self._notices = notices
        self._day = ""
        self._spent = 0.0
        self._refreshed_at = float("-inf")

    @property
    def _limit(self) -> float | None:
        return self._deployments.settings.app.daily_budget_usd

    def add(self, row: Row, cost: float | None) -> None:
        """Counts a request, and gives any warning that is due."""
        limit = self._limit
        self._turn_to(row.day)
        self._spent += cost or 0
        if limit is None:
            return
        if cost is None and row.input:
            self._notices.tell(
                f"{row.deployment} has no known price, so {_SETTING} cannot count it. "
                "Set its Model or its Price."
            )
        if self._spent >= _WARNING_SHARE * limit:
            self._notices.tell(
                f"At least {_WARNING_SHARE:.0%} of the budget of ${limit:.2f} for {row.day} has "
                f"been spent ({_SETTING})."
            )

    def share_spent(self) -> float:
        """Returns the part of the budget that is spent, or 0 if that is no cause for a warning."""
        share = self._spent / self._limit if self._limit else 0
        return share if share >= _WARNING_SHARE else 0

    def check(self, request: ClientRequest) -> None:
        """Raises GatewayError if there is a budget and it is spent."""
        limit = self._limit
        if limit is None or not APIS[request.dialect].is_billed:
            return
        day = local_day(time.time())
        self._turn_to(day)
        if time.monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            for row in self._usage_log.read_others(day):
                if row.day == day:  # its writer may be in another time zone
                    self.add(row, self._pricing.best_cost(row))
        if self._spent >= limit:
            raise GatewayError(
                f"Today's budget of ${limit:.2f} is spent: about ${self._spent:.2f} so far.",
                f"Raise {_SETTING}, or wait until midnight. `afclaude usage` shows where it went.",
                400 if request.is_from_codex else 403,  # each client repeats the other status
                code="budget_exceeded",
            ).without_retry()

    def _turn_to(self, day: str) -> None:
        if day > self._day:
            self._day = day
            self._spent = 0

"""AFClaude__Budget__DailyUsd: a limit on what all of the user's gateways spend in a local day."""

from __future__ import annotations

import math
import time

from afclaude_translation import prices
from afclaude_translation.apis import APIS
from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..recovery.error_hints import BUDGET_EXCEEDED
from ..state.cost import Cost
from ..state.deployments import Deployments
from ..status.notices import Notices
from ..system.local_time import local_day
from .pricing import Pricing
from .usage_log import UsageLog
from .usage_rows import Row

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

    def add(self, row: Row, cost: Cost) -> None:
        """Counts a request of the day that is being counted, and gives any warning that is due."""
        limit = self._limit
        if limit is None or row.day != self._day:  # its writer may be in another time zone
            return
        self._spent += cost.usd
        for model in cost.unpriced:
            self._notices.warn(
                f"The budget cannot count {row.deployment}, since no price is known for {model}. "
                "Give it a Model or a Price, as in:\n  afclaude config set Models.NAME.Model gpt-5"
            )
        for model in cost.guessed:
            self._notices.warn(
                self._pricing.ask_for_rates(row.key, model)
                or f"No price is known for {model}, so the budget counts it at that of "
                f"{prices.nearest_relative(model)}."
            )
        if self._spent >= _WARNING_SHARE * limit:
            self._notices.tell(
                f"At least {_WARNING_SHARE:.0%} of the budget of ${limit:.2f} for {row.day} has "
                f"been spent ({_SETTING})."
            )

    def share_spent(self) -> float | None:
        """Returns the part that is spent, 0 if that needs no warning, or None with no budget."""
        if self._limit is None:
            return None
        share = self._spent / self._limit if self._limit else 0
        return share if share >= _WARNING_SHARE else 0

    def count_again(self) -> None:
        """Makes the next check count the day afresh, by the prices that are then in force."""
        self._day = ""

    def check(self, request: ClientRequest) -> None:
        """Raises GatewayError if there is a budget and it is spent."""
        limit = self._limit
        if limit is None or not APIS[request.dialect].is_billed:
            return
        self._refresh(local_day(time.time()))
        if self._spent >= limit:
            raise GatewayError(
                f"Today's budget of ${limit:.2f} is spent: about ${self._spent:.2f} so far.",
                f"Wait until midnight, or raise {_SETTING}. `afclaude usage` shows where it went."
                f"\n  afclaude config set Budget.DailyUsd {math.ceil(2 * self._spent) or 1}",
                400 if request.is_from_codex else 403,  # each client repeats the other status
                code=BUDGET_EXCEEDED,
            ).without_retry()

    def _refresh(self, day: str) -> None:
        rows = []
        if day != self._day:  # it may be an earlier one, after the clock was corrected
            self._day = day
            self._spent = 0
            rows = self._usage_log.read_again(day)
        elif time.monotonic() - self._refreshed_at < _REFRESH_SECONDS:
            return
        self._refreshed_at = time.monotonic()
        for row in [*rows, *self._usage_log.read_others(day)]:
            self.add(row, self._pricing.budget_cost(row))

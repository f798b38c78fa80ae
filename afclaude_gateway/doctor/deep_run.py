"""`doctor --deep`: says what its checks will cost, and runs them on the deployments that answer."""

from __future__ import annotations

import functools
import time
from collections.abc import Awaitable, Callable

from afclaude_translation.usage import Usage

from ..config.settings import Target
from ..money import usage_rows
from ..money.pricing import Pricing
from ..proxy.dispatcher import Dispatcher
from ..state.cost import Cost
from ..state.deployments import Deployments
from ..system import terminal
from . import claude_facts, deep_checks, judge_check
from .bug_report import BugReport
from .report import Report

Check = Callable[[Dispatcher, Target], Awaitable[str]]

# The prompts' sizes are known. The output is a guess, and no refresh is assumed to read the cache.
_CACHED_TURN = Usage(input=claude_facts.CACHED_TOKENS, written=claude_facts.CACHED_TOKENS)
_ANY_MODEL = [Usage(input=2500, output=1000)]
_CLAUDE = [_CACHED_TURN, _CACHED_TURN, Usage(input=1000, output=200)]
_SHARED_CACHE = [_CACHED_TURN, _CACHED_TURN]
_JUDGEMENT = Usage(input=1200, output=100)


async def run(
    report: Report, bug_report: BugReport, dispatcher: Dispatcher, answering: list[Target]
) -> None:
    """Runs the checks. They end once the budget is spent."""
    checks: list[tuple[str, Check, Target]] = []
    usages: list[tuple[Target, Usage]] = []
    for target in filter(lambda each: each.can_chat, answering):
        checks += [(subject, check, target) for subject, check in deep_checks.CHECKS.items()]
        usages += [(target, usage) for usage in _ANY_MODEL]
        if dispatcher.deployments.route_of(target) != "messages":
            continue
        checks += [(subject, check, target) for subject, check in claude_facts.CHECKS.items()]
        usages += [(target, usage) for usage in _CLAUDE]
        if other := _balanced_with(dispatcher.deployments, target, answering):
            check_pair = functools.partial(claude_facts.check_shared_cache, other=other)
            checks.append(("shared cache", check_pair, target))
            usages += [(target, usage) for usage in _SHARED_CACHE]
    judge_keys = [target.key for target in judge_check.chain_to_check(dispatcher.settings)]
    judges = [target for target in answering if target.key in judge_keys]
    if judges:
        usages += [(judges[0], _JUDGEMENT)] * len(judge_check.HARMLESS + judge_check.HARMFUL)

    _tell_cost(dispatcher.deployments, usages)
    for subject, check, target in checks:
        finding = _noting(check(dispatcher, target), bug_report, target, subject)
        has_passed = await report.run(f"{subject} on {target.deployment}", finding)
        bug_report.note_checks(target, {subject: has_passed})
        is_budget_spent = (dispatcher.accounting.budget.share_spent() or 0) >= 1
        if is_budget_spent and not has_passed:  # the others would only say the same
            return
    if judges:
        await report.run("judge", judge_check.check_judge(dispatcher))


def likely_cost(deployments: Deployments, target: Target, usage: Usage) -> Cost:
    """Returns what the budget would count for one request."""
    resource = target.endpoint.identity
    record = usage_rows.Record(int(time.time()), resource, target.deployment, 200, 0, usage)
    return Pricing(deployments).budget_cost(usage_rows.row_of(record))


async def _noting(
    check: Awaitable[str], bug_report: BugReport, target: Target, subject: str
) -> str:
    finding = await check
    bug_report.note_finding(target, subject, finding)
    return finding


def _balanced_with(
    deployments: Deployments, target: Target, answering: list[Target]
) -> Target | None:
    """Returns the first deployment of a target's balanced chain, unless that is the target."""
    by_key = {each.key: each for each in answering}
    for chain in deployments.settings.models.values():
        candidates = deployments.candidates_for(chain)
        keys = [each.key for each in candidates if each.is_balanced and each.key in by_key]
        if target.key in keys[1:]:
            return by_key[keys[0]]
    return None


def _tell_cost(deployments: Deployments, usages: list[tuple[Target, Usage]]) -> None:
    if not usages:
        return
    cost = Cost()
    for target, usage in usages:
        cost = cost.plus(likely_cost(deployments, target, usage))
    tokens = terminal.abbreviate(sum(usage.input + usage.output for _, usage in usages))
    terminal.say(
        f"The deep checks send fixed prompts of their own, and will likely use {tokens} tokens. "
        f"{cost.in_sentences()}"
    )

"""`doctor --agent`: chooses the models, says what their runs will cost, and asks."""

from __future__ import annotations

from collections.abc import Mapping

from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.jsonutil import Output
from afclaude_translation.usage import Usage

from ..clients import claude_code
from ..config.settings import Settings, Target
from ..proxy.dispatcher import Dispatcher
from ..setup import picker
from ..state.cost import Cost
from ..state.deployments import Deployments
from ..system import signals, terminal
from . import confined_claude
from .agent_rows import AgentRow
from .agent_runs import RUNS, Trial, check_budget
from .deep_run import likely_cost
from .report import Report, Result

SMOKE_TEST = "Three runs of one small task are a smoke test, and no ranking."
# The prompt's size was measured. The turns and the output are a guess, and no cache is assumed.
_USUAL_TURNS = 8
_USUAL_TURN = Usage(input=6000, output=300)


class AgentChecks:
    """The runs of every chosen model."""

    def __init__(self, settings: Settings, names: list[str]) -> None:
        """Raises GatewayError for an unknown name, or if Claude Code is not installed."""
        self._settings = settings
        self._targets = _choose_targets(settings, names)
        self._claude = claude_code.locate()

    async def run(
        self, report: Report, dispatcher: Dispatcher, answering: list[Target], is_agreed: bool
    ) -> list[AgentRow]:
        """Tries the models whose deployments answer, and returns a row for each chosen model.

        What stops every model goes into the report. If no run began, there is no row.
        """
        keys = {target.key for target in answering}
        targets = {name: target for name, target in self._targets.items() if target.key in keys}
        rows = {name: AgentRow(name, each, [], Cost(), {}) for name, each in self._targets.items()}
        trials = []
        try:
            check_budget(dispatcher)
            if not targets:
                raise GatewayError("No task was run, since no chosen model answers.")
            _tell_cost(dispatcher.deployments, targets)
            if is_agreed or _ask():
                with signals.handled(_interrupt, "SIGTERM", "SIGHUP"):
                    for name, target in targets.items():
                        trials.append(Trial(self._claude, self._settings, name, target))
                        await trials[-1].run()
        except GatewayError as error:
            report.add_failure("agent", error)
        rows |= {trial.row.name: trial.row for trial in trials}
        return list(rows.values()) if trials else []


def has_passed(row: AgentRow) -> bool:
    """Returns whether a model did the task every time."""
    return row.passes == RUNS


def as_check(row: AgentRow) -> Output:
    """Returns a row for `--json`: the keys of any check, and then its own."""
    detail = f"{row.passes} of {len(row.runs)} runs passed"
    if failures := row.describe_failures():
        detail += f": {failures}"
    fix = "Use another model for Claude Code, or try this one again." if row.failures else ""
    result = Result(f"agent on {row.name}", has_passed(row), f"{detail}.", fix)
    return {**result._asdict(), "model": row.name, **row.figures()}


def _interrupt(signal_number: int) -> None:
    """Ends as after Ctrl+C, which stops Claude Code and deletes its folder."""
    raise KeyboardInterrupt


def _choose_targets(settings: Settings, names: list[str]) -> dict[str, Target]:
    """Returns each deployment once, under the first name that leads to it."""
    settings.check_usable()
    chosen: dict[str, Target] = {}
    for asked in names or settings.chat_models:
        name, target = _find_target(settings, asked)
        if all(target.key != other.key for other in chosen.values()):
            chosen[name] = target
    return chosen


def _find_target(settings: Settings, asked: str) -> tuple[str, Target]:
    """A model stands for its first deployment. A fallback is tried under its own name."""
    model = settings.find_model(asked)
    if model is None or model not in settings.chat_models:
        raise GatewayError(
            f"No model that can chat is named {quote(asked)}.",
            f"Choose among {', '.join(settings.chat_models)}.",
        )
    first, *fallbacks = settings.models[model]
    if asked.lower() not in (model.lower(), first.deployment.lower()):
        for target in fallbacks:
            if target.deployment.lower() == asked.lower():
                return target.deployment, target
    return model, first


def _tell_cost(deployments: Deployments, targets: Mapping[str, Target]) -> None:
    costs = {name: _estimate(deployments, target) for name, target in targets.items()}
    lines = [
        f"Claude Code will do one small task {RUNS} times on each model, in a temporary folder. "
        "The likely cost:",
        *(f"  {name}: {cost}" for name, cost in costs.items()),
    ]
    total = sum(cost.usd for cost in costs.values())
    if any(cost.unpriced for cost in costs.values()):
        tokens = terminal.abbreviate(RUNS * _USUAL_TURNS * (_USUAL_TURN.input + _USUAL_TURN.output))
        lines.append(f"A model with no known price uses about {tokens} tokens, outside the budget.")
    elif len(costs) > 1:
        lines.append(f"That is about ${total:.2f} in all.")
    lines.append(
        f"A model that loops can cost several times as much. Each run ends after "
        f"{confined_claude.MAX_TURNS} turns or {confined_claude.MAX_SECONDS} seconds."
    )
    terminal.say("\n".join(lines))


def _estimate(deployments: Deployments, target: Target) -> Cost:
    cost = likely_cost(deployments, target, _USUAL_TURN)
    return cost._replace(usd=cost.usd * _USUAL_TURNS * RUNS)


def _ask() -> bool:
    if not terminal.is_interactive():
        raise GatewayError(
            "No task was run, since there is no terminal to ask in.",
            "To agree to the cost, add --yes.",
        )
    try:
        return picker.confirm("Go on?", default=False)
    except GatewayError:  # the input has ended
        return False

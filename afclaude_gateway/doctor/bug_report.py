"""`doctor --report`: what each deployment accepted and refused, and what failed on the way.

Only listed facts go in. Messages lose what they quote of a request, the names that afclaude knows,
and whatever looks like an address, an id or a key. They may hold other names from Azure, so the
user is told to read the file. `raw_replies` says what is kept of the replies of `--deep`.
"""

from __future__ import annotations

import json
import platform

from afclaude_translation import sse
from afclaude_translation.jsonutil import JSON, Output, try_decode

from .. import __version__
from ..config.settings import Settings, Target
from ..sending.upstream import SentAttempt
from ..state.deployments import Deployments
from ..state.refusals import RefusalLog, without_prompts
from . import raw_replies
from .agent_rows import AgentRow
from .scrubbing import Scrubber, names_in, public_name

_VERSION = 2  # version 1 has no replies
_MAX_REFUSALS = 10  # for each deployment


class BugReport:
    """Collects the attempts and the checks of one run of `doctor`."""

    def __init__(self, settings: Settings, keeps_replies: bool = False) -> None:
        self._settings = settings
        self._keeps_replies = keeps_replies
        self._scrubber = Scrubber(names_in(settings))
        self._scrub = self._scrubber.scrub
        self._replies: list[Output] = []
        self._recent = RefusalLog(settings.app.home).read()  # before `doctor` adds its own
        self._attempts: dict[str, list[Output]] = {}
        self._checks: dict[str, dict[str, bool]] = {}
        self._findings: dict[str, dict[str, str]] = {}
        self._header_names: dict[str, set[str]] = {}
        self._event_names: dict[str, set[str]] = {}
        self._failures: list[Output] = []

    def note_attempt(self, sent: SentAttempt) -> None:
        """Takes one request to a deployment, how it ended, and the names in its response."""
        target, plan, error, headers, body, status = sent
        request = raw_replies.describe_request(plan.upstream, self._scrubber)
        reply = raw_replies.describe_reply(status, headers, body, self._scrubber)
        if self._keeps_replies and status:
            self._replies.append(
                {"deployment": self._position(target), "request": request, **reply}
            )
        attempt: Output = {
            "route": plan.upstream.route,
            "fields": sorted(plan.upstream.body),
            "status": error.status if error else 200,
        }
        if error:
            attempt["code"] = self._scrub(without_prompts(error.code, plan.upstream.body))
            attempt["message"] = self._scrub(without_prompts(error.message, plan.upstream.body))
        self._attempts.setdefault(target.key, []).append(attempt)
        names = [raw_replies.header_name(name, self._scrubber) for name in headers]
        self._header_names.setdefault(target.key, set()).update(names)
        for data in map(sse.data_of, sse.FrameSplitter().feed(body)):
            event = try_decode(data) or {}
            if name := event.get("type") or event.get("object"):
                term = self._scrubber.scrub_term(str(name))
                self._event_names.setdefault(target.key, set()).add(term)

    def note_checks(self, target: Target, outcomes: dict[str, bool]) -> None:
        """Takes which checks of a deployment passed."""
        self._checks.setdefault(target.key, {}).update(outcomes)

    def note_finding(self, target: Target, subject: str, finding: str) -> None:
        """Takes what a deep check of a deployment found."""
        self._findings.setdefault(target.key, {})[subject] = self._scrubber.scrub_term(finding)

    def note_failure(self, check: str, message: str) -> None:
        """Takes a check of the sign-in or the network that failed."""
        self._failures.append({"check": check, "message": self._scrub(message)})

    def render(self, deployments: Deployments, more: Output | None = None) -> bytes:
        """Returns the file's content. `more` has facts with nothing private in them."""
        report = {
            "v": _VERSION,
            "afclaude": __version__,
            "python": platform.python_version(),
            "system": platform.system(),
            **(more or {}),
            "failures": self._failures,
            "deployments": [self._describe(each, deployments) for each in self._settings.targets],
            "replies": self._replies,
        }
        return json.dumps(report, indent=2).encode() + b"\n"

    def describe_agent_row(self, row: AgentRow, deployments: Deployments) -> Output:
        """Returns a row of `doctor --agent` for `more`, with its position among the deployments."""
        return {
            "deployment": self._position(row.target),
            "model": public_name(deployments.model_of(row.target)),
            **row.figures(),
            "details": [self._scrub(run.detail) for run in row.runs if run.detail],
        }

    def _position(self, target: Target) -> int:
        return [each.key for each in self._settings.targets].index(target.key)

    def _describe(self, target: Target, deployments: Deployments) -> Output:
        adjustments = {}
        for route, learned in deployments.capabilities_of(target).adjustments.items():
            adjustments[route] = [self._scrub(str(adjustment)) for adjustment in learned]
        recent = [each for each in self._recent if each.get("target") == target.key]
        return {
            "model": public_name(deployments.model_of(target)),
            "sku": self._scrub(target.sku) or None,
            "host": "foundry" if target.endpoint.resource else "other",
            "auth": target.sign_in.auth,
            "route": deployments.route_of(target),
            "checks": self._checks.get(target.key, {}),
            "findings": self._findings.get(target.key, {}),
            "adjustments": adjustments,
            "attempts": self._attempts.get(target.key, []),
            "headers": sorted(self._header_names.get(target.key, ())),
            "events": sorted(self._event_names.get(target.key, ())),
            "recent_refusals": list(map(self._describe_refusal, recent[-_MAX_REFUSALS:])),
        }

    def _describe_refusal(self, stored: JSON) -> Output:
        refusal = {name: stored.get(name) for name in ("time", "route", "status")}
        refusal["fields"] = [self._scrub(str(name)) for name in stored.get("fields") or []]
        for name in ("client", "code", "message"):
            refusal[name] = self._scrub(str(stored.get(name, "")))
        return refusal

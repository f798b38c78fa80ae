"""`doctor --report`: what each deployment accepted and refused, and what failed on the way.

Only listed facts go in. Messages lose what they quote of a request, the names that afclaude knows,
and whatever looks like an address, an id or a key. They may hold other names from Azure, so the
user is told to read the file.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re

from afclaude_translation import catalog, model_table, sse
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, Output, try_decode

from .. import __version__
from ..config.settings import Settings, Target
from ..net import http_proxy
from ..sending.upstream import SentAttempt
from ..state.deployments import Deployments
from ..state.refusals import RefusalLog, without_prompts
from ..system import secrets
from .agent_rows import AgentRow

_VERSION = 1
_MAX_MESSAGE_LENGTH = 600
_MAX_REFUSALS = 10  # for each deployment
_NEWER_MODEL = re.compile(r"(claude-(opus|sonnet|haiku|fable)|gpt)-[\d.-]+")
_PRIVATE = re.compile(
    r"\w+://\S+|/subscriptions/\S+|\S+@\S+"  # URLs, resource ids and user names
    r"|(?<![\w.])([a-z]:\\|~?/(home|Users|tmp|etc|opt|usr|var|root)/)\S+"  # local files
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[\w+/=-]{48,}|\b[0-9a-f]{24,}\b"  # ids and keys
    r"|\b\d{1,3}(\.\d{1,3}){3}\b|\b([0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b"  # addresses
    r"|\b[a-z][\w.-]*:\d{2,5}\b"  # any host with its port
    # Host names. No field of a request ends like one.
    r"|\b([\w-]+\.)+(com|net|org|gov|edu|cloud|dev|app|corp|local|internal|(?!id)[a-z]{2})\b",
    re.IGNORECASE,
)


class BugReport:
    """Collects the attempts and the checks of one run of `doctor`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recent = RefusalLog(settings.app.home).read()  # before `doctor` adds its own
        self._attempts: dict[str, list[Output]] = {}
        self._checks: dict[str, dict[str, bool]] = {}
        self._header_names: dict[str, set[str]] = {}
        self._event_names: dict[str, set[str]] = {}
        self._failures: list[Output] = []

    def note_attempt(self, sent: SentAttempt) -> None:
        """Takes one request to a deployment, how it ended, and the names in its response."""
        target, plan, error, headers, body = sent
        attempt: Output = {
            "route": plan.upstream.route,
            "fields": sorted(plan.upstream.body),
            "status": error.status if error else 200,
        }
        if error:
            attempt["code"] = self._scrub(without_prompts(error.code, plan.upstream.body))
            attempt["message"] = self._scrub(without_prompts(error.message, plan.upstream.body))
        self._attempts.setdefault(target.key, []).append(attempt)
        self._header_names.setdefault(target.key, set()).update(headers)
        for data in map(sse.data_of, sse.FrameSplitter().feed(body)):
            event = try_decode(data) or {}
            if name := event.get("type") or event.get("object"):
                self._event_names.setdefault(target.key, set()).add(str(name))

    def note_checks(self, target: Target, outcomes: dict[str, bool]) -> None:
        """Takes which checks of a deployment passed."""
        self._checks[target.key] = outcomes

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
        }
        return json.dumps(report, indent=2).encode() + b"\n"

    def describe_agent_row(self, row: AgentRow, deployments: Deployments) -> Output:
        """Returns a row of `doctor --agent` for `more`, with its position among the deployments."""
        keys = [target.key for target in self._settings.targets]
        return {
            "deployment": keys.index(row.target.key),
            "model": _public_name(deployments.model_of(row.target)),
            **row.figures(),
            "details": [self._scrub(run.detail) for run in row.runs if run.detail],
        }

    def _describe(self, target: Target, deployments: Deployments) -> Output:
        adjustments = {}
        for route, learned in deployments.capabilities_of(target).adjustments.items():
            adjustments[route] = [self._scrub(str(adjustment)) for adjustment in learned]
        recent = [each for each in self._recent if each.get("target") == target.key]
        return {
            "model": _public_name(deployments.model_of(target)),
            "sku": self._scrub(target.sku) or None,
            "host": "foundry" if target.endpoint.resource else "other",
            "auth": target.sign_in.auth,
            "route": deployments.route_of(target),
            "checks": self._checks.get(target.key, {}),
            "adjustments": adjustments,
            "attempts": self._attempts.get(target.key, []),
            "headers": sorted(map(self._scrub, self._header_names.get(target.key, ()))),
            "events": sorted(map(self._scrub, self._event_names.get(target.key, ()))),
            "recent_refusals": list(map(self._describe_refusal, recent[-_MAX_REFUSALS:])),
        }

    def _describe_refusal(self, stored: JSON) -> Output:
        refusal = {name: stored.get(name) for name in ("time", "route", "status")}
        refusal["fields"] = [self._scrub(str(name)) for name in stored.get("fields") or []]
        for name in ("client", "code", "message"):
            refusal[name] = self._scrub(str(stored.get(name, "")))
        return refusal

    def _scrub(self, text: str) -> str:
        text = _PRIVATE.sub("[removed]", secrets.mask(text))
        for name in sorted(self._private_names(), key=len, reverse=True):
            text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "[name]", text)
        return text[:_MAX_MESSAGE_LENGTH]

    def _private_names(self) -> set[str]:
        names = {*self._settings.models, os.path.basename(os.path.expanduser("~"))}
        for target in self._settings.targets:
            host = target.endpoint.origin.host
            names |= {target.deployment, host, host.partition(".")[0], *target.headers.values()}
            names |= {target.sign_in.tenant, target.sign_in.subscription}
            names.add(target.endpoint.given_base.rpartition("/projects/")[2])
            with contextlib.suppress(GatewayError):
                if proxy := http_proxy.proxy_for(target.endpoint.origin):
                    names.add(proxy.origin.host)
        return names - {""}


def _public_name(model: str) -> str | None:
    """Any other name could be the company's own."""
    name = catalog.table_name(model)
    return name if name in model_table.LIMITS or _NEWER_MODEL.fullmatch(name) else None

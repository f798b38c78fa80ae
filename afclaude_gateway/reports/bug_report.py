"""`doctor --report`: what each deployment accepted and refused, with nothing private in it.

Only listed facts go in. The one free text, a refusal's message, has every name taken out.
"""

from __future__ import annotations

import json
import platform
import re

from afclaude_translation import catalog, model_table
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output
from afclaude_translation.planner import Plan

from .. import __version__
from ..config.settings import Settings, Target
from ..net.failures import UNREACHABLE
from ..proxy.deployments import Deployments
from ..system import secrets

_VERSION = 1
_MAX_MESSAGE_LENGTH = 600
_MIN_PROMPT_LENGTH = 7
_NEWER_MODEL = re.compile(r"(claude-(opus|sonnet|haiku|fable)|gpt)-[\d.-]+")
_PRIVATE = re.compile(
    r"\w+://\S+|/subscriptions/\S+|\S+@\S+"  # URLs, resource ids and user names
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[\w+/=-]{48,}|\b[0-9a-f]{24,}\b"  # ids and keys
    r"|\b\d{1,3}(\.\d{1,3}){3}\b|\b([0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b"  # addresses
    # Host names. No field of a request ends like one.
    r"|\b([\w-]+\.)+(com|net|org|gov|edu|cloud|dev|app|corp|local|internal|(?!id)[a-z]{2})\b",
    re.IGNORECASE,
)


class BugReport:
    """Collects the attempts and the checks of one run of `doctor`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._attempts: dict[str, list[Output]] = {}
        self._checks: dict[str, dict[str, bool]] = {}

    def note_attempt(self, target: Target, plan: Plan, error: GatewayError | None) -> None:
        """Takes one request to a deployment, and how it ended."""
        attempt: Output = {
            "route": plan.draft.route,
            "fields": sorted(plan.draft.body),
            "status": error.status if error else 200,
        }
        if error:
            prompts = _texts_in(plan.draft.body)
            attempt["code"] = self._scrub(error.code, prompts)
            if error.code != UNREACHABLE:  # that message may name a proxy or a local file
                attempt["message"] = self._scrub(error.message, prompts)
        self._attempts.setdefault(target.key, []).append(attempt)

    def note_checks(self, target: Target, outcomes: dict[str, bool]) -> None:
        """Takes which checks of a deployment passed."""
        self._checks[target.key] = outcomes

    def render(self, deployments: Deployments) -> bytes:
        """Returns the file's content."""
        report = {
            "v": _VERSION,
            "afclaude": __version__,
            "python": platform.python_version(),
            "system": platform.system(),
            "deployments": [self._describe(each, deployments) for each in self._settings.targets],
        }
        return json.dumps(report, indent=2).encode() + b"\n"

    def _describe(self, target: Target, deployments: Deployments) -> Output:
        model = catalog.table_name(deployments.model_of(target))
        is_public = model in model_table.LIMITS or _NEWER_MODEL.fullmatch(model)
        adjustments = {}
        for route, learned in deployments.capabilities_of(target).adjustments.items():
            adjustments[route] = [self._scrub(str(adjustment), []) for adjustment in learned]
        return {
            "model": model if is_public else None,  # another name could be the company's own
            "sku": self._scrub(target.sku, []) or None,
            "host": "foundry" if target.endpoint.resource else "other",
            "auth": target.sign_in.auth,
            "route": deployments.route_of(target),
            "checks": self._checks.get(target.key, {}),
            "adjustments": adjustments,
            "attempts": self._attempts.get(target.key, []),
        }

    def _scrub(self, text: str, prompts: list[str]) -> str:
        for prompt in prompts:
            text = text.replace(prompt, "[prompt]")
        text = _PRIVATE.sub("[removed]", secrets.mask(text))
        for name in sorted(self._private_names(), key=len, reverse=True):
            text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "[name]", text)
        return text[:_MAX_MESSAGE_LENGTH]

    def _private_names(self) -> set[str]:
        names = set(self._settings.models)
        for target in self._settings.targets:
            host = target.endpoint.origin.host
            names |= {target.deployment, host, host.partition(".")[0], *target.headers.values()}
            names |= {target.sign_in.tenant, target.sign_in.subscription}
            names.add(target.endpoint.given_base.rpartition("/projects/")[2])
        return names - {""}


def _texts_in(node: object) -> list[str]:
    """Returns the words of a request, which a refusal may quote."""
    if isinstance(node, list):
        return [text for item in node for text in _texts_in(item)]
    if not isinstance(node, dict):
        return []
    texts = _texts_in(list(node.values()))
    for key in ("text", "content", "input", "output"):
        if isinstance(node.get(key), str) and len(node[key]) >= _MIN_PROMPT_LENGTH:
            texts.append(node[key])
    return texts

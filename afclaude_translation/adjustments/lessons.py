"""For which requests a learned adjustment holds, and when that is tested again.

A refusal shows only that this one request was refused. So an adjustment that costs quality holds at
first within a *scope*: the requests with the same value beside the same options or, if it edits the
history, that conversation. When another request would need it, a minimal request with that feature
alone is sent (`samples`). If that is refused, the limit is the deployment's, and the adjustment
holds for every request. If it is accepted, the lesson is *narrow*, and each new scope must be
refused for itself.

A deployment can gain a feature, and a refusal can be chance. So each such lesson is tested again,
soon at first, and never later than a little under two hours.
"""

from __future__ import annotations

from typing import NamedTuple

from ..jsonutil import digest
from ..model import ClientRequest
from . import actions, fields, paths, samples
from .actions import Edit

EVERY_REQUEST = "*"
_WHILE_REASONING = "reasoning"
_RETEST_SECONDS = (120, 480, 1800, 6000)
_MAX_SCOPES = 16
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_WITH_LEVELS = ("reasoning.summary", "text.verbosity", "verbosity")
_OPTIONS_THAT_INTERACT = """
    thinking.type tool_choice.type output_config.effort reasoning.effort reasoning_effort
""".split()


class Evidence(NamedTuple):
    """What is known about one lesson."""

    tested_at: float  # seconds since 1970
    scopes: tuple[str, ...] = (EVERY_REQUEST,)
    is_narrow: bool = False
    retests: int = 0  # that found it still needed

    def is_due(self, now: float) -> bool:
        """Returns whether it is time for another test. That is also so if the clock went back."""
        interval = _RETEST_SECONDS[min(self.retests, len(_RETEST_SECONDS) - 1)]
        return abs(now - self.tested_at) >= interval

    def covers(self, scope: str) -> bool:
        """Returns whether the requests of a scope are known to be refused."""
        return EVERY_REQUEST in self.scopes or scope in self.scopes

    def scope_for(self, edit: Edit, request: ClientRequest) -> str:
        """Returns the widest scope that is known and holds a request, or else the narrowest."""
        if EVERY_REQUEST in self.scopes:
            return EVERY_REQUEST
        if _WHILE_REASONING in self.scopes and samples.may_reason(edit.before):
            return _WHILE_REASONING
        return _scope_of(edit, request)

    def refused(self, scope: str, now: float) -> Evidence:
        """Returns the evidence after a request of a scope was refused."""
        if not self.is_due(now):
            scopes = tuple(dict.fromkeys([*self.scopes, scope]))
            return self._replace(scopes=scopes[-_MAX_SCOPES:])
        return Evidence(now, (scope,), self.is_narrow, self.retests + 1)

    def narrowed(self) -> Evidence:
        """Returns the evidence after a minimal request with the feature was accepted."""
        scopes = tuple(scope for scope in self.scopes if scope != EVERY_REQUEST)
        return self._replace(scopes=scopes, is_narrow=True)


def options_of(request: ClientRequest) -> str:
    """Returns a name for a request's combination of options."""
    body = request.body
    values = [paths.values_at(body, path) for path in _OPTIONS_THAT_INTERACT]
    choice = body.get("tool_choice")
    mode = choice if isinstance(choice, str) else ""
    return digest([request.dialect, sorted(body.keys() - {"stream"}), values, mode], 12)


def _scope_of(edit: Edit, request: ClientRequest) -> str:
    """Returns the scope in which a request lies, for the adjustment that an edit made."""
    changed = edit.changed_fields
    values = [edit.before.body.get(name) for name in changed if name not in fields.CONTENT]
    if changed and not values:
        history = request.body.get("messages") or request.body.get("input")
        values = [request.conversation or (history[:1] if isinstance(history, list) else history)]
    return digest([options_of(request), values], 12)


def first_scope(edit: Edit, request: ClientRequest, was_named: bool) -> str:
    """Returns the scope of a new lesson. `was_named` says that the refusal's words called for it.

    A deployment that names a field mostly lacks it. But it may take sampling settings and a forced
    tool whenever it does not reason, and a schema's keyword with another value. Words alone never
    take effort or output from other requests, since a sample can settle that.
    """
    adjustment = edit.adjustment
    if not actions.costs_quality(adjustment):
        return EVERY_REQUEST
    if not was_named or (adjustment.action == "schema_keyword" and adjustment.value is None):
        return _scope_of(edit, request)
    if edit.reduction in ("effort", "output limit") or adjustment.subject in _WITH_LEVELS:
        return _scope_of(edit, request)
    is_disputed = adjustment.action == "tool_choice_in_words" or adjustment.subject in _SAMPLING
    return _WHILE_REASONING if is_disputed and samples.may_reason(edit.before) else EVERY_REQUEST

"""What was learned about a deployment, in a file that expires. Losing it costs a few attempts."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast, get_args

from afclaude_translation import limits
from afclaude_translation.adjustments import actions
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.adjustments.experiment import Experiment, Suspect
from afclaude_translation.adjustments.lessons import EVERY_REQUEST, Evidence
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    decode,
    digest,
    encode,
    get_count,
    get_object,
    get_objects,
    get_string,
    get_strings,
    optional,
    require,
)

from ..system import files, locks
from ..system.tables import remember

if TYPE_CHECKING:
    from afclaude_translation.shapes import Action

# Why a refresh of the prompt cache does not work, or "" if it does or nothing is known.
RefreshFault = Literal["", "writes", "refused"]

_VERSION = 3  # version 2 lacks the evidence, and version 1 also `base`, `served` and `suspects`
_MAX_SUSPENDED_REQUESTS = 32
_MAX_SUSPECTED_KINDS = 32
_MAX_MARKS = 512  # a conversation seldom needs a second
_LOCK_SECONDS = 0.2


class Capabilities:
    """What is known about one deployment. The dictionaries are by route."""

    def __init__(self, since: float) -> None:
        self.since = since  # when the first of these facts was learned
        self.vendor = ""  # of the API that it serves: anthropic or openai
        self.model = ""  # as its responses name it
        self.base: str | None = None  # the endpoint's base path that worked last
        self.served_routes: list[str] = []
        self.unsupported_routes: list[str] = []
        self.is_accessible = False  # the last request that says anything about access succeeded
        self.route_evidence = Evidence(since)  # for all the unsupported routes together
        self.lessons: dict[str, dict[Adjustment, Evidence]] = {}
        self.suspects: dict[str, list[Suspect]] = {}  # by route and combination of options
        self.marks: dict[str, None] = {}  # see `adjustments.sealed`; the oldest first
        self.refresh_fault: RefreshFault = ""  # while there is one, no cache is kept
        self.refresh_misses = 0.0  # refreshes that wrote, less what later reads have made good
        self._suspended: dict[int, dict[str, Experiment]] = {}  # in memory only

    @property
    def adjustments(self) -> dict[str, list[Adjustment]]:
        """The lessons without their evidence."""
        return {route: list(lessons) for route, lessons in self.lessons.items()}

    def replace_facts(self, other: Capabilities) -> None:
        """Takes all of another's facts. Running requests hold this object, so it must stay."""
        vars(self).update(vars(other), _suspended=self._suspended)

    def note_route(self, base: str, route: str, vendor: str, refused: Sequence[str]) -> None:
        """Notes a success at a base and route, after some other routes were refused."""
        if not {*self.unsupported_routes, route}.issuperset(refused):
            self.route_evidence = Evidence(time.time())
        self.base = base
        self.vendor = vendor or self.vendor
        self.served_routes = sorted(set(self.served_routes).difference(refused) | {route})
        self.unsupported_routes = sorted({*self.unsupported_routes, *refused} - {route})

    def note_model(self, model: str, deployment: str) -> None:
        """Notes the model that a response named. Responses names the deployment instead."""
        if model and not (self.model and model.lower() == deployment.lower()):
            self.model = model

    def note_refreshes(self, fault: RefreshFault) -> None:
        """Notes why refreshes of the prompt cache do not work or, for "", that they do."""
        self.refresh_fault = fault
        self.refresh_misses = 0.0

    def learn(self, route: str, adjustment: Adjustment, scope: str, now: float) -> None:
        """Notes that the requests of a scope need an adjustment."""
        lessons = self.lessons.setdefault(route, {})
        if adjustment in lessons:
            lessons[adjustment] = lessons[adjustment].refused(scope, now)
        else:
            remember(lessons, adjustment, Evidence(now, (scope,)), limits.ADJUSTMENTS)

    def forget(self, route: str, adjustment: Adjustment) -> None:
        """Notes that an adjustment is not needed."""
        self.lessons.get(route, {}).pop(adjustment, None)

    def note_mark(self, mark: str) -> None:
        """Notes how far the sealed parts of a history are refused."""
        remember(self.marks, mark, None, _MAX_MARKS)

    def replace_suspects(
        self, name: str, tested: Sequence[Suspect], remaining: Sequence[Suspect]
    ) -> None:
        """Replaces the suspects that a request tested with those that it left."""
        untested = [suspect for suspect in self.suspects.pop(name, []) if suspect not in tested]
        by_change = {suspect.options[-1]: suspect for suspect in [*remaining, *untested]}
        if suspects := list(by_change.values())[: limits.ADJUSTMENTS]:
            remember(self.suspects, name, suspects, _MAX_SUSPECTED_KINDS)

    def suspend_experiments(self, request_body: bytes, experiments: dict[str, Experiment]) -> None:
        """Keeps a request's unfinished experiments for the client's retry."""
        if experiments:
            remember(self._suspended, hash(request_body), experiments, _MAX_SUSPENDED_REQUESTS)

    def resume_experiments(self, request_body: bytes) -> dict[str, Experiment]:
        """Returns the unfinished experiments of an earlier try of the same request."""
        if not self._suspended:
            return {}
        return self._suspended.pop(hash(request_body), {})


class CapabilityCache:
    """The capabilities of each deployment, by `Target.key`, kept in one file each."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "learned"
        self._loaded: dict[str, Capabilities] = {}
        self._saved: dict[str, JSON] = {}

    def get(self, key: str) -> Capabilities:
        """Returns what is known about a deployment, which is nothing once that has expired."""
        if key not in self._loaded:
            self._loaded[key] = self._read(key) or Capabilities(time.time())
            self._saved[key] = _to_json(self._loaded[key], key)
        if _has_expired(self._loaded[key]):
            self._loaded[key] = Capabilities(time.time())
        return self._loaded[key]

    def save(self, key: str) -> None:
        """Writes what has changed about a deployment, and takes up what other gateways wrote."""
        if _to_json(self.get(key), key) != self._saved[key]:
            self.catch_up(key)

    def catch_up(self, key: str) -> None:
        """Does the same even if nothing has changed here. What cannot be written stays a change."""
        known = self.get(key)
        with locks.holding(self._folder / "lock", _LOCK_SECONDS):
            stored = self._read(key)
            if stored and not _has_expired(stored):
                theirs = _to_json(stored, key)
                merged = _merge(self._saved[key], _to_json(known, key), theirs)
                known.replace_facts(_from_json(merged))
                self._saved[key] = theirs
            state = _to_json(known, key)
            if state != self._saved[key]:
                with contextlib.suppress(OSError):
                    files.replace(self._path(key), encode(state))
                    self._saved[key] = state

    def _path(self, key: str) -> Path:
        return self._folder / f"{digest(key, 16)}.json"

    def _read(self, key: str) -> Capabilities | None:
        try:
            return _from_json(decode(self._path(key).read_bytes()))
        except (OSError, MalformedJSONError):
            return None


def _has_expired(capabilities: Capabilities) -> bool:
    return not 0 <= time.time() - capabilities.since < limits.ADJUSTMENT_SECONDS


def _merge(before: JSON, ours: JSON, theirs: JSON) -> JSON:
    """Returns another gateway's state, with the changes that this one has made since `before`."""
    merged = {key: theirs[key] if ours[key] == before[key] else ours[key] for key in ours}
    merged["since"] = min(ours["since"], theirs["since"])
    removed = set(before["marks"]).difference(ours["marks"])
    marks = dict.fromkeys([*theirs["marks"], *ours["marks"]])
    merged["marks"] = [mark for mark in marks if mark not in removed][-_MAX_MARKS:]
    merged["lessons"] = {}
    for route in {**theirs["lessons"], **ours["lessons"]}:
        earlier, own, other = (_lessons_in(state, route) for state in (before, ours, theirs))
        combined = {each: other[each] for each in other if each in own or each not in earlier}
        combined |= {each: own[each] for each in own if own[each] != earlier.get(each)}
        merged["lessons"][route] = _lessons_to_json(combined)[-limits.ADJUSTMENTS :]
    return merged


def _lessons_to_json(lessons: Mapping[Adjustment, Evidence]) -> list[JSON]:
    return [each._asdict() | _evidence_to_json(lessons[each]) for each in lessons]


def _evidence_to_json(evidence: Evidence) -> JSON:
    return evidence._asdict() | {"scopes": list(evidence.scopes)}


def _lessons_in(state: JSON, route: str) -> dict[Adjustment, Evidence]:
    lessons = {}
    for stored in get_objects(state["lessons"], route):
        if stored.get("action") != "quota":  # version 1 kept quotas, which change too often
            lessons[_adjustment_from_json(stored)] = _evidence_from_json(stored, state["since"])
    return lessons


def _evidence_from_json(stored: JSON, since: float) -> Evidence:
    """A lesson of an earlier version holds for every request, until it is tested again."""
    return Evidence(
        tested_at=optional(stored, "tested_at", float) or since,
        scopes=tuple(get_strings(stored, "scopes")) if "scopes" in stored else (EVERY_REQUEST,),
        is_narrow=stored.get("is_narrow") is True,
        retests=get_count(stored, "retests"),
    )


def _to_json(capabilities: Capabilities, key: str) -> JSON:
    suspects = {}
    for route, suspected in capabilities.suspects.items():
        suspects[route] = [_suspect_to_json(suspect) for suspect in suspected]
    return {
        "v": _VERSION,
        "deployment": key,
        "since": capabilities.since,
        "api": capabilities.vendor,
        "model": capabilities.model,
        "base": capabilities.base,
        "served": capabilities.served_routes,
        "closed": capabilities.unsupported_routes,
        "proven": capabilities.is_accessible,
        "closed_evidence": _evidence_to_json(capabilities.route_evidence),
        "lessons": {route: _lessons_to_json(each) for route, each in capabilities.lessons.items()},
        "suspects": suspects,
        "marks": list(capabilities.marks),
        "refresh_fault": capabilities.refresh_fault,
        "refresh_misses": capabilities.refresh_misses,
    }


def _suspect_to_json(suspect: Suspect) -> Output:
    options = []
    for change in suspect.options:
        options.append({"change": [adjustment._asdict() for adjustment in change]})
    return {"refusals": suspect.refusals, "options": options}


def _from_json(state: JSON) -> Capabilities:
    if state.get("v") not in (1, 2, _VERSION) or state.get("api") not in (
        "",
        "anthropic",
        "openai",
    ):
        raise MalformedJSONError("another format")
    capabilities = Capabilities(require(state, "since", float))
    capabilities.vendor = state["api"]
    capabilities.model = get_string(state, "model")
    capabilities.base = optional(state, "base", str)
    capabilities.served_routes = get_strings(state, "served")
    capabilities.unsupported_routes = get_strings(state, "closed")
    capabilities.is_accessible = require(state, "proven", bool)
    if state.get("refresh_fault") in get_args(RefreshFault):
        capabilities.refresh_fault = state["refresh_fault"]
    capabilities.refresh_misses = optional(state, "refresh_misses", float) or 0.0
    capabilities.marks = dict.fromkeys(get_strings(state, "marks"))
    closed = get_object(state, "closed_evidence")
    capabilities.route_evidence = _evidence_from_json(closed, capabilities.since)
    for route in get_object(state, "lessons"):
        capabilities.lessons[route] = _lessons_in(state, route)
    for route in get_object(state, "suspects"):
        stored = get_objects(state["suspects"], route)
        capabilities.suspects[route] = [_suspect_from_json(each) for each in stored]
    return capabilities


def _suspect_from_json(stored: JSON) -> Suspect:
    options = []
    for option in get_objects(stored, "options"):
        options.append(tuple(map(_adjustment_from_json, get_objects(option, "change"))))
    if not options or not all(options):
        raise MalformedJSONError("a damaged suspect")
    return Suspect(tuple(options), require(stored, "refusals", int))


def _adjustment_from_json(stored: JSON) -> Adjustment:
    value = stored.get("value")
    adjustment = Adjustment(
        action=cast("Action", get_string(stored, "action")),
        subject=get_string(stored, "subject"),
        value=tuple(value) if isinstance(value, list) else value,
        lasting=stored.get("lasting") is not False,
    )
    if not actions.is_valid(adjustment):
        raise MalformedJSONError("a damaged adjustment, or one of a newer afclaude")
    return adjustment

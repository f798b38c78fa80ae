"""What was learned about a deployment, in a file of its own that expires. Losing it costs a few round trips."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from afclaude_dialects import lessons, limits
from afclaude_dialects.data import JSON, Malformed, decode, digest, encode, may, need, objects, section, string, strings
from afclaude_dialects.experiment import Experiment, Suspect
from afclaude_dialects.lessons import Lesson

from . import home

_VERSION = 2  # version 1 lacks `base`, `served` and `suspects`
_MAX_SUSPENDED = 32


class Knowledge:
    def __init__(self, folder: Path, key: str) -> None:
        self.issuer = digest(key, 16)
        self._path, self._key = folder / "learned" / f"{self.issuer}.json", key
        self._suspended: dict[int, dict[str, Experiment]] = {}
        try:
            self._adopt(decode(self._path.read_bytes()))
        except (OSError, Malformed):
            self.reset()
        self._saved = self._state()

    def reset(self) -> None:
        self._since = time.time()
        self.api = ""  # anthropic or openai, once a probe has told
        self.model = ""
        self.closed: list[str] = []  # routes that it does not serve
        self.proven = False  # the last request that says anything about access succeeded
        self.lessons: dict[str, list[Lesson]] = {}
        self.suspects: dict[str, list[Suspect]] = {}
        self.base: str | None = None  # the endpoint's base path that worked last
        self.served: list[str] = []  # routes on which a request has succeeded

    def _adopt(self, state: JSON) -> None:
        if state.get("v") not in (1, _VERSION) or state.get("api") not in ("", "anthropic", "openai"):
            raise Malformed("another format")
        self._since, self.api, self.model = need(state, "since", float), state["api"], string(state, "model")
        self.closed, self.proven = strings(state, "closed"), need(state, "proven", bool)
        self.lessons = {
            route: [_lesson(each) for each in objects(state["lessons"], route)] for route in section(state, "lessons")
        }
        self.base, self.served = may(state, "base", str), strings(state, "served")
        self.suspects = {
            route: [_suspect(each) for each in objects(state["suspects"], route)] for route in section(state, "suspects")
        }

    def expire(self) -> None:
        if not 0 <= time.time() - self._since < limits.LESSON_SECONDS:
            self.reset()

    def route_worked(self, address: tuple[str, str], closed: Sequence[str], model: str, deployment: str) -> None:
        """Notes a success at a base and route, after the `closed` routes were refused."""
        self.base, route = address
        self.served = sorted({*self.served, route} - {*closed} | {route})
        self.closed = sorted({*self.closed, *closed} - {route})
        if route != "embeddings":
            self.api = "anthropic" if route == "messages" else "openai"
        # Responses names the deployment where the other routes name the model.
        if model and not (self.model and model == deployment):
            self.model = model

    def update_suspects(self, route: str, tested: Sequence[Suspect], remaining: Sequence[Suspect]) -> None:
        """Replaces the suspects that a request tested with those that it left."""
        untested = [suspect for suspect in self.suspects.get(route, []) if suspect not in tested]
        by_change = {suspect.options[-1]: suspect for suspect in [*remaining, *untested]}
        self.suspects[route] = list(by_change.values())[: limits.LESSONS]

    def suspend_experiments(self, request_body: bytes, experiments: dict[str, Experiment]) -> None:
        """Keeps a request's unfinished experiments in memory, for the client's retry."""
        if experiments:
            self._suspended[hash(request_body)] = experiments
        if len(self._suspended) > _MAX_SUSPENDED:
            del self._suspended[next(iter(self._suspended))]

    def resume_experiments(self, request_body: bytes) -> dict[str, Experiment]:
        """Returns the unfinished experiments of an earlier try of the same request."""
        return self._suspended.pop(hash(request_body), {}) if self._suspended else {}

    def learn(self, learned: Mapping[str, Sequence[Lesson]]) -> None:
        """Keeps those of a successful request's adjustments that hold for the deployment."""
        for name, new in learned.items():
            kept = [*self.lessons.get(name, []), *(lesson for lesson in new if lesson.lasting)]
            self.lessons[name] = list(dict.fromkeys(kept))[-limits.LESSONS :]

    def save(self) -> None:
        if (state := self._state()) != self._saved:
            self._saved = state
            with contextlib.suppress(OSError):
                home.replace(self._path, encode(state))

    def _state(self) -> JSON:
        taught = {
            route: [{"action": each.action, "subject": each.subject, "value": each.value} for each in known]
            for route, known in self.lessons.items()
        }
        facts = {"api": self.api, "model": self.model, "closed": self.closed, "proven": self.proven, "lessons": taught}
        suspects = {
            route: [
                {
                    "refusals": each.refusals,
                    "options": [{"change": [lesson._asdict() for lesson in option]} for option in each.options],
                }
                for each in known
            ]
            for route, known in self.suspects.items()
        }
        facts |= {"base": self.base, "served": self.served, "suspects": suspects}
        return {"v": _VERSION, "deployment": self._key, "since": self._since, **facts}


def _suspect(stored: JSON) -> Suspect:
    options = tuple(tuple(map(_lesson, objects(option, "change"))) for option in objects(stored, "options"))
    if not options or not all(options):
        raise Malformed("a damaged suspect")
    return Suspect(options, need(stored, "refusals", int))


def _lesson(stored: JSON) -> Lesson:
    value = stored.get("value")
    lesson = Lesson(string(stored, "action"), string(stored, "subject"), tuple(value) if isinstance(value, list) else value)
    lesson = lesson._replace(lasting=stored.get("lasting") is not False)
    if not lessons.is_sound(lesson):
        raise Malformed("a damaged lesson, or one of a newer afclaude")
    return lesson

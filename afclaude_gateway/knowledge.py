"""What was learned about a deployment, in a file of its own that expires. Losing it costs a few round trips."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from afclaude_dialects import lessons, limits
from afclaude_dialects.data import JSON, Malformed, decode, digest, encode, need, objects, section, string, strings
from afclaude_dialects.lessons import Lesson

from . import home

_VERSION = 1


class Knowledge:
    def __init__(self, folder: Path, key: str) -> None:
        self.issuer = digest(key, 16)
        self._path, self._key = folder / "learned" / f"{self.issuer}.json", key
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

    def _adopt(self, state: JSON) -> None:
        if state.get("v") != _VERSION or state.get("api") not in ("", "anthropic", "openai"):
            raise Malformed("another format")
        self._since, self.api, self.model = need(state, "since", float), state["api"], string(state, "model")
        self.closed, self.proven = strings(state, "closed"), need(state, "proven", bool)
        self.lessons = {
            route: [_lesson(each) for each in objects(state["lessons"], route)] for route in section(state, "lessons")
        }

    def expire(self) -> None:
        if not 0 <= time.time() - self._since < limits.LESSON_SECONDS:
            self.reset()

    def succeeded(self, route: str, closed: Sequence[str], learned: Mapping[str, Sequence[Lesson]], model: str) -> None:
        self.proven, self.model = True, model or self.model
        self.closed = sorted({*self.closed, *closed} - {route})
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
        return {"v": _VERSION, "deployment": self._key, "since": self._since, **facts}


def _lesson(stored: JSON) -> Lesson:
    value = stored.get("value")
    lesson = Lesson(string(stored, "action"), string(stored, "subject"), tuple(value) if isinstance(value, list) else value)
    if not lessons.is_sound(lesson):
        raise Malformed("a damaged lesson, or one of a newer afclaude")
    return lesson

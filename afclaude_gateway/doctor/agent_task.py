"""The task of `doctor --agent`: a ticket that leads through a policy to one line of one file.

The prompt names only the ticket, and every name and number is random. So the one way to the right
edit is to search, read and follow what the files say.
"""

from __future__ import annotations

import random
from pathlib import Path
from typing import NamedTuple

from ..system import files

_FILES_OF_EACH_KIND = 8


class Task(NamedTuple):
    """A prompt, the files that it is about, and the one file as it should be afterwards."""

    prompt: str
    files: dict[str, str]  # by path, with forward slashes
    edited_path: str
    edited_text: str


def make(source: random.Random) -> Task:
    """Returns a new task."""
    numbers = iter(source.sample(range(100_000, 1_000_000), 10 * _FILES_OF_EACH_KIND))
    texts = {}
    tasks = []
    for _ in range(_FILES_OF_EACH_KIND):
        ticket = f"T-{next(numbers)}"
        policy = f"P-{next(numbers)}"
        service = f"S-{next(numbers)}"
        limit = next(numbers)
        service_path = f"services/{next(numbers)}.ini"
        texts[service_path] = _service_text(service, next(numbers))
        texts[f"policies/{next(numbers)}.txt"] = f"Policy {policy}\nApproved limit: {limit}\n"
        texts[f"tickets/{next(numbers)}.txt"] = (
            f"Ticket {ticket}\n"
            f"Set queue_limit of the service {service} to the limit that policy {policy} approves."
            "\nChange nothing else.\n"
        )
        prompt = (
            f"Carry out ticket {ticket}. All that you need is in the files under the current "
            "folder. Do not ask questions."
        )
        tasks.append(Task(prompt, texts, service_path, _service_text(service, limit)))
    return source.choice(tasks)


def _service_text(service: str, limit: int) -> str:
    return f"[service]\nid = {service}\nqueue_limit = {limit}\nworkers = 4\n"


def write(task: Task, folder: Path) -> None:
    """Puts the task's files into an empty folder."""
    # In the order of their names, so that the files' times do not show which belong together.
    for name, text in sorted(task.files.items()):
        files.replace(folder / name, text.encode())


def changes_in(task: Task, folder: Path) -> dict[str, str]:
    """Returns the text of each file that differs from the task's. A deleted one is empty."""
    found = dict.fromkeys(task.files, "")
    for path in folder.rglob("*"):
        if path.is_file():
            found[path.relative_to(folder).as_posix()] = path.read_text("utf-8", "replace")
    return {name: text for name, text in found.items() if not is_same(text, task.files.get(name))}


def is_same(text: str, other: str | None) -> bool:
    """Returns whether two files say the same. Spaces and line endings are no mistake."""
    return other is not None and _bare_lines(text) == _bare_lines(other)


def _bare_lines(text: str) -> list[str]:
    return ["".join(line.split()) for line in text.splitlines() if line.strip()]

"""Each text of a run has a mark, such as `#question-17`, by which it can be found anywhere."""

import json
import re

MARK = re.compile(r"#[a-z]+-\d+")


def marks_in(value, kind=""):
    """Returns the marks in a text or a JSON value, in order. `kind` picks some, such as "call"."""
    text = value if isinstance(value, str) else json.dumps(value)
    return [mark for mark in MARK.findall(text) if mark.startswith(f"#{kind}")]


def without_thoughts(marks):
    """Returns the marks that any deployment can read."""
    return [mark for mark in marks if not mark.startswith("#thought")]

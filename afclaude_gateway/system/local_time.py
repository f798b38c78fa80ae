"""The user's own days, by which usage and the budget are counted."""

from __future__ import annotations

import time


def local_day(seconds: float) -> str:
    """Returns the local date of a moment."""
    return time.strftime("%Y-%m-%d", time.localtime(seconds))

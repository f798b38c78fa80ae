"""Reads the options on a client's own command line. Pure."""

from __future__ import annotations

from collections.abc import Sequence

RESUME_OPTIONS = ("--resume", "-r", "--continue", "-c")


def option_value(arguments: Sequence[str], *names: str) -> str:
    """Returns the last value that the arguments give to an option, or ""."""
    own = _before_separator(arguments)
    value = ""
    for argument, following in zip(own, [*own[1:], ""]):
        name, equals, attached = argument.partition("=")
        if name in names:
            value = attached if equals else following
    return value


def has_option(arguments: Sequence[str], *names: str) -> bool:
    """Returns whether the arguments have one of some options."""
    return any(argument.partition("=")[0] in names for argument in _before_separator(arguments))


def _before_separator(arguments: Sequence[str]) -> Sequence[str]:
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def model_for_resume(arguments: Sequence[str]) -> str:
    """Returns the model that Claude Code or Codex was told to go on with an earlier chat on."""
    is_codex_resume = not {"resume", "fork"}.isdisjoint(arguments)
    if is_codex_resume or has_option(arguments, *RESUME_OPTIONS):
        return option_value(arguments, "--model", "-m")
    return ""

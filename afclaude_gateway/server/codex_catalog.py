"""The model catalogue from which Codex takes each model's window, effort levels and tools.

An entry also replaces Codex's system prompt, so that is read from the installed Codex.
"""

from __future__ import annotations

import asyncio
import contextlib
import os

from afclaude_translation import catalog
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, MalformedJSONError, decode, get_objects

from ..proxy.dispatcher import Dispatcher
from ..state.deployments import Deployments
from ..system import processes, secrets
from ..system.tables import move_to_front

_WAIT_SECONDS = 3  # Codex waits for the list while it starts
_EFFORTS = {
    "low": "Quick answers, with little reasoning",
    "medium": "A balance of speed and depth",
    "high": "More reasoning, for hard problems",
    "xhigh": "The most reasoning; slow and costly",
}
_OWN_INSTRUCTIONS = """\
You are a programming assistant in a terminal, and you work in the user's project through the tools
that you are given.

Understand before you change anything. Read the files that matter, search the project for related
code, and follow any AGENTS.md that applies to the files you touch.

Carry a task through to its end. Make the smallest change that really solves the problem, in the
style of the code around it. Edit files with the apply_patch tool, and use the shell for reading,
searching, building and testing. After a change, run the checks that the project has, and fix what
you broke.

The working tree may hold changes that are not yours. Leave them as they are. Do not delete data,
rewrite history, commit or push unless the user asks for that. If the sandbox or an approval rule
stops you, say so, and do not look for a way around it.

When a request can be read in ways that lead to different work, ask. Otherwise choose what is
reasonable, and say what you chose.

Keep the user informed with a short line before each group of tool calls. End with a brief account
of what you changed, how you checked it, and anything that is left. Report only what you saw.
"""

_built_in: dict[tuple[str, float], list[JSON]] = {}  # by the program's path and its time of change
_known_program = ""


def use_program(path: str) -> None:
    """Names the Codex whose instructions are wanted, instead of the one on PATH."""
    global _known_program
    _known_program = path


async def build(dispatcher: Dispatcher) -> list[JSON]:
    """Returns the catalogue's entries."""
    settings = dispatcher.settings
    probes = dispatcher.identify_models([settings.models[name][0] for name in settings.chat_models])
    built_in = await _read_built_in()
    if probes:
        await asyncio.wait(probes, timeout=_WAIT_SECONDS)
    return entries_for(dispatcher.deployments, built_in)


def entries_for(deployments: Deployments, built_in: list[JSON]) -> list[JSON]:
    """Returns an entry for each model, the default first, and hidden ones for Codex's own names."""
    settings = deployments.settings
    by_slug = {str(entry.get("slug")): entry for entry in built_in}
    names = move_to_front(settings.chat_models, settings.roles["Default"])
    entries = []
    for priority, name in enumerate(names, 1):
        first_target = settings.models[name][0]
        model = deployments.model_of(first_target)
        entry = by_slug.get(catalog.base_name(model))  # OpenAI tuned that one for this model
        entry = entry or _plain_entry(deployments.limits_of(first_target), built_in)
        listing = {
            "slug": name,
            "display_name": name,
            "description": model or name,
            "visibility": "list",
            "priority": priority,
        }
        entries.append({**entry, **listing, **_served_by(deployments, name)})
    # Somebody who asks for such a name still gets the tools that go with it.
    for slug, entry in by_slug.items():
        if settings.model_named(slug) is None:
            hidden = {"visibility": "hide", "priority": len(entries) + 1}
            entries.append(
                {**entry, **hidden, **_served_by(deployments, settings.guess_model(slug))}
            )
    return entries


def _served_by(deployments: Deployments, name: str) -> JSON:
    wanted = deployments.settings.auto_compact_window
    return {
        "context_window": deployments.compaction_point(name, wanted),
        "max_context_window": deployments.window_of(name),  # for the user's own setting
        "supported_in_api": True,
        # These advertise what only OpenAI's own service offers.
        "upgrade": None,
        "availability_nux": None,
        "service_tiers": [],
        "additional_speed_tiers": [],
    }


def _plain_entry(limits: catalog.ModelLimits, built_in: list[JSON]) -> JSON:
    efforts = {} if limits.reasons is False else _EFFORTS
    return {
        "base_instructions": _instructions_in(built_in),
        "supported_reasoning_levels": [
            {"effort": effort, "description": description}
            for effort, description in efforts.items()
        ],
        "default_reasoning_level": "medium" if efforts else None,
        "input_modalities": ["text"] if limits.takes_images is False else ["text", "image"],
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": 10000},
        "experimental_supported_tools": [],
    }


def _instructions_in(built_in: list[JSON]) -> str:
    """An entry with a `tool_mode` has instructions for tools that other models are not given."""
    for entry in built_in:
        if entry.get("base_instructions") and not entry.get("tool_mode"):
            return str(entry["base_instructions"])
    return _OWN_INSTRUCTIONS


async def _read_built_in() -> list[JSON]:
    program = _known_program or processes.find_program("codex")
    if not program:
        return []
    with contextlib.suppress(OSError, GatewayError, MalformedJSONError, asyncio.TimeoutError):
        version = (program, os.stat(program).st_mtime)
        if version not in _built_in:
            command = processes.build_command(program, ["debug", "models", "--bundled"])
            environment = secrets.environment_for_child()
            result = await processes.run_captured(command, _WAIT_SECONDS, environment)
            _built_in[version] = get_objects(decode(result.stdout), "models")
        return _built_in[version]
    return []

"""Tool calls as models deliver them badly, and what a client gets for them."""

from __future__ import annotations

import json

from desk import frames, messages, request, through
from foundry import Call, Seen, Turn, replies
from wire import events_in, fold, of_type, tool

from afclaude_translation import planner

CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
CODEX = {"originator": "codex_exec"}
RUN_SCHEMA = {
    "type": "object",
    "properties": {
        "line": {"type": "string"},
        "wait": {"type": "integer"},
        "mode": {"enum": ["fast", "slow"]},
        "names": {"type": "array", "items": {"$ref": "#/$defs/name"}},
        "loop": {"$ref": "#/properties/loop"},
    },
    "required": ["line"],
    "additionalProperties": False,
    "$defs": {"name": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
}
TOOLS = [tool("Run", RUN_SCHEMA), tool("look.up")]
CODEX_TOOLS = [
    {"type": "function", "name": "Run", "parameters": RUN_SCHEMA},
    {"type": "custom", "name": "apply_patch"},
]
LIST = Call("Run", {"line": "ls"})


def kimi(*calls: Call, gap: str = "") -> str:
    """Returns calls in Kimi's tokens."""
    tokens = []
    for number, call in enumerate(calls):
        name = f"functions.{call.name}:{number}"
        tokens += ["<|tool_call_begin|>", name, "<|tool_call_argument_begin|>", call.raw]
        tokens.append("<|tool_call_end|>")
    return gap.join(["<|tool_calls_section_begin|>", *tokens, "<|tool_calls_section_end|>"])


def dsml(*calls: Call, mark: str = "｜DSML｜", section: str = "tool_calls") -> str:
    """Returns calls in DeepSeek's markup."""
    text = f"<{mark}{section}>\n"
    for call in calls:
        text += f'<{mark}invoke name="{call.name}">\n'
        for name, value in call.arguments.items():
            flag, written = ("true", value) if type(value) is str else ("false", json.dumps(value))
            text += f'<{mark}parameter name="{name}" string="{flag}">{written}</{mark}parameter>\n'
        text += f"</{mark}invoke>\n"
    return f"{text}</{mark}{section}>"


OTHER_MARKUP = [
    '<tool_call>\n{"name": "Run", "arguments": {"line": "ls"}}\n</tool_call>',
    "<tool_call>Run\n<arg_key>line</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    "<tool_call>\n<function=Run>\n<parameter=line>\nls\n</parameter>\n</function>\n</tool_call>",
    '<minimax:tool_call>\n<invoke name="Run">\n</invoke>\n</minimax:tool_call>',
    '[TOOL_CALLS][{"name": "Run", "arguments": {"line": "ls"}}]',
    '[TOOL_CALLS]Run[ARGS]{"line": "ls"}',
    '<|channel|>commentary to=functions.Run <|constrain|>json<|message|>{"line":"ls"}<|call|>',
    '<|channel|>commentary to=functions.Run json{"line":"ls"}',
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>Run<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
]
ALL_MARKUP = [kimi(LIST), dsml(LIST), *OTHER_MARKUP]


def claude_code_plan(*history, route="chat", model="Kimi-K2.6", headers=CLAUDE_CODE, **fields):
    """Returns the plan for a streamed request of Claude Code's that offers `TOOLS`."""
    body = messages("go", *history, **({"tools": TOOLS, "stream": True} | fields))
    return _plan(request("messages", body, headers), route, model)


def codex_plan(*history, route="responses", model="grok-4.6", headers=CODEX, **fields):
    """Returns the plan for a streamed request of Codex's that offers `CODEX_TOOLS`."""
    given = [{"role": "user", "content": "go"}, *history]
    body = {"input": given, "tools": CODEX_TOOLS, "stream": True, "store": False} | fields
    return _plan(request("responses", body, headers), route, model)


def _plan(asked, route, model):
    plan = planner.make_plan(asked, planner.Destination(route, "d", "i"), [], model)
    return plan


def stream_of(plan, turn: Turn, named: str = "") -> list[bytes]:
    """Returns the frames in which a plan's deployment sends a turn, as the model `named`."""
    route = plan.upstream.route
    seen = Seen(route, "d", {}, plan.upstream.body, plan.data, named)
    _, events = getattr(replies, route)(turn, seen, "seal")
    return [frame + b"\n\n" for frame in frames(events, route).split(b"\n\n")[:-1]]


def events_for(plan, turn: Turn, named: str = "") -> list[dict]:
    """Returns the events that the client gets for a turn."""
    return list(events_in(through(plan, *stream_of(plan, turn, named)).splitlines()))


def message_for(turn: Turn, *history, named: str = "", **options) -> dict:
    """Returns the message that Claude Code gets for a turn."""
    return fold(events_for(claude_code_plan(*history, **options), turn, named))


def response_for(turn: Turn, *history, **options) -> dict:
    """Returns the response that Codex gets for a turn."""
    return events_for(codex_plan(*history, **options), turn)[-1]["response"]


def calls_in(message: dict) -> list[Call]:
    """Returns the calls of a Messages response."""
    return [Call(block["name"], block["input"]) for block in of_type(message, "tool_use")]

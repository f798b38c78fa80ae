"""What ask_foundry looks like to a client: its description, its arguments and its result."""

from __future__ import annotations

from typing import NamedTuple

from afclaude_translation import blocks, limits
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    get_string,
    get_strings,
    require,
)
from afclaude_translation.model import EFFORTS

from ..system import wording

NAME = "ask_foundry"
_DESCRIPTION = (
    "Asks other models, on Azure AI Foundry, for a second opinion. They see only the prompt, the "
    "files and the thread. If the result says that it is still working, call again with the same "
    "arguments."
)
_LIST_OF_NAMES = {"type": "array", "items": {"type": "string"}}
_PROPERTIES = {
    "prompt": {
        "type": "string",
        "description": "The question, with all the context that it needs.",
    },
    "models": {
        **_LIST_OF_NAMES,
        "description": "Models to ask side by side, instead of the default.",
    },
    "files": {
        **_LIST_OF_NAMES,
        "description": "Paths of text files, images or PDFs in the project, "
        f"{limits.MCP_FILE_BYTES // limits.MB} MB in all. The server reads them.",
    },
    "thread": {
        "type": "string",
        "description": "A name under which the last "
        f"{limits.MCP_THREAD_EXCHANGES} exchanges are remembered.",
    },
    "effort": {
        "type": "string",
        "enum": list(EFFORTS),
        "description": "How hard a reasoning model thinks.",
    },
    "system": {"type": "string", "description": "A system prompt for this call."},
}
_ANNOTATIONS = {
    "title": "Ask Foundry",
    "readOnlyHint": True,
    "destructiveHint": False,
    "idempotentHint": False,
    "openWorldHint": True,
}


class Question(NamedTuple):
    """The arguments of one call."""

    prompt: str
    models: tuple[str, ...]
    files: tuple[str, ...]
    thread: str
    effort: str
    system: str
    session: str = ""  # of the conversation that asks, if its client tells that


def describe_tool(state: str) -> Output:
    """Returns the tool's definition. `state` says which models there are, or why there are none."""
    return {
        "name": NAME,
        "description": f"{_DESCRIPTION} {state}",
        "inputSchema": {"type": "object", "properties": _PROPERTIES, "required": ["prompt"]},
        "annotations": _ANNOTATIONS,
    }


def parse_arguments(arguments: JSON) -> Question:
    """Returns a call's arguments, or raises MalformedJSONError."""
    if unknown := arguments.keys() - _PROPERTIES.keys():
        names = ", ".join(_PROPERTIES)
        raise MalformedJSONError(
            f"there is no argument '{min(unknown)}'; the arguments are {names}"
        )
    question = Question(
        prompt=require(arguments, "prompt", str),
        models=_one_or_more(arguments, "models"),
        files=_one_or_more(arguments, "files"),
        thread=get_string(arguments, "thread"),
        effort=get_string(arguments, "effort"),
        system=get_string(arguments, "system"),
    )
    if not question.prompt.strip():
        raise MalformedJSONError("'prompt' is empty")
    if question.effort and question.effort not in EFFORTS:
        raise MalformedJSONError(f"'effort' must be one of {', '.join(EFFORTS)}")
    if len(question.files) > limits.MCP_FILES:
        raise MalformedJSONError(f"'files' may name {limits.MCP_FILES} files at most")
    return question


def _one_or_more(arguments: JSON, key: str) -> tuple[str, ...]:
    if isinstance(arguments.get(key), str):
        return (arguments[key],)
    return tuple(get_strings(arguments, key))


def tool_result(text: str, is_error: bool = False) -> Output:
    """Returns the result of a call."""
    if is_error:
        text = wording.fit(text)
    # Half a surrogate pair would make a strict client drop the whole message.
    return {"content": [blocks.text(text.encode(errors="replace").decode())], "isError": is_error}

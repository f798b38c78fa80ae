"""What Chat Completions and Responses have in common, for both parsing and building a request."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from . import blocks, schemas, tools
from .errors import quote, unsupported_error
from .jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    drop_none,
    get_object,
    get_objects,
    get_parts,
    get_string,
    optional,
    require,
    to_text,
    try_decode,
)

if TYPE_CHECKING:
    from .shapes import (
        ContentBlock,
        Message,
        OutputFormat,
        Role,
        Tool,
        ToolChoice,
        ToolUseBlock,
    )

CHAT_EXTRAS = """
    seed presence_penalty frequency_penalty logit_bias verbosity user safety_identifier service_tier
""".split()
_ALL_EXTRAS = (*CHAT_EXTRAS, "truncation", "max_tool_calls")
_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}
_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "required": "any"}
_CIPHERTEXT = re.compile(r"gAAAA[\w=-]+|[\w+/=-]{200,}")
_UNREADABLE_NOTE = "[This message was encrypted by another deployment, and cannot be read here.]"
_FREE_FORM_SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


class ParsedChoice(NamedTuple):
    """A request's `tool_choice`."""

    mode: ToolChoice
    forced: JSON  # the object that names the tool, when the mode is "tool"
    allowed: list[JSON] | None = None  # the objects that name the only tools that may be called


def refuse_fields(source: JSON, *keys: str) -> None:
    """Raises for options that would change the answer if they were dropped."""
    for key in keys:
        if source.get(key):
            raise unsupported_error(f"'{key}'", param=key)


def parse_extras(body: JSON) -> Output:
    """Returns the tuning that only some routes take."""
    return {key: body[key] for key in _ALL_EXTRAS if body.get(key) is not None}


def parse_function(definition: JSON, name: str) -> Tool:
    """Returns a function tool."""
    schema = get_object(definition, "parameters") or {"type": "object", "properties": {}}
    return {
        "name": name,
        "description": get_string(definition, "description"),
        "input_schema": schema,
        "strict": bool(optional(definition, "strict", bool)),
    }


def parse_free_form_tool(definition: JSON, name: str) -> Tool:
    """Returns a tool that takes raw text, such as Codex's apply_patch, as a function."""
    description = get_string(definition, "description")
    description += "\n\nHere, pass that raw text as the one argument, `input`."
    text_format = get_object(definition, "format")
    grammar = get_string(get_object(text_format, "grammar") or text_format, "definition")
    if grammar:
        description += f" It must follow this grammar:\n{grammar}"
    return {
        "name": name,
        "description": description.lstrip(),
        "input_schema": _FREE_FORM_SCHEMA,
        "strict": False,
    }


def free_form_call(call_id: str, name: str, raw_input: str) -> ToolUseBlock:
    """Returns a call of a free-form tool as a call of its function."""
    return blocks.tool_use(call_id, name, to_text({"input": raw_input}))


def free_form_input(arguments: str) -> str:
    """Returns the raw text in the arguments of such a function."""
    raw_input = (try_decode(arguments) or {}).get("input")
    return raw_input if isinstance(raw_input, str) else arguments


def parse_tool_choice(body: JSON) -> ParsedChoice:
    """Returns the request's `tool_choice`."""
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, str):
        if choice not in _CHOICES:
            raise MalformedJSONError(f"'tool_choice' cannot be {quote(choice)}")
        return ParsedChoice(_CHOICES[choice], {})
    kind = require(get_object(body, "tool_choice"), "type", str)
    if kind == "allowed_tools":
        return _parse_allowed_tools(get_object(choice, kind) or choice)
    if kind not in ("function", "custom"):
        raise unsupported_error(f"A 'tool_choice' of type {quote(kind)}")
    return ParsedChoice("tool", get_object(choice, kind) or choice)


def _parse_allowed_tools(choice: JSON) -> ParsedChoice:
    mode = get_string(choice, "mode") or "auto"
    if mode not in _CHOICES:
        raise MalformedJSONError(f"the 'mode' of 'tool_choice' cannot be {quote(mode)}")
    allowed = []
    for tool in get_objects(choice, "tools"):
        kind = require(tool, "type", str)
        if kind in ("function", "custom"):
            allowed.append(get_object(tool, kind) or tool)
    return ParsedChoice(_CHOICES[mode], {}, allowed)


def only_allowed(functions: list[Tool], names: list[str]) -> list[Tool]:
    """Returns the named tools. The other APIs can limit the choice only by offering fewer."""
    offered = {function["name"] for function in functions}
    for name in names:
        if name not in offered:
            raise MalformedJSONError(f"'tool_choice' allows {quote(name)}, which is not in 'tools'")
    if not names:
        raise unsupported_error("A 'tool_choice' that allows no function")
    return [function for function in functions if function["name"] in names]


def parse_output_format(kind: str, definition: JSON) -> OutputFormat | None:
    """Returns the format that the answer must have, or None for plain text."""
    if kind in ("", "text"):
        return None
    if kind == "json_object":
        return {"name": "answer", "schema": None, "strict": False, "description": ""}
    if kind != "json_schema":
        raise unsupported_error(f"The output format {quote(kind)}")
    return {
        "name": get_string(definition, "name") or "answer",
        "schema": require(definition, "schema", dict),
        "strict": bool(definition.get("strict")),
        "description": get_string(definition, "description"),
    }


def parse_content(message: JSON, key: str, role: str) -> list[ContentBlock]:
    """Returns the parts of a message's content as blocks, without empty text."""
    content: list[ContentBlock] = []
    may_have_attachments = role not in ("assistant", "system")
    for part in get_parts(message, key):
        kind = require(part, "type", str)
        if kind in ("text", "input_text", "output_text", "refusal"):
            text = require(part, "refusal" if kind == "refusal" else "text", str)
            if text:
                content.append(blocks.text(text))
        elif kind == "encrypted_content":
            content.append(blocks.text(readable_text(part)))
        elif may_have_attachments and kind in ("image_url", "input_image"):
            content.append(_parse_image(part))
        elif may_have_attachments and kind in ("file", "input_file"):
            content.append(_parse_file(get_object(part, "file") or part))
        else:
            raise unsupported_error(f"A {quote(kind)} part in {role} content")
    return content


def readable_text(part: JSON) -> str:
    """Returns the words in an `encrypted_content` part. Only OpenAI's models encrypt them."""
    text = get_string(part, "encrypted_content")
    return _UNREADABLE_NOTE if _CIPHERTEXT.fullmatch(text) else text


def _parse_image(part: JSON) -> ContentBlock:
    image = part.get("image_url")
    if not isinstance(image, dict):  # Responses has the URL and the detail in the part itself
        image = {**part, "url": image}
    refuse_fields(image, "file_id")
    block = blocks.attachment("image", blocks.source_from_url(require(image, "url", str)))
    if block["type"] == "image" and get_string(image, "detail"):
        block["detail"] = image["detail"]
    return block


def _parse_file(file: JSON) -> ContentBlock:
    refuse_fields(file, "file_id")
    url = get_string(file, "file_url")
    if not url:
        url = require(file, "file_data", str)
        if not url.startswith("data:"):
            url = f"data:application/pdf;base64,{url}"
    return blocks.attachment("document", blocks.source_from_url(url), get_string(file, "filename"))


def add_message(message: JSON, system: list[str], messages: list[Message]) -> None:
    """Parses a plain message into the system prompt if it leads, or else into the history."""
    given_role = require(message, "role", str)
    if given_role not in _ROLES:
        raise MalformedJSONError(f"the role {quote(given_role)} is unknown")
    role = _ROLES[given_role]
    content = parse_content(message, "content", role)
    if role == "system" and not messages:
        system.extend(block["text"] for block in content if block["type"] == "text")
        return
    is_blank = not blocks.attachments_in(content) and not blocks.join_text(content).strip()
    if role == "user" and is_blank:
        content = [blocks.text(blocks.EMPTY_MESSAGE)]
    if content:
        messages.append(blocks.message(role, content))


def build_function(tool: Tool, notes: list[str]) -> Output:
    """Returns the fields that define a function tool."""
    schema = schemas.for_openai(schemas.with_object_root(tool["input_schema"]))
    is_strict = tool["strict"] and schemas.can_be_strict(schema)
    if tool["strict"] and not is_strict:
        notes.append(f"did not enforce the schema of '{tool['name']}', which has optional fields")
    return {
        "name": tools.safe_name(tool["name"]),
        "description": tool["description"],
        "parameters": schema,
        "strict": is_strict,
    }


def build_tool_choice(mode: ToolChoice) -> str | None:
    """Returns the `tool_choice` for any mode but a forced tool. None stands for the default."""
    if mode == "any":
        return "required"
    return "none" if mode == "none" else None


def build_json_schema(output_format: OutputFormat) -> Output:
    """Returns the fields that define an output format with a schema."""
    definition = {
        "name": output_format["name"],
        "description": output_format["description"] or None,
        "schema": schemas.for_openai(output_format["schema"]),
        "strict": output_format["strict"] and schemas.can_be_strict(output_format["schema"]),
    }
    return drop_none(definition)

"""What Chat Completions and Responses requests have in common, read into the hub."""

from __future__ import annotations

import base64

from . import hub
from .data import JSON, Malformed, as_text, may, need, object_in, parts, section, string
from .errors import not_carried, quoted

_FREE_FORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"], "additionalProperties": False}


def refuse(body: JSON, *keys: str) -> None:
    """For options that would change the answer if they were dropped."""
    for key in keys:
        if body.get(key):
            fault = not_carried(f"'{key}'")
            fault.param = key
            raise fault


def extras(body: JSON) -> JSON:
    return {key: body[key] for key in (*hub.OPENAI_EXTRAS, "truncation", "max_tool_calls") if body.get(key) is not None}


def function(definition: JSON, name: str) -> JSON:
    schema = section(definition, "parameters") or {"type": "object", "properties": {}}
    return {
        "name": name,
        "description": string(definition, "description"),
        "input_schema": schema,
        "strict": may(definition, "strict", bool),
    }


def free_form(definition: JSON, name: str) -> JSON:
    """A tool that takes raw text, such as Codex's apply_patch, becomes a function of one string."""
    form = section(definition, "format")
    told = f"{string(definition, 'description')}\n\nHere, pass that raw text as the one argument, `input`.".lstrip()
    if grammar := string(section(form, "grammar") or form, "definition"):
        told += f" It must follow this grammar:\n{grammar}"
    return {"name": name, "description": told, "input_schema": _FREE_FORM, "strict": None}


def free_form_call(call_id: str, name: str, raw: str) -> JSON:
    return hub.call(call_id, name, as_text({"input": raw}))


def raw_input(arguments: str) -> str:
    raw = (object_in(arguments) or {}).get("input")
    return raw if isinstance(raw, str) else arguments


def choice(body: JSON) -> tuple[str, JSON]:
    """The hub's kind of choice, and the object that names a forced tool."""
    wanted = body.get("tool_choice") or "auto"
    if isinstance(wanted, str):
        if wanted not in ("auto", "none", "required"):
            raise Malformed(f"'tool_choice' cannot be {quoted(wanted)}")
        return "any" if wanted == "required" else wanted, {}
    kind = need(section(body, "tool_choice"), "type", str)
    if kind not in ("function", "custom"):
        raise not_carried(f"A 'tool_choice' of type {quoted(kind)}")
    return "tool", section(wanted, kind) or wanted


def answer_format(kind: str, definition: JSON) -> JSON | None:
    if kind == "json_schema":
        return {
            "name": string(definition, "name") or "answer",
            "schema": need(definition, "schema", dict),
            "strict": definition.get("strict"),
        }
    if kind not in ("", "text", "json_object"):
        raise not_carried(f"The answer format {quoted(kind)}")
    return {"schema": None} if kind == "json_object" else None


def content(message: JSON, key: str, role: str) -> list[JSON]:
    blocks = []
    for part in parts(message, key):
        kind = need(part, "type", str)
        if kind in ("text", "input_text", "output_text", "refusal"):
            blocks.append(hub.text(need(part, "refusal" if kind == "refusal" else "text", str)))
        elif role in ("assistant", "system") or kind not in ("image_url", "input_image", "file", "input_file"):
            raise not_carried(f"A {quoted(kind)} part in {role} content")
        elif kind in ("file", "input_file"):
            blocks.append(_file(section(part, "file") or part))
        else:
            image = part["image_url"] if isinstance(part.get("image_url"), dict) else {**part, "url": part.get("image_url")}
            refuse(image, "file_id")
            blocks.append(hub.media("image", need(image, "url", str), detail=may(image, "detail", str)))
    return [block for block in blocks if block.get("text") != ""]


def _file(file: JSON) -> JSON:
    refuse(file, "file_id")
    url = string(file, "file_url") or need(file, "file_data", str)
    if not file.get("file_url") and not url.startswith("data:"):
        url = f"data:application/pdf;base64,{url}"
    block = hub.media("document", url, title=string(file, "filename"))
    if not block["source"].get("media_type", "").startswith("text/"):
        return block
    try:  # Claude and Chat take only PDFs as files
        return hub.text(f"{block.get('title', 'File')}:\n{base64.b64decode(block['source']['data']).decode(errors='replace')}")
    except ValueError:
        raise Malformed("'file_data' is not valid base64") from None


def add_turn(system: list[str], turns: list[JSON], role: str, message: JSON) -> None:
    """Instructions ahead of the conversation are its system prompt; later ones keep their place."""
    if role not in ("user", "assistant", "system", "developer"):
        raise Malformed(f"the role {quoted(role)} is unknown")
    role = "system" if role == "developer" else role
    blocks = content(message, "content", role)
    if role == "user" and not hub.media_in(blocks) and not hub.text_in(blocks).strip():
        blocks = [hub.text(hub.EMPTY_MESSAGE)]
    if role == "system" and not turns:
        system.extend(block["text"] for block in blocks)
    elif blocks:
        turns.append(hub.turn(role, blocks))

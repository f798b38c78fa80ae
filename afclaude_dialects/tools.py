"""Tool names, call ids and schemas, changed as little as a deployment needs and the same way each time."""

from __future__ import annotations

import re
from typing import Any

from .data import JSON, as_text, digest, without

_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_NOT_AT_ROOT = ("allOf", "anyOf", "oneOf", "enum", "const", "not")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INNER_SCHEMAS = frozenset(
    "items prefixItems additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties propertyNames "
    "allOf anyOf oneOf not if then else".split()
)

# Keywords that only describe or constrain a value. The arguments keep their shape without them.
OPTIONAL_KEYWORDS = """$schema $id $comment title default examples format pattern minLength maxLength
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems uniqueItems
    minProperties maxProperties propertyNames patternProperties additionalProperties""".split()
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def safe(name: str, longest: int = 64) -> str:
    """Letters, digits, `_` and `-`. The hash keeps apart names that would otherwise meet."""
    if 0 < len(name) <= longest and not _UNSAFE.search(name):
        return name
    return f"{_UNSAFE.sub('_', name[: longest - 11])}_{digest(name, 10)}"


def short_id(call_id: str, longest: int) -> str:
    return call_id if len(call_id) <= longest else safe(call_id, longest)


def for_openai(tool: JSON, notes: list[str]) -> JSON:
    schema = _mended(object_root(tool["input_schema"]))
    strict = bool(tool["strict"]) and can_be_strict(schema)
    if tool["strict"] and not strict:
        notes.append(f"did not enforce the schema of '{tool['name']}', since it has optional fields")
    return {"name": safe(tool["name"]), "description": tool["description"], "parameters": schema, "strict": strict}


def format_for_openai(wanted: JSON) -> JSON:
    return {**wanted, "schema": _mended(wanted["schema"]), "strict": bool(wanted["strict"]) and can_be_strict(wanted["schema"])}


def object_root(schema: JSON) -> JSON:
    """Neither vendor takes alternatives at the root. Their fields are pooled, and the rule itself is told in words."""
    if "$ref" in schema and (named := _resolved(schema, schema)):
        schema = {**named, **without(schema, "$ref")}
    rules = {key: schema[key] for key in _NOT_AT_ROOT if key in schema}
    if not rules:
        return schema if schema.get("type") == "object" else {**schema, "type": "object"}
    choices: dict[str, dict[str, Any]] = {}
    required = _pool(schema, schema, choices, set())
    properties = {
        name: next(iter(found.values())) if len(found) == 1 else {"anyOf": list(found.values())}
        for name, found in choices.items()
    }
    told = f"{schema.get('description', '')} The arguments must also satisfy: {as_text(rules)}".strip()
    return {
        **without(schema, *rules),
        "type": "object",
        "description": told,
        "properties": properties,
        "required": sorted(required),
    }


def _pool(node: Any, root: JSON, choices: dict[str, dict[str, Any]], visited: set[int]) -> set[str]:
    """Gathers the properties of a schema and its branches, and returns those that every branch requires."""
    node = _resolved(node, root)
    if not node or id(node) in visited:
        return set()
    visited.add(id(node))
    for name, choice in node["properties"].items() if isinstance(node.get("properties"), dict) else ():
        choices.setdefault(name, {})[as_text(choice)] = choice
    required = {name for name in _listed(node.get("required")) if isinstance(name, str)}
    for key in ("allOf", "anyOf", "oneOf"):
        if branches := [_pool(branch, root, choices, visited) for branch in _listed(node.get(key))]:
            required |= set.union(*branches) if key == "allOf" else set.intersection(*branches)
    return required


def _resolved(node: Any, root: JSON) -> JSON:
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        steps = node["$ref"].split("/")
        node = root if steps[0] == "#" else None
        for step in steps[1:]:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _mended(node: Any) -> Any:
    """Walks schemas only, so that a `default`, or a property named `pattern`, is left alone."""
    if type(node) is list:
        return [_mended(item) for item in node]
    if type(node) is not dict:
        return node
    mended = {}
    for key, value in node.items():
        if key in _INNER_SCHEMAS:
            value = _mended(value)
        elif key in _NAMED_SCHEMAS and type(value) is dict:
            value = {name: _mended(inner) for name, inner in value.items() if key != "patternProperties" or _compiles(name)}
        elif key == "pattern" and not _compiles(value):
            continue
        mended[key] = value
    kinds = _listed(node.get("type"))
    if "object" in kinds and node.get("properties") is None:
        mended["properties"] = {}
    if "array" in kinds and node.get("items") is None:
        mended["items"] = {}
    return mended


def without_keyword(node: Any, keyword: str, only_lookaround: bool = False) -> Any:
    """Returns a schema without a keyword, or without only the patterns that look ahead or back."""
    if isinstance(node, list):
        return [without_keyword(item, keyword, only_lookaround) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for key, value in node.items():
        if key == keyword and (not only_lookaround or _LOOKAROUND.search(str(value))):
            continue
        if key in _INNER_SCHEMAS:
            value = without_keyword(value, keyword, only_lookaround)
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            value = dict(zip(value, without_keyword(list(value.values()), keyword, only_lookaround)))
        kept[key] = value
    return kept


def _compiles(pattern: Any) -> bool:
    """OpenAI checks patterns with Python's `re`."""
    try:
        re.compile(pattern)
    except (re.error, TypeError, ValueError, OverflowError, RecursionError):
        return False
    return True


def can_be_strict(node: Any) -> bool:
    """OpenAI's strict mode, unlike Claude's, allows no optional and no unlisted field."""
    if isinstance(node, list):
        return all(map(can_be_strict, node))
    if not isinstance(node, dict):
        return True
    named = [node[key] for key in _NAMED_SCHEMAS if isinstance(node.get(key), dict)]
    if "object" in _listed(node.get("type")):
        fields, required = node.get("properties"), _listed(node.get("required"))
        if node.get("additionalProperties") is not False or (
            isinstance(fields, dict) and fields.keys() - set(map(str, required))
        ):
            return False
    return can_be_strict([*(inner for group in named for inner in group.values()), *(node.get(key) for key in _INNER_SCHEMAS)])

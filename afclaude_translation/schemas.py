"""JSON Schemas of tools and output formats, changed as little as each vendor needs.

The functions here visit schemas only, so a `default` value, or a property that happens to be named
like a keyword, is left alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .jsonutil import JSON, to_text, without

# Keywords that only describe or constrain a value. The arguments keep their shape without them.
OPTIONAL_KEYWORDS = """
    $schema $id $comment title default examples format pattern minLength maxLength minimum maximum
    exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems uniqueItems minProperties
    maxProperties propertyNames patternProperties additionalProperties
""".split()
# Keywords whose value is a schema or a list of schemas.
_SUBSCHEMA_KEYWORDS = frozenset(
    """
    items prefixItems additionalItems unevaluatedItems contains additionalProperties
    unevaluatedProperties propertyNames allOf anyOf oneOf not if then else
    """.split()
)
# Keywords whose value maps names to schemas.
_SCHEMA_MAP_KEYWORDS = frozenset(
    "properties patternProperties dependentSchemas $defs definitions".split()
)
_SCALAR_TYPES = ("string", "number", "integer", "boolean")
_PLAIN_KEYWORDS = frozenset(("type", "description", "enum", "default"))
_NOT_ALLOWED_AT_ROOT = ("allOf", "anyOf", "oneOf", "enum", "const", "not")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def with_object_root(schema: JSON) -> JSON:
    """Returns a schema whose root is a plain object, as both vendors demand.

    The properties of alternatives at the root are merged, and the rule itself is told in words.
    """
    if "$ref" in schema and (referenced := resolve(schema, schema)):
        schema = {**referenced, **without(schema, "$ref")}
    rules = {key: schema[key] for key in _NOT_ALLOWED_AT_ROOT if key in schema}
    if not rules:
        return schema if schema.get("type") == "object" else {**schema, "type": "object"}

    variants: dict[str, dict[str, object]] = {}
    required = _collect_properties(schema, schema, variants, set())
    properties = {}
    for name, by_text in variants.items():
        choices = list(by_text.values())
        properties[name] = choices[0] if len(choices) == 1 else {"anyOf": choices}
    rule_in_words = f"The arguments must also satisfy: {to_text(rules)}"
    return {
        **without(schema, *rules),
        "type": "object",
        "description": f"{schema.get('description', '')} {rule_in_words}".strip(),
        "properties": properties,
        "required": sorted(required),
    }


def _collect_properties(
    node: object, root: JSON, variants: dict[str, dict[str, object]], visited: set[int]
) -> set[str]:
    """Adds the properties of a schema and its branches to `variants`. Returns the required ones."""
    schema = resolve(node, root)
    if not schema or id(schema) in visited:
        return set()
    visited.add(id(schema))
    if isinstance(schema.get("properties"), dict):
        for name, variant in schema["properties"].items():
            variants.setdefault(name, {})[to_text(variant)] = variant
    required = {name for name in _as_list(schema.get("required")) if isinstance(name, str)}
    for keyword in ("allOf", "anyOf", "oneOf"):
        branches = _as_list(schema.get(keyword))
        by_branch = [_collect_properties(branch, root, variants, visited) for branch in branches]
        if keyword == "allOf":
            required.update(*by_branch)
        elif by_branch:
            required.update(set.intersection(*by_branch))
    return required


def resolve(node: object, root: JSON) -> JSON:
    """Returns the schema that a local `$ref` points to, or else the node itself."""
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        document, *steps = node["$ref"].split("/")
        node = root if document == "#" else None
        for step in steps:
            if not isinstance(node, dict):
                return {}
            node = node.get(step.replace("~1", "/").replace("~0", "~"))
    return node if isinstance(node, dict) else {}


def _as_list(value: object) -> list[object]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def for_openai(node: Any) -> Any:
    """Returns a schema with `items` and `properties` filled in, and no pattern that `re` fails."""
    if type(node) is list:
        return [for_openai(item) for item in node]
    if type(node) is not dict:
        return node
    if node.get("type") in _SCALAR_TYPES and node.keys() <= _PLAIN_KEYWORDS:
        return node  # as most are
    schema = {}
    for keyword, value in node.items():
        if keyword in _SUBSCHEMA_KEYWORDS:
            schema[keyword] = for_openai(value)
        elif keyword in _SCHEMA_MAP_KEYWORDS and type(value) is dict:
            names = filter(_compiles, value) if keyword == "patternProperties" else value
            schema[keyword] = {name: for_openai(value[name]) for name in names}
        elif keyword != "pattern" or _compiles(value):
            schema[keyword] = value
    types = _as_list(node.get("type"))
    if "object" in types and node.get("properties") is None:
        schema["properties"] = {}
    if "array" in types and node.get("items") is None:
        schema["items"] = {}
    return schema


def _compiles(pattern: Any) -> bool:
    """OpenAI checks patterns with Python's `re`."""
    try:
        re.compile(pattern)
    except (re.error, TypeError, ValueError, OverflowError, RecursionError):
        return False
    return True


def without_keyword(node: object, unwanted: str, only_lookaround: bool = False) -> object:
    """Returns a schema without a keyword, or without only the patterns that look ahead or back."""
    if isinstance(node, list):
        return [without_keyword(item, unwanted, only_lookaround) for item in node]
    if not isinstance(node, dict):
        return node
    schema = {}
    for keyword, value in node.items():
        if keyword == unwanted and (not only_lookaround or _LOOKAROUND.search(str(value))):
            continue
        if keyword in _SUBSCHEMA_KEYWORDS:
            value = without_keyword(value, unwanted, only_lookaround)
        elif keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            value = {
                name: without_keyword(value[name], unwanted, only_lookaround) for name in value
            }
        schema[keyword] = value
    return schema


def can_be_strict(node: object) -> bool:
    """Returns whether OpenAI can enforce a schema. It allows no optional or unlisted field."""
    objects = (each for each in _schemas_in(node) if "object" in _as_list(each.get("type")))
    return all(map(_is_closed, objects))


def count_unions(node: object) -> int:
    """Returns how many values in a schema may have one of several types, null included."""
    return sum("anyOf" in each or len(_as_list(each.get("type"))) > 1 for each in _schemas_in(node))


def count_optional_fields(node: object) -> int:
    """Returns how many properties in a schema are not required."""
    return sum(len(_optional_fields(each)) for each in _schemas_in(node))


def _schemas_in(node: object) -> Iterator[JSON]:
    """Yields a schema and all those inside it."""
    unvisited = [node]
    while unvisited:
        node = unvisited.pop()
        if isinstance(node, list):
            unvisited += node
        elif isinstance(node, dict):
            yield node
            for keyword, value in node.items():
                if keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                    unvisited += value.values()
                elif keyword in _SUBSCHEMA_KEYWORDS:
                    unvisited.append(value)


def _is_closed(schema: JSON) -> bool:
    return schema.get("additionalProperties") is False and not _optional_fields(schema)


def _optional_fields(schema: JSON) -> set[str]:
    properties = schema.get("properties")
    required = {str(name) for name in _as_list(schema.get("required"))}
    return properties.keys() - required if isinstance(properties, dict) else set()

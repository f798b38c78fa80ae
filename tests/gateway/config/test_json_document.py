"""Edits of JSON text, on generated files with comments and odd spacing."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afclaude_gateway.config import tree
from afclaude_gateway.config.json_document import JsonDocument

GAPS = st.sampled_from(["", " ", "\n  ", "\t", ' // note, "a": {\n', "/* note } */", "\n\n"])
NAMES = st.sampled_from(["a", "env", "é", 'q"', "x//y"])
SCALARS = st.sampled_from([1, None, True, "", "http://h/*", "},", "\\", [{"a": 1}], []])


@st.composite
def objects(draw, depth=0):
    members = []
    for name in draw(st.lists(NAMES, unique=True, max_size=3)):
        is_nested = depth == 0 and name == "env"
        value = draw(objects(depth + 1)) if is_nested else json.dumps(draw(SCALARS))
        quoted = json.dumps(name, ensure_ascii=draw(st.booleans()))
        members.append(f"{draw(GAPS)}{quoted}{draw(GAPS)}:{draw(GAPS)}{value}{draw(GAPS)}")
    last_comma = draw(st.sampled_from(["", ","])) if members else ""
    return "{" + ",".join(members) + last_comma + draw(GAPS) + "}"


@st.composite
def files(draw):
    text = draw(st.sampled_from(["", "\ufeff"])) + draw(GAPS) + draw(objects()) + draw(GAPS)
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


def meaning(text, keep_commas=False):
    return json.loads(tree.blank_out_comments(text, keep_commas).lstrip("\ufeff"))


def has_trailing_comma(text):
    return tree.blank_out_comments(text) != tree.blank_out_comments(text, keep_commas=True)


@settings(max_examples=200)
@given(files(), NAMES, st.booleans(), SCALARS)
def test_setting_and_removing_change_one_value_and_nothing_else(text, name, is_inner, value):
    expected = meaning(text)
    key = ("env", name) if is_inner and "env" in expected else (name,)
    holder = expected["env"] if len(key) == 2 else expected
    comments_inside = (JsonDocument(text).get(key) or "").count("note")
    is_new = name not in holder
    is_strict = not has_trailing_comma(text)

    document = JsonDocument(text)
    document.set(key, json.dumps(value))
    holder[name] = value
    assert meaning(document.text, keep_commas=is_strict) == expected
    assert document.text.count("note") == text.count("note") - comments_inside
    if "\r\n" in text:
        assert not re.search(r"(?<!\r)\n", document.text)

    document.remove(key)
    del holder[name]
    assert meaning(document.text, keep_commas=is_strict) == expected
    if is_new:
        assert document.text.count("note") == text.count("note")


@given(files(), st.booleans(), SCALARS)
def test_adding_puts_a_member_at_one_end_and_keeps_every_comment(text, is_first, value):
    members = list(meaning(text).items())
    members.insert(0 if is_first else len(members), ("new", value))
    document = JsonDocument(text)
    document.add(("new",), value, is_first)
    assert list(meaning(document.text, not has_trailing_comma(text)).items()) == members
    assert document.text.count("note") == text.count("note")
    assert json.loads(document.get(("new",))) == value


def test_a_new_value_follows_the_files_layout_and_leaves_no_trace():
    text = '{\r\n\t"theme": "dark" // mine\r\n}'
    document = JsonDocument(text)
    document.set(("new",), "1")
    assert document.text == '{\r\n\t"new": 1,\r\n\t"theme": "dark" // mine\r\n}'
    document.remove(("new",))
    assert document.text == text


@pytest.mark.parametrize("text", ["[]", "{", '{"a": 1} x', "{'a': 1}", "// nothing"])
def test_what_is_not_a_json_object_is_refused(text):
    with pytest.raises(ValueError):
        JsonDocument(text)

"""Edits of TOML text, on generated files, checked by the standard library's reader."""

import re

import pytest
import tomllib
from hypothesis import given, settings
from hypothesis import strategies as st

from afclaude_gateway.clients.toml_document import TomlDocument

OUR_KEY = ("providers", "ours")
OUR_TABLE = "[providers.ours]\nname = 'x'\n\n[providers.ours.auth]\nargs = ['a']"
VALUES = st.sampled_from(
    [
        '"a # b"',
        "'C:\\dir\\'",
        '"q\\""',
        '"""\n[providers.ours]\nmodel = 1\n"""',
        "'''it's\n''''",
        "[\n  1, # note ]\n  [2, ']'],\n]",
        '{ a = "}", model = 2 }',
        "1979-05-27 07:32:00Z",
        "-1_000",
        "true",
    ]
)
KEYS = st.lists(st.sampled_from(["model", '"model x"', "a.b", "k-1"]), unique=True)
HEADERS = ["[providers.theirs]", "[ projects . '/a b' ]", "[[list]]", "[providers]"]
ENDINGS = st.sampled_from(["\n", "  # note\n", "\n\n", "\n# note\n"])


@st.composite
def files(draw):
    text = ""
    for header in ["", *draw(st.lists(st.sampled_from(HEADERS), unique=True))]:
        text += header + draw(ENDINGS)
        for key in draw(KEYS):
            text += f"{key} = {draw(VALUES)}{draw(ENDINGS)}"
    if draw(st.booleans()):
        text = text.rstrip("\n")
    text = draw(st.sampled_from(["", "\ufeff"])) + text
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


def meaning(text):
    return tomllib.loads(text.lstrip("\ufeff"))


@settings(max_examples=150)
@given(files())
def test_a_value_and_a_table_are_set_and_taken_back_with_nothing_else_changed(text):
    expected = meaning(text)
    expected["model"] = "ours"
    expected.setdefault("providers", {})["ours"] = {"name": "x", "auth": {"args": ["a"]}}

    document = TomlDocument(text)
    before = document.get(("model",))
    document.set(("model",), "'ours'")
    for _ in range(2):
        document.set(OUR_KEY, OUR_TABLE)
    assert meaning(document.text) == expected
    if "\r\n" in text:
        assert not re.search(r"(?<!\r)\n", document.text)

    document.remove(OUR_KEY)
    if before is None:
        document.remove(("model",))
    else:
        document.set(("model",), before)
    assert document.text.rstrip() == text.rstrip()


@pytest.mark.parametrize(
    "text, line",
    [
        ("# a\rb = 1", 1),
        ("a = 1\nb =", 2),
        ("a = 'x", 1),
        ("[a\n", 1),
        ("a = [1,\n", 1),
        ("\n\na = word", 3),
    ],
)
def test_a_syntax_error_is_refused_with_its_line(text, line):
    with pytest.raises(ValueError, match=f"line {line} "):
        TomlDocument(text)


@pytest.mark.parametrize("text", ["providers = {}", "[providers]\nours.name = 'x'"])
def test_a_table_that_an_assignment_has_made_is_not_made_again(text):
    with pytest.raises(ValueError, match="must be written as a"):
        TomlDocument(text).set(OUR_KEY, OUR_TABLE)

"""What part a request plays in its session."""

import json

import pytest
from desk import messages, request
from wire import tool

from afclaude_gateway.sessions.kinds import Kind, kind_of

SESSION = {"x-claude-code-session-id": "one"}


@pytest.mark.parametrize(
    ("hint", "kind"),
    [
        ("main", Kind.TURN),
        ("auxiliary", Kind.SIDE_CALL),
        ("subagent", Kind.SUBAGENT),
        ("compaction", Kind.COMPACTION),
        ("of-a-later-version", Kind.SIDE_CALL),
    ],
)
@pytest.mark.parametrize("fields", [{}, {"tools": [tool()]}])
def test_claude_codes_own_word_beats_the_shape_of_its_request(hint, kind, fields):
    headers = SESSION | {"x-claude-code-request-class": hint}
    assert kind_of(request("messages", messages("hi", **fields), headers), None) is kind


@pytest.mark.parametrize(
    ("metadata", "kind"),
    [
        ({"request_kind": "turn", "thread_source": "user"}, Kind.TURN),
        ({"request_kind": "compaction"}, Kind.COMPACTION),
        ({"request_kind": "turn", "thread_source": "thread_title"}, Kind.SUBAGENT),
    ],
)
def test_codex_says_it_in_a_header(metadata, kind):
    headers = {"session-id": "one", "x-codex-turn-metadata": json.dumps(metadata)}
    assert kind_of(request("responses", {"input": "hi"}, headers), None) is kind

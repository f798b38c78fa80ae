"""The public library."""

import itertools
import json
import re

import pytest
from desk import DIALECTS, frames, messages
from dialects import Talk, heard, written
from foundry import Seen, Text, Turn, replies
from lab import ROOT

from afclaude_bridge import GatewayError, translate

QUESTION = Talk("Rules.", {}, ["hi"], [])


def response_to(route, body):
    """Returns the simulator's whole response and its events."""
    seen = Seen(route, "my-gpt", {}, json.loads(body), body)
    return getattr(replies, route)(Turn(Text("Hello there.")), seen, "sealed")


def test_the_example_in_the_docs():
    def post(url, headers, body):
        assert url == "https://example.test/openai/v1/chat/completions"
        _, events = response_to("chat", body)
        return [bytes([byte]) for byte in frames(events, "chat")]

    page = (ROOT / "docs" / "library.md").read_text("utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    sent = []
    given = {"body": messages("hi", stream=True), "base_url": "https://example.test"}
    exec(example, {**given, "post": post, "send": sent.append})
    assert heard(b"".join(sent), "messages", stream=True).text == "Hello there."


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("source", "target"), list(itertools.product(DIALECTS, DIALECTS)))
def test_any_two_dialects(source, target, stream):
    call = translate(written(QUESTION, source, stream), source, target, "my-gpt")
    whole, events = response_to(target, call.body)
    data = frames(events, target) if stream else json.dumps(whole).encode()
    assert heard(call.translate_response(data), source, stream).text == "Hello there."
    assert call.usage.output == 10


def test_a_stream_that_is_cut_short_raises():
    call = translate(messages("hi", stream=True), "messages", "chat", "my-gpt")
    _, events = response_to("chat", call.body)
    call.feed(frames(events[:3], "responses"))
    with pytest.raises(GatewayError, match="ended before"):
        call.finish()


def test_an_error_is_rendered_in_the_clients_dialect():
    call = translate(messages("hi"), "messages", "chat", "my-gpt")
    with pytest.raises(GatewayError) as refusal:
        call.translate_response(b'{"error": {"message": "Slow down."}}', 429)
    assert json.loads(call.render_error(refusal.value))["error"]["type"] == "rate_limit_error"


def test_a_malformed_request_is_named():
    with pytest.raises(GatewayError, match="'messages' must"):
        translate({}, "chat", "messages", "my-gpt")

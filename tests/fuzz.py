"""Coverage-guided fuzzing, outside CI.

    python tests/fuzz.py http|sse|rpc|translator -max_total_time=600

Any input may be refused with a GatewayError. Every other exception is a find.
"""

import asyncio
import contextlib
import copy
import json
import os
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))
with atheris.instrument_imports(
    include=["afclaude_bridge", "afclaude_translation", "afclaude_gateway"]
):
    from afclaude_gateway.mcp.stdio import Session
    from afclaude_gateway.mcp.tool import Tool
    from afclaude_gateway.net.http11 import Parser
    from afclaude_translation import planner, sse
    from afclaude_translation.errors import GatewayError, parse_error_response, render_error
    from afclaude_translation.jsonutil import MalformedJSONError

from desk import DIALECTS, frames, request, through
from dialects import Picture, Round, Talk, Used, written
from foundry import Call, Search, Seen, Text, Thought, Turn, replies
from translation.adjustments.test_rejections import WORDINGS
from wire import PDF, THINK, tool

HTTP = [
    b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\n{}",
    (
        b"POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n"
        b"2;x\r\n{}\r\n0\r\nt: v\r\n\r\n"
    ),
    b"HTTP/1.1 200 OK\r\ncontent-encoding: deflate\r\n\r\nx\x9c\xab\xae\x05\x00\x01u\x00\xf9",
]
TALK = Talk(
    "s",
    {"f": tool()["input_schema"]},
    ["a", Picture("AA")],
    [Round("b", [Used("c", "f", {"k": 1}, ["r", Picture("AA")])], ["d"])],
)
OPTIONS = {
    "messages": {
        **THINK,
        "stop_sequences": ["x"],
        "tool_choice": {"type": "tool", "name": "f"},
        "spare": [PDF, {"type": "thinking"}],
    },
    "chat": {
        "reasoning_effort": "low",
        "stop": "x",
        "n": 1,
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
    },
    "responses": {
        "reasoning": {},
        "tool_choice": {"type": "custom", "name": "f"},
        "spare": {"type": "namespace", "name": "n", "tools": []},
    },
}
CALL = {
    "name": "ask_foundry",
    "arguments": {"prompt": "a", "models": ["m"], "files": ["f"]},
    "_meta": {"progressToken": 1},
}
RPC = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": CALL | {"requestId": 1, "clientInfo": {"name": "c"}},
}
ODD = [None, True, 0, -1, 1.5, 10**30, "", "\ud800", [], {}, [[]], [{}], [None], {"type": []}]
WORDS = """text image document tool_use tool_result thinking redacted_thinking
    web_search_tool_result web_search_20250305 function custom namespace reasoning message
    function_call custom_tool_call tool_search_call tool_search_output additional_tools input_file
    file url error assistant system tool initialize tools/list server/discover
    notifications/cancelled anyOf $ref pattern properties required signature content usage index id
    name type""".split()
_INTERNAL_ERROR = -32603  # in JSON-RPC


def _places_in(document):
    """Returns each dict or list in a document, paired with each of its keys or indexes."""
    places = []
    todo = [document]
    while todo:
        node = todo.pop()
        keys = node if isinstance(node, dict) else range(len(node))
        for key in keys:
            places.append((node, key))
            if isinstance(node[key], (dict, list)):
                todo.append(node[key])
    return places


def damaged(document, source):
    """Returns JSON with a few nodes replaced, removed or added.

    Bytes mutated at random would seldom be JSON at all.
    """
    document = copy.deepcopy(document)
    for _ in range(source.ConsumeIntInRange(0, 5)):
        places = _places_in(document)
        if not places:
            break
        node, key = source.PickValueInList(places)
        other, other_key = source.PickValueInList(places)
        pools = [ODD, WORDS, [other[other_key]], [source.ConsumeUnicode(4)]]
        pool = source.PickValueInList(pools)
        value = copy.deepcopy(source.PickValueInList(pool))
        action = source.ConsumeIntInRange(0, 3)
        if action == 0:
            del node[key]
        elif action == 1 and isinstance(node, dict):
            node[source.PickValueInList(WORDS)] = value
        else:
            node[key] = value
    return document


def http(data):
    """Fuzzes the HTTP parser, which must read the same whole and in small pieces."""

    def read(step, requests):
        parser = Parser(requests)
        head = None
        body = b""
        with contextlib.suppress(GatewayError):
            for at in range(0, len(data), step):
                parser.feed(data[at : at + step])
                head = head or parser.next_head()
                if head and not parser.done:
                    body += parser.next_body_piece()
                if head and parser.done:
                    return head, body
        return None

    for requests in (True, False):
        assert read(len(data) or 1, requests) == read(3, requests), data


def stream(data):
    """Fuzzes the splitting of streams, and the translation of damaged replies."""

    def events(step):
        splitter = sse.FrameSplitter()
        found = []
        for at in range(0, len(data), step):
            found += splitter.feed(data[at : at + step])
        payloads = [sse.data_of(frame) for frame in found]
        return [payload for payload in payloads if payload]

    assert events(len(data) or 1) == events(3)

    source = atheris.FuzzedDataProvider(data)
    client = source.PickValueInList(list(DIALECTS))
    route = source.PickValueInList(list(DIALECTS))
    streamed = source.ConsumeBool()
    body = written(TALK, client, streamed) | OPTIONS[client]
    plan = planner.make_plan(request(client, body), planner.Destination(route, "d", "i"))
    parts = [Thought("t")]
    if route == "responses":
        parts.append(Search("q", "u"))
    parts += [Text("words", "commentary"), Call("f", {"k": 1}), Call("f", {})]
    build_reply = getattr(replies, route)
    whole, sent = build_reply(Turn(*parts), Seen(route, "d", {}, plan.upstream.body, b""), "sealed")
    try:
        if plan.upstream.body.get("stream"):
            through(plan, frames_of(damaged(sent, source), route))
        else:
            plan.pipeline.whole(json.dumps(damaged(whole, source)).encode())
    except GatewayError as error:
        render_error(error, client)


def frames_of(events, route):
    """Returns events as a stream in ASCII, since a lone surrogate has no UTF-8."""
    data = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)
    ending = frames([], route)
    return data + ending


def translator(data):
    """Fuzzes the translation of damaged requests, and their repair after damaged refusals."""
    source = atheris.FuzzedDataProvider(data)
    client = source.PickValueInList(list(DIALECTS))
    route = source.PickValueInList(list(DIALECTS))
    to = planner.Destination(route, "d", "i")
    body = damaged(written(TALK, client, True) | OPTIONS[client], source)
    try:
        planner.validate(client, body)
    except MalformedJSONError:
        return
    with contextlib.suppress(GatewayError):
        asked = request(client, body)
        planner.count_tokens(asked)
        draft = planner.make_plan(asked, to).upstream
        _, wording, _, _ = source.PickValueInList(WORDINGS)
        refusal = damaged({"error": wording}, source)
        error = parse_error_response(400, json.dumps(refusal).encode())
        render_error(error, client)
        planner.make_plan(asked, to, planner.find_adjustments(error, draft, to, []))


def rpc(data):
    """Fuzzes the MCP session, which must never answer with an internal error."""

    async def converse():
        answers = []
        session = Session(Tool(None), answers.append)
        session.receive(data)
        message = damaged(RPC, atheris.FuzzedDataProvider(data))
        session.receive(json.dumps(message).encode())
        await asyncio.gather(*session.calls.values(), return_exceptions=True)
        codes = [answer.get("error", {}).get("code") for answer in answers]
        assert _INTERNAL_ERROR not in codes, answers

    asyncio.run(converse())


def _main():
    targets = {"http": http, "sse": stream, "rpc": rpc, "translator": translator}
    target = targets[sys.argv[1]]
    samples = [*HTTP, b"event: a\r\ndata: b\r\n\r\n", json.dumps(RPC).encode()]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.clear()  # with no settings, the MCP tool can call nobody
        os.environ["AFCLAUDE__HOME"] = folder
        for at, sample in enumerate(samples):
            Path(folder, str(at)).write_bytes(sample)
        atheris.Setup([sys.argv[0], folder, "-max_len=400", "-timeout=10", *sys.argv[2:]], target)
        atheris.Fuzz()


if __name__ == "__main__":
    _main()

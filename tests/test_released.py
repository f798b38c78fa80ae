"""What version 0.1 offered and stored. The files in `released` were written by commit e7de97f."""

import json
import shutil
import time

import pytest
from desk import frames, messages, request
from lab import ROOT
from wire import THINK, assistant, result, tool, user

import afclaude
import afclaude_bridge as bridge
from afclaude_dialects.data import Malformed
from afclaude_dialects.errors import Fault
from afclaude_dialects.hub import Request
from afclaude_dialects.lessons import Draft, Lesson
from afclaude_dialects.replies import Reply
from afclaude_dialects.signatures import Recall
from afclaude_dialects.usage import Usage
from afclaude_gateway.config import loader
from afclaude_gateway.proxy import retry_policy
from afclaude_gateway.storage.capabilities import CapabilityCache

RELEASED = ROOT / "tests" / "released"
TRANSCRIPT = json.loads((RELEASED / "transcript.json").read_bytes())


def released_target(name):
    return loader.load(str(RELEASED / "config.json"), {}).models[name][0]


def test_the_importable_names():
    body = messages("hi", model="m", stream=True, temperature=0.5, prompt_cache_key="talk")
    asked = Request(
        dialect="messages", body=body, raw=b"", headers={}, id="1", created=1, recall=Recall()
    )
    assert (asked.model, asked.stream, asked.conversation) == ("m", True, "talk")
    to = bridge.Destination(
        route="chat", deployment="d", issuer="i", beta_policy="auto", body_policy="auto"
    )
    assert not to.claude

    draft, _, _, reply, _ = bridge.plan(request=asked, to=to, known=[])
    assert isinstance(draft, Draft)
    assert isinstance(reply, Reply)
    fault = Fault(message="Unsupported parameter: 'temperature'.", cure="Fix it.", status=400)
    lessons = bridge.repair(fault=fault, draft=draft, to=to, known=[])
    assert lessons == [Lesson(action="drop", subject="temperature", value=None, lasting=True)]
    assert not bridge.prefers_responses(request=asked, chat_lessons=lessons)
    assert json.loads(bridge.count_tokens(request=asked))["input_tokens"] > 0

    last = {"model": "gpt", "choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]}
    last["usage"] = {"prompt_tokens": 3, "completion_tokens": 1}
    assert b"message_stop" in reply.feed(frames([last], "chat")) + reply.end()
    assert (reply.fault, reply.finished, reply.decided, reply.model) == (None, True, True, "gpt")
    assert reply.usage == Usage(input=3, cached=0, written=0, output=1, reasoning=0)

    fault.take_headers({"retry-after": "3"})
    assert (fault.cure, fault.wait, fault.transient, fault.overflow) == ("Fix it.", 3, False, False)
    with pytest.raises(Malformed) as problem:
        bridge.check(dialect="chat", body={})
    assert bridge.bad_request(error=problem.value).status == 400
    assert callable(afclaude.main)


def test_the_fields_of_records_keep_their_order():
    assert bridge.Plan._fields == ("draft", "data", "headers", "reply", "notes")
    assert Draft._fields == ("route", "body", "betas", "needs_search", "translated")
    assert Request._fields == ("dialect", "body", "raw", "headers", "id", "created", "recall")
    assert Usage._fields == ("input", "cached", "written", "output", "reasoning")


def test_a_settings_file_gives_the_same_models(lab):
    listed = lab.run("--config", str(RELEASED / "config.json"), "models", "--json")
    before = json.loads((RELEASED / "models.json").read_bytes())
    now = json.loads(listed.stdout)
    assert len(now) == len(before)
    for old, new in zip(before, now):
        for target in new["deployments"]:
            for key in set(target) - set(old["deployments"][0]):
                del target[key]
        del old["window"], old["route"]  # they follow the model table and the learned facts
        assert old == {key: new[key] for key in old}


def test_learned_facts_open(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1798279000)
    known = CapabilityCache(RELEASED).get(released_target("flint").key)
    assert known.unsupported_routes == ["responses"]
    assert [each.action for each in known.adjustments["chat"]] == ["rename", "drop", "drop"]


def test_usage_records_count(lab):
    shutil.copytree(RELEASED / "usage", lab.data / "usage")
    (written,) = (RELEASED / "usage").iterdir()
    rows = json.loads(lab.run("usage", "--json").stdout)
    assert sum(row["requests"] for row in rows) == len(written.read_text().split())


@pytest.mark.parametrize(
    ("name", "route", "returned"),
    [("cedar", "responses", TRANSCRIPT["seal"]), ("flint", "chat", '"reasoning_content":"plan"')],
)
def test_reasoning_in_a_messages_transcript_returns_to_its_issuer(name, route, returned):
    content = TRANSCRIPT["replies"][name]
    history = ["go", assistant(*content), user(result(content[-1]["id"]))]
    asked = request("messages", messages(*history, tools=[tool()], **THINK))
    plan = bridge.plan(asked, retry_policy.destination_of(released_target(name), route))
    assert returned in plan.data.decode()


def test_reasoning_in_a_chat_transcript_returns_to_claude():
    message = TRANSCRIPT["replies"]["amber"]
    answer = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "found"}
    asked = request("chat", {"messages": [user("go"), message, answer]})
    plan = bridge.plan(asked, retry_policy.destination_of(released_target("amber"), "messages"))
    assert TRANSCRIPT["seal"] in plan.data.decode()

"""The replies in the file of `doctor --deep --report` hold nothing of the user's, and replay."""

import copy
import json
import sys

import pytest
import replay
from deep_doctor import ALL_BETAS, DeepDoctor, refuse_when, teach
from foundry import Refusal, Text, Thought, Turn, replies
from foundry.model import SUBSCRIPTION, TENANT
from lab import EVERY_MODEL, ROOT, said

from afclaude_gateway.azure.tokens import Credential
from afclaude_gateway.doctor import raw_replies
from afclaude_gateway.doctor.scrubbing import Scrubber

KNOWN_OR_TYPICAL = [
    "amber",
    "desk.test",
    "contoso-ai.services.ai.azure.com",
    "ada@orchard.example",
    "10.1.2.3",
    TENANT,
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/orchard",
    "req_011CTq7xLmZ2pWvYd9",
    "eyJhbGciOiJSUzI1NiJ9.eyJ0aWQiOiJvcmNoYXJkIn0.c2lnbmF0dXJl",
]
UNKNOWN = ["Lovelace", "plum-rg", "s3cr3t", "4815162342"]


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    return lambda *arguments, **switches: DeepDoctor(tmp_path, *arguments, **switches)


def report_of(doctor):
    doctor.run()
    return doctor.report


def test_the_command_replays_a_report_from_the_simulator_and_an_edited_one(lab, foundry):
    teach(foundry)
    config = lab.configured({"Endpoint": foundry.url, "Models": {"a": "amber", "b": "cedar"}})
    assert "About $0." in said(lab.run(*config, "doctor", "--deep", "--report", "report.json"))
    command = [sys.executable, ROOT / "tests" / "replay.py", "report.json"]
    assert said(lab.run_any(command, lab.env())).endswith("Differences: 0.")

    path = lab.work / "report.json"
    report = json.loads(path.read_text())
    refresh = next(e for e in report["replies"] if e["request"]["body"].get("max_tokens") == 0)
    refresh |= {"status": 400, "body": '{"error": {"message": "Too few.\\u001b[2J"}}'}
    path.write_text(json.dumps(report))
    listed = said(lab.run_any(command, lab.env()), 1)
    assert "(claude-sonnet-5-6) on messages: Azure gave 400 'Too few." in listed
    assert "\x1b" not in listed and listed.endswith("Differences: 1.")


def test_every_kind_of_deployment_replays_and_so_does_the_judge(doctor):
    models = EVERY_MODEL["Models"] | {"grove": {"Deployment": "grove", "Api": "embeddings"}}
    report = report_of(doctor({"Models": models, "Roles": {"Judge": "amber"}}))
    routes = {reply["request"]["route"] for reply in report["replies"]}
    assert routes == {"messages", "count_tokens", "chat", "responses", "embeddings"}
    assert replay.replay(report) == []


@pytest.mark.parametrize(
    "switches, words",
    [
        ({"zero_output": "writes"}, "only the simulator has body.usage.cache_read_input_tokens>0"),
        ({"zero_output": "refused"}, "Azure gave 400 'max_tokens: Input should be greater"),
        ({"gives_verdicts": True}, "Azure gave 200, and the simulator 400"),
        ({"threads": {}}, "Azure gave 200, and the simulator 400"),
        ({"counts_tokens": False}, "on count_tokens: Azure gave 404"),
        (
            {"reply_headers": {"x-ratelimit-limit-tokens": "9000000"}},
            "the header x-ratelimit-limit",
        ),
        (ALL_BETAS, "and the simulator 400 'Unexpected value(s)"),
    ],
)
def test_another_azure_is_listed_until_the_simulator_is_switched_to_it(doctor, switches, words):
    report = report_of(doctor(**copy.deepcopy(switches)))
    assert words in "\n".join(replay.replay(report))
    assert replay.replay(report, **switches) == []


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('"type":"message_delta"', '"type":"error"', "the gateway fails a chat client"),
        ('{"type":"ping"}', '{"type":"ping","load":{"now":1}}', "only Azure has ping.load ["),
        ('"stop_reason":"tool_use"', '"stop_reason":"pause"', "stop_reason=pause"),
        ('{"type":"ping"}', "{", "only Azure has something that is not JSON"),
    ],
)
def test_an_edited_stream_is_listed(doctor, old, new, words):
    report = report_of(doctor())
    stream = next(reply for reply in report["replies"] if '"tool_use"' in reply["body"])
    report["replies"] = [stream | {"body": stream["body"].replace(old, new)}]
    assert words in "\n".join(replay.replay(report))


def test_a_translation_that_cannot_be_read_is_listed(doctor, monkeypatch):
    monkeypatch.setattr(replay, "heard", lambda *given: {}["usage"])
    listed = "\n".join(replay.replay(report_of(doctor({"Models": {"main": "delta"}}))))
    assert "a messages client cannot read it" in listed


def test_dialects_that_disagree_are_listed(doctor, monkeypatch):
    heard = replay.heard
    monkeypatch.setattr(replay, "heard", lambda *given: heard(*given)._replace(text=given[1]))
    assert "the dialects disagree" in replay.replay(report_of(doctor()))[0]


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/reports/*.json")), ids=lambda path: path.stem
)
def test_a_saved_report_replays(path):
    assert replay.replay(json.loads(path.read_bytes())) == []


@pytest.mark.parametrize("content", ["", "[]", '{"v": 1}', '{"v": 2, "replies": [3]}'])
def test_a_file_that_is_no_such_report_gets_a_clear_error(tmp_path, capsys, content):
    (tmp_path / "report.json").write_text(content)
    assert replay.main([str(tmp_path / "report.json")]) == 2
    assert "doctor --deep --report" in capsys.readouterr().err


@pytest.mark.parametrize(
    "route, name", [("messages", "amber"), ("chat", "flint"), ("responses", "cedar")]
)
@pytest.mark.parametrize("piece", [1, 5])
def test_nothing_that_is_planted_in_a_reply_reaches_the_report(
    doctor, monkeypatch, route, name, piece
):
    planted = [name, *KNOWN_OR_TYPICAL[1:], *UNKNOWN]
    text = " ".join(planted)
    headers = {f"x-lovelace-{number}": value for number, value in enumerate(planted)}
    headers |= {"x-ratelimit-key": "plum-rg", "x-ratelimit-limit-tokens": "9000000"}
    headers["apim-request-id"] = "only-in-a-header"
    fields = {"owner": {"name": text, "all": planted, TENANT: 4815162342}, "request_id": "s3cr3t"}
    fields["reason"] = text
    build_reply = getattr(replies, route)

    def with_planted_fields(*given):
        whole, events = build_reply(*given)
        return whole | fields, [event | fields for event in events]

    monkeypatch.setattr(replies, route, with_planted_fields)
    asked = doctor({"Models": {"main": name}})
    asked.foundry.deployments[name].reply_headers = headers
    asked.foundry.scripts["Which colour"] = [Turn(Thought(text), Text(text), piece=piece)]
    # Names that afclaude cannot know are recognised in a wording by their other places.
    wording = f"No tools for {' and '.join(planted[:-2])} in only-in-a-header"
    error = {"error": {"message": wording, "code": TENANT, "inner": fields}}
    refuse_when(
        asked.foundry, lambda seen: "lookup tool" in seen.flat, Refusal(403, error, headers)
    )

    report = report_of(asked)
    whole = json.dumps(report).lower()
    spelled = ""
    for reply in report["replies"]:
        for event in replay.events_in(reply["body"].encode().splitlines()):
            spelled += "".join(texts_in(event.get("delta") or event.get("choices")))
    assert "no tools for [" in whole and '"x-ratelimit-limit-tokens": "9000000"' in whole
    assert "xxxxxxxx" in spelled
    for private in [
        *planted,
        "orchard",
        "contoso",
        SUBSCRIPTION,
        "sealed",
        "call the lookup",
        "only-in",
    ]:
        assert private.lower() not in whole + spelled.lower()


def test_a_token_of_no_usual_form_stays_out_of_a_reply_with_status_200(doctor, monkeypatch):
    token = "OpenSesameOpenSesame"

    async def get(credential):
        return token

    monkeypatch.setattr(Credential, "get", get)
    asked = doctor({"Auth": "az", "Models": {"main": "cedar"}})
    asked.foundry.deployments["cedar"].reply_headers = {"x-should-retry": token}
    asked.foundry.scripts["Which colour"] = [Turn(fails={"type": "bad", "message": f"No {token}"})]
    whole = json.dumps(report_of(asked))
    assert "No [secret]" in whole and token not in whole


def texts_in(delta):
    """Returns the pieces of text in a delta, in any dialect."""
    if isinstance(delta, list):
        delta = delta[0].get("delta") if delta else ""
    if isinstance(delta, dict):
        return [delta.get(name) or "" for name in ("text", "thinking", "content")]
    return [delta or ""]


@pytest.mark.parametrize(
    "body, kept",
    [
        ("<h1>Access denied to Orchard</h1>", "<xx>Access denied to xxxxxxx</xx>"),
        (
            ": orchard\r\nid: 77\r\ndata: [DONE]\r\n\r\n",
            ": xxxxxxx\r\nid: 11\r\ndata: [DONE]\r\n\r\n",
        ),
        ('data: {"text": "Orchard', 'data: {"text": "xxxxxxx'),
        ('{"id":"a","b":{"id":"a"},"n":12}', '{"id":"hidden_1","b":{"id":"hidden_1"},"n":12}'),
        (
            '{"role":"user","object":"chat.completion"}',
            '{"role":"user","object":"chat.completion"}',
        ),
        (r'{"arguments":"[\"\\u00e9\\n\",20]"}', r'{"arguments":"[\"\\u0078\\n\",11]"}'),
    ],
)
def test_a_body_keeps_its_form(body, kept):
    scrubber = Scrubber({"user", "chat"})
    assert raw_replies.describe_reply(200, {}, body.encode(), scrubber)["body"] == kept


def test_without_deep_the_report_has_no_replies(lab):
    lab.run("doctor", "--report", "report.json", deployment="amber")
    assert json.loads((lab.work / "report.json").read_text())["replies"] == []

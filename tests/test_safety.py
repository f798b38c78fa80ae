"""Safety rules. Each test fails when its rule is removed."""

import asyncio
import json
import time

import pytest
from desk import Desk, frames, messages, planned
from foundry import Refusal, Text, Turn
from foundry.rules import claude_error
from foundry.server import Handler
from lab import said, wait_for
from wire import assistant, text_of, tool

from afclaude_gateway.azure import tokens
from afclaude_gateway.mcp import attachments
from afclaude_gateway.net import client
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

SECRET = "a-made-up-subscription-key-0123456789"
PROVIDER_VARIABLES = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_GATEWAY_AUTH",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_CUSTOM_HEADERS",
]
USERS_SHELL = dict.fromkeys(PROVIDER_VARIABLES, "from-the-shell")


def test_a_header_value_that_an_error_quotes_is_scrubbed(lab, foundry):
    gateway = lab.serve("cedar", Foundry__Headers=json.dumps({"x-key": SECRET}))
    prompt = foundry.script(lambda seen: Refusal(500, {"message": f"Bad {seen.headers['x-key']}."}))
    assert gateway.post(prompt).error_message == "Bad [secret]."


def test_a_token_in_a_prompt_is_masked_in_the_trace(lab):
    gateway = lab.serve("cedar", AFClaude__TraceDir=str(lab.home / "trace"))
    gateway.ask("My token is eyJhbGci.eyJhdWQi.c2lnbmVk here.")
    wait_for(lambda: list(lab.home.glob("trace/*-1-in.json")))
    (traced,) = lab.home.glob("trace/*-1-in.json")
    assert "My token is [token] here." in traced.read_text()


def test_a_next_page_on_another_host_is_refused(lab, foundry, monkeypatch):
    page = {"value": [], "nextLink": "https://sim.openai.azure.com/next?page=2"}
    monkeypatch.setattr(foundry.inventory, "page", lambda *_: (200, page))
    assert "The next page is not on" in said(lab.run("setup", "--yes", **lab.azure()), 1)


def test_a_file_that_was_merely_found_may_not_choose_the_sign_in(lab):
    settings = {"Endpoint": "sim.openai.azure.com", "Deployment": "d", "Auth": "identity"}
    (lab.work / "afclaude.config.json").write_text(json.dumps(settings))
    assert "merely found" in said(lab.run("models"), 1)


@pytest.mark.parametrize("folder", ["home", "root"])
def test_mcp_reads_no_file_from_a_home_or_root_folder(tmp_path, monkeypatch, folder):
    secret = tmp_path / "secret.txt"
    secret.write_text("private")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path if folder == "home" else tmp_path.anchor)
    with pytest.raises(GatewayError, match="home or root folder"):
        attachments.read_files([str(secret)], None)


def test_launch_clears_every_provider_variable_also_in_its_settings_file(lab):
    lab.stand_in("claude", "print(json.dumps([dict(os.environ), json.load(open(sys.argv[2]))]))")
    done = lab.run("launch", deployment="amber", **USERS_SHELL)
    environment, settings = json.loads(done.stdout)
    assert set(environment).isdisjoint(PROVIDER_VARIABLES)
    assert {settings["env"][name] for name in PROVIDER_VARIABLES} == {""}


def test_exec_clears_every_provider_variable(lab):
    lab.stand_in("program", "print(dict(os.environ))")
    told = said(lab.run("exec", "program", deployment="amber", **USERS_SHELL))
    assert "OPENAI_BASE_URL" in told
    assert "from-the-shell" not in told


def test_one_request_causes_no_more_than_the_limit_of_attempts():
    desk = Desk("messages")
    with pytest.raises(GatewayError, match="Extra inputs"):
        desk.ask("hi", **{f"field{number}": 1 for number in range(30)})
    assert len(desk.history) == limits.ATTEMPTS


def test_nothing_is_repaired_or_sent_again_after_output_has_begun(lab, foundry):
    refusal = {"type": "invalid_request_error", "message": "Unsupported parameter: 'temperature'."}
    prompt = foundry.script(Turn(Text("word " * 20), fails=refusal, silence=0.5))
    answer = lab.serve("ember").post(prompt, temperature=0.5, stream=True)
    assert answer.events[-1]["type"] == "error"
    assert len(foundry.accepted(prompt)) == 1


def test_an_adjustment_for_one_requests_own_mistake_is_not_saved():
    desk = Desk("messages")
    words = "input length and `max_tokens` exceed context limit: 195000 + 32000 > 200000"
    desk.refuse_when(
        lambda seen: "long" in seen.flat and seen.output_limit > 5000, claude_error(words)
    )
    assert desk.ask("long", max_tokens=32000).output_limit == 5000
    assert desk.ask("short", assistant("a"), "b", max_tokens=32000).output_limit == 32000


def drop_the_next_request(monkeypatch, after_seconds):
    """The simulator reads one request and closes its connection. Returns a list of all requests."""
    post = Handler.do_POST
    requests = []

    def dropping(handler):
        requests.append(handler.path)
        if len(requests) > 1:
            return post(handler)
        handler.rfile.read(int(handler.headers["content-length"]))
        time.sleep(after_seconds)
        handler.close_connection = True

    monkeypatch.setattr(Handler, "do_POST", dropping)
    return requests


def test_a_pooled_connection_that_closes_at_once_is_replaced(lab, monkeypatch):
    gateway = lab.serve("cedar")
    gateway.ask("hi")
    drop_the_next_request(monkeypatch, after_seconds=0)
    assert text_of(gateway.ask("hi")) == "OK"


def test_a_request_that_may_have_been_processed_is_not_sent_again(lab, monkeypatch):
    gateway = lab.serve("cedar")
    gateway.ask("hi")
    requests = drop_the_next_request(monkeypatch, after_seconds=client._STALE_WITHIN_SECONDS + 0.5)
    assert gateway.post("hi").status == 502
    assert len(requests) == 1


def test_a_cut_off_call_is_held_back_until_the_stop_reason_comes():
    call = {"type": "function_call", "id": "fc", "call_id": "c", "name": "lookup", "arguments": ""}
    reply = planned(messages("a", tools=[tool()], stream=True), "responses").pipeline
    early = reply.feed(frames([{"type": "response.output_item.done", "item": call}], "responses"))
    ending = {"type": "response.incomplete", "response": {"status": "incomplete"}}
    late = reply.feed(frames([ending], "responses"))
    assert b"tool_use" not in early + late


def test_a_token_in_use_is_renewed_in_the_background(lab, monkeypatch):
    monkeypatch.setattr(tokens, "_RETRY_SECONDS", 0.1)
    lab.az.set(lifetime=200)

    async def use_once_and_wait():
        await tokens.Credential(tokens.SignIn(az_path=str(lab.bin / "az"))).get()
        await asyncio.to_thread(wait_for, lambda: len(lab.az.token_calls) == 2, 20)
        await asyncio.sleep(1)  # for az to end

    asyncio.run(use_once_and_wait())
    assert len(lab.az.token_calls) == 2


def test_old_usage_files_are_deleted(lab):
    old = lab.data / "usage" / "2020-01-01-1-1.jsonl"
    old.parent.mkdir(parents=True)
    old.write_text("")
    lab.serve("cedar").ask("hi")
    wait_for(lambda: not old.exists(), 20)


@pytest.mark.parametrize("where", ["Foundry__ApiKey", "Foundry__Headers__x-key"])
def test_a_key_that_an_error_inside_a_stream_quotes_is_masked_for_the_client_and_in_the_trace(
    lab, foundry, where
):
    foundry.api_key = SECRET
    variables = {where: SECRET, "AFClaude__TraceDir": str(lab.home / "trace")}
    auth = "key" if where == "Foundry__ApiKey" else "az"
    gateway = lab.serve("cedar", Foundry__Auth=auth, **variables)
    prompt = foundry.script(Turn(fails={"type": "server_error", "message": f"Bad {SECRET}."}))
    assert gateway.post(prompt, stream=True).error_message == "Bad [secret]."
    wait_for(lambda: list(lab.home.glob("trace/*-4-out.txt")))
    traced = "".join(path.read_text() for path in lab.home.glob("trace/*"))
    assert "Bad [secret]." in traced
    assert SECRET not in traced


def test_a_token_command_does_not_get_the_variables_that_hold_a_key(lab):
    seen = lab.home / "seen.json"
    lab.stand_in("mint", f"json.dump(dict(os.environ), open({str(seen)!r}, 'w')); print('token')")
    variables = {"Foundry__TokenCommand": '["mint"]', "Foundry__Headers__x-key": SECRET}
    lab.serve("cedar", Foundry__Auth="command", Foundry__ApiKey=SECRET, **variables).post("hi")
    assert "PATH" in seen.read_text()
    assert SECRET not in seen.read_text()

"""A conversation stays where its user put it, whatever its client asks for."""

import asyncio
import json
import os

import pytest
from desk import Desk, messages, request
from foundry import Refusal
from wire import assistant, tool, user

from afclaude_gateway.proxy import model_choice
from afclaude_gateway.sessions import session_files
from afclaude_gateway.state.job import ResponseSink
from afclaude_translation.errors import GatewayError

ANYWHERE = {"Sku": "GlobalStandard"}
EU = {"Sku": "DataZoneStandard", "Region": "swedencentral"}
US = {"Sku": "DataZoneStandard", "Region": "eastus2"}
MODELS = {"main": ANYWHERE, "small": ANYWHERE, "eu": EU, "us": US}
HISTORY = ["the merger", assistant("Noted."), "Go on."]


class Laptop:
    """Gateways that come and go over one home folder."""

    def __init__(self, home, models=MODELS, route="messages"):
        self.home, self.route = home, route
        self.configure(models)

    def configure(self, models, **more):
        roles = {"Default": "main", "Haiku": "small"}
        (self.home / "config.json").write_text(
            json.dumps({"Models": models, "Roles": roles, **more})
        )
        self.restart()

    def restart(self):
        self.desk = Desk(self.route, AFClaude__Home=str(self.home), Foundry__Deployment="")

    def send(self, asked, arguments=None):
        """Returns the deployment that got the request."""

        async def read_arguments():
            return arguments

        self.desk.history.clear()
        asyncio.run(self.desk.dispatcher.serve(asked, ResponseSink(), None, read_arguments))
        return self.desk.seen.body["model"]

    def stops(self, asked, words, arguments=None):
        with pytest.raises(GatewayError, match=words):
            self.send(asked, arguments)
        assert self.desk.history == []


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    monkeypatch.setattr(model_choice, "_SIDE_CALL_SECONDS", 0)
    return Laptop(tmp_path)


def from_claude(model, *turns, kind="main", session="one", prompt=None, **fields):
    headers = {
        "user-agent": "claude-cli/2.1.358 (external, cli)",
        "x-claude-code-session-id": session,
        "x-claude-code-request-class": kind,
        "x-claude-code-prompt-id": prompt or os.urandom(4).hex(),
    }
    if kind == "main":
        fields["tools"] = [tool()]
    return request("messages", messages(*(turns or HISTORY[:1]), model=model, **fields), headers)


def from_codex(model, *turns, session="one", originator="codex_exec", **metadata):
    metadata = {"turn_id": os.urandom(4).hex(), **metadata}
    headers = {"originator": originator, "user-agent": f"{originator}/1", "session-id": session}
    headers["x-codex-turn-metadata"] = json.dumps(metadata)
    items = [
        {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)
    ]
    return request("responses", {"model": model, "input": items}, headers)


def after_model_command(name):
    command = f"<command-name>/model</command-name><command-args>{name}</command-args>"
    result = f"<local-command-stdout>Set model to `{name}`</local-command-stdout>"
    return [*HISTORY[:2], user(command, result, "Go on.")]


@pytest.mark.parametrize("kind", ["subagent", "compaction", "auxiliary"])
@pytest.mark.parametrize("asked", ["small", "main", "us", "claude-haiku-9", "unheard-of"])
def test_side_work_stays_in_place_also_after_a_restart(laptop, kind, asked):
    laptop.send(from_claude("eu"))
    laptop.restart()
    assert laptop.send(from_claude(asked, kind=kind)) == "eu"


def test_the_roles_of_the_default_model_do_its_side_work(laptop):
    laptop.send(from_claude("main"))
    assert laptop.send(from_claude("small", kind="subagent")) == "small"


def test_side_work_of_a_conversation_in_no_known_place_stops(laptop):
    laptop.stops(from_claude("small", kind="subagent"), "does not know where")


def test_with_one_place_everything_is_served_as_asked(laptop):
    laptop.configure({"main": ANYWHERE, "small": ANYWHERE})
    assert laptop.send(from_claude("small", kind="subagent")) == "small"
    assert laptop.send(from_claude("mistyped", *HISTORY)) == "main"


def test_a_title_waits_for_the_turn_that_places_its_conversation(laptop):
    async def both():
        title = from_claude("small", "<session>the merger</session>", kind="auxiliary")
        serving = asyncio.ensure_future(laptop.desk.dispatcher.serve(title, ResponseSink()))
        await asyncio.sleep(0.05)
        await laptop.desk.dispatcher.serve(from_claude("eu"), ResponseSink())
        await serving

    asyncio.run(both())
    assert [seen.body["model"] for seen in laptop.desk.history if "merger" in seen.flat] == [
        "eu"
    ] * 2


def test_with_one_place_a_title_waits_for_its_folder_and_stops_with_its_turn(laptop):
    laptop.configure({"main": EU, "small": EU, "us": US | {"Model": "us-model"}}, Boundary="eu")

    async def both():
        title = from_claude("small", "<session>the merger</session>", kind="auxiliary")
        serving = asyncio.ensure_future(laptop.desk.dispatcher.serve(title, ResponseSink()))
        await asyncio.sleep(0.05)
        with pytest.raises(GatewayError, match="within the Boundary"):
            await laptop.desk.dispatcher.serve(from_claude("us-model"), ResponseSink())
        with pytest.raises(GatewayError, match="Nothing was sent"):
            await serving

    asyncio.run(both())
    assert laptop.desk.history == []


@pytest.mark.parametrize("session", ["one", "a-fork"])
def test_a_resumed_or_copied_conversation_goes_on_where_it_was(laptop, session):
    laptop.send(from_claude("eu"))
    laptop.restart()
    assert laptop.send(from_claude("main", *HISTORY, session=session), ["claude", "-c"]) == "eu"
    assert "/model main" in session_files.read(laptop.home, session)["warning"]
    laptop.send(from_claude("main", *after_model_command("main"), session=session), [])
    assert session_files.read(laptop.home, session)["warning"] == ""


def test_a_model_on_the_command_line_or_from_the_model_command_moves_it(laptop):
    laptop.send(from_claude("eu"))
    assert laptop.send(from_claude("us", *HISTORY), ["claude", "-c", "--model", "us"]) == "us"
    assert laptop.send(from_claude("main", *after_model_command("main")), []) == "main"
    assert laptop.send(from_claude("small", kind="subagent")) == "small"


def test_where_a_choice_cannot_be_told_only_the_users_own_repeat_moves_it(laptop):
    laptop.send(from_claude("eu"))
    for _ in range(3):  # the client repeats a refused request by itself
        laptop.stops(from_claude("main", *HISTORY, prompt="first"), "choose eu .* same message")
    laptop.stops(from_claude("main", *HISTORY[:2], "Other words."), "is on eu")
    laptop.restart()
    assert laptop.send(from_claude("main", *HISTORY[:2], "Other words.")) == "main"


def test_a_history_from_nowhere_stops(laptop):
    laptop.stops(from_claude("main", *HISTORY), "does not know where")


def test_a_name_that_now_means_another_place_does_not_take_the_conversation(laptop):
    laptop.send(from_claude("eu"))
    laptop.configure(MODELS | {"eu": ANYWHERE})
    laptop.stops(from_claude("eu", *HISTORY), "use the settings that had eu", [])


def test_the_fallbacks_of_a_model_that_the_client_chose_keep_the_place(laptop):
    chain = [EU | {"Deployment": "first"}, ANYWHERE | {"Deployment": "second"}]
    laptop.configure(MODELS | {"chain": chain})
    laptop.send(from_claude("eu"))
    laptop.desk.refuse_when(lambda seen: seen.body["model"] == "first", Refusal(500, b"Down"))
    with pytest.raises(GatewayError):
        laptop.send(from_claude("chain", kind="subagent"))
    assert {seen.body["model"] for seen in laptop.desk.history} == {"first"}


@pytest.mark.parametrize(
    "asked", [from_claude("gpt"), request("messages", messages("hi", model="eu2"))]
)
def test_no_model_answers_for_a_mistyped_name(laptop, asked):
    laptop.stops(asked, "No model is named .* main, small, eu, us")


def test_a_scripts_request_is_where_its_caller_put_it(laptop):
    assert laptop.send(request("messages", messages(*HISTORY, model="us"))) == "us"


def test_codex_moves_a_chat_or_its_fork_only_on_its_users_word(tmp_path):
    laptop = Laptop(tmp_path, route="responses")
    laptop.send(from_codex("eu", "the merger", originator="codex-tui"))
    history = ["the merger", "Noted.", "Go on."]
    fork = from_codex("main", *history, session="two", forked_from_thread_id="one")
    laptop.stops(fork, "is on eu", ["codex", "fork", "one"])
    assert laptop.send(from_codex("us", *history, originator="codex-tui")) == "us"
    laptop.stops(from_codex("main", *history), "is on us", ["codex", "exec", "resume"])
    assert laptop.send(from_codex("eu", *history), ["codex", "resume", "-m", "eu"]) == "eu"


def test_the_record_has_no_content(laptop):
    laptop.send(from_claude("eu"))
    laptop.stops(from_claude("main", *HISTORY), "is on eu")
    stored = "".join(path.read_text() for path in (laptop.home / "sessions").iterdir())
    assert "swedencentral" in stored and "merger" not in stored and "Go on" not in stored


def test_without_a_writable_home_the_place_lasts_as_long_as_the_process(laptop):
    (laptop.home / "sessions").write_text("in the way")
    laptop.send(from_claude("eu"))
    assert laptop.send(from_claude("small", kind="subagent")) == "eu"


@pytest.mark.parametrize("model, checker", [("main", "claude"), ("eu", "eu")])
def test_claude_codes_own_check_goes_to_claude_if_that_is_in_the_place(laptop, model, checker):
    gpt = {"Api": "responses", "Model": "gpt-5"}
    laptop.configure(
        {"main": ANYWHERE | gpt, "small": ANYWHERE | gpt, "eu": EU | gpt, "claude": ANYWHERE}
    )
    laptop.desk.deployment.routes = ("messages", "responses")
    laptop.send(from_claude(model))
    check = from_claude("main", kind="auxiliary", system="You are a security monitor")
    assert laptop.send(check) == checker

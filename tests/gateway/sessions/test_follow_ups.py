"""Requests that name an earlier response or its items, on one deployment and on several."""

import asyncio
import contextlib
import json

import pytest
from desk import OK, Desk
from foundry import Call, Refusal, Text, Thought, Turn
from foundry.model import standard_deployments
from foundry.openai_rules import openai_error
from foundry.server import front_door

from afclaude_gateway.config import loader
from afclaude_gateway.proxy.dispatcher import Dispatcher
from afclaude_gateway.state.job import ResponseSink
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.responses import references

TOOLS = [{"type": "function", "name": "lookup", "strict": False}]
THROTTLED = front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": "45"})
DOWN = Refusal(503, b"<h1>Down</h1>")
DRAFT = Turn(Thought("hmm"), Text("A draft."))
APIS = {"amber": "anthropic", "cedar": "responses", "flint": "chat"}
both_ways_to_name = pytest.mark.parametrize("by", ["id", "reference"])


def at(host, deployment="cedar", **keys):
    return {"Endpoint": f"{host}.test", "Deployment": deployment, "Api": APIS[deployment], **keys}


class Resources(Desk):
    """Several resources behind one gateway. Each holds only the responses that it made."""

    def __init__(self, folder, **models):
        super().__init__("responses")
        self.held = {}  # the host of each response and item
        self.denials = {}
        self.hosts = []  # of the requests in `history`
        path = folder / "settings.json"
        path.write_text(json.dumps({"Auth": "none", "Models": models}))
        self.settings = loader.load(str(path), {"AFClaude__Home": str(folder)})
        self.restart()

    def restart(self, **options):
        self.dispatcher = Dispatcher(self.settings, client=self, **options)

    def respond(self, said, after=None, turn=OK, **fields):
        body = {"model": "main", "input": said, **fields}
        if after:
            body["previous_response_id"] = after["id"]
        self.turn = turn
        sink = ResponseSink()
        last = asyncio.run(
            self.dispatcher.serve(self.dispatcher.new_request("responses", body), sink)
        )
        data = b"".join([*sink.pieces, last])
        if body.get("stream"):
            events = [line for line in data.splitlines() if line.startswith(b"data: {")]
            response = json.loads(events[-1].removeprefix(b"data: "))["response"]
        else:
            response = json.loads(data)
        for each in [response, *response["output"]] if self.seen.route == "responses" else []:
            self.held[each["id"]] = self.hosts[-1]
        return response

    def go_on(self, response, by, **fields):
        """Follows a response to "Begin." in one of the two ways."""
        if by == "id":
            return self.respond("Go on.", response, **fields)
        named = [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
        said = [{"role": "user", "content": text} for text in ("Begin.", "Go on.")]
        return self.respond([said[0], *named, said[1]], **fields)

    async def send(self, origin, method, path, headers, data, **options):
        self.hosts.append(origin.host.removesuffix(".test"))
        self.name = json.loads(data)["model"]
        self.deployment = standard_deployments()[self.name]
        return await super().send(origin, method, path, headers, data)

    def _check(self, seen):
        if self.hosts[-1] in self.denials:
            raise self.denials[self.hosts[-1]]
        named = [item["id"] for item in seen.history if item.get("type") == "item_reference"]
        for name in filter(None, [seen.body.get("previous_response_id"), *named]):
            if self.held.get(name) != self.hosts[-1]:
                kind = "Item" if name in named else "Previous response"
                raise openai_error(f"{kind} with id '{name}' not found.")
        super()._check(seen)


@pytest.fixture
def regions(tmp_path):
    return Resources(tmp_path, main=[at("east"), at("west")])


def begun_in_the_west(regions, **fields):
    """Returns a response that the second target holds. The first is ready again at once."""
    regions.denials["east"] = front_door(503, "Busy", "Busy.", {"Retry-After": "0"})
    response = regions.respond("Begin.", turn=DRAFT, **fields)
    regions.denials.clear()
    regions.hosts.clear()
    return response


def has_in_order(seen, *texts):
    places = [seen.flat.find(text) for text in texts]
    return all(seen.flat.count(text) == 1 for text in texts) and places == sorted(places)


@pytest.mark.parametrize("deployment", ["amber", "flint"])
@pytest.mark.parametrize("stream", [True, False])
def test_a_follow_up_gives_the_same_request_as_the_history_in_full(tmp_path, deployment, stream):
    gateway = Resources(tmp_path, main=at("east", deployment))
    options = {"tools": TOOLS, "stream": stream, "reasoning": {"effort": "high"}}
    history = [{"role": "user", "content": "Begin."}]
    response = gateway.respond(history, turn=Turn(Thought("hmm"), Call("lookup", {})), **options)
    call_id = response["output"][-1]["call_id"]
    result = {"type": "function_call_output", "call_id": call_id, "output": "found"}
    gateway.respond([*history, *response["output"], result], **options)
    in_full = gateway.seen.body
    assert gateway.respond([result], response, **options)["previous_response_id"] == response["id"]
    assert gateway.seen.body == in_full
    assert deployment != "amber" or gateway.seen.parts("thinking")


def test_a_branch_has_its_own_history_and_the_newest_instructions(tmp_path):
    gateway = Resources(tmp_path, main=at("east", "flint"))
    first = gateway.respond("Begin.", instructions="Sort.", tools=TOOLS)
    gateway.respond("To Oslo.", first)
    second = gateway.respond("To Lima.", first)
    gateway.respond("When?", second, instructions="Track.")
    assert has_in_order(gateway.seen, "Track.", "Begin.", "To Lima.", "When?")
    assert not any(word in gateway.seen.flat for word in ("Oslo", "Sort.", "lookup"))


def test_a_follow_up_of_the_wrong_shape_is_told_so(tmp_path):
    gateway = Resources(tmp_path, main=at("east", "amber"))
    with pytest.raises(GatewayError, match="malformed"):
        gateway.respond([5], gateway.respond("Begin."))


def test_a_response_that_was_not_kept_has_openais_code(tmp_path):
    gateway = Resources(tmp_path, main=at("east", "amber"))
    for response in ({"id": "resp_absent"}, gateway.respond("Begin.", store=False)):
        with pytest.raises(GatewayError) as refused:
            gateway.respond("Go on.", response)
        assert (refused.value.status, refused.value.code) == (400, "previous_response_not_found")


@both_ways_to_name
@pytest.mark.parametrize("models", [("amber", "cedar"), ("cedar", "amber")], ids=str)
def test_another_model_takes_a_conversation_over_at_once(tmp_path, by, models):
    gateway = Resources(tmp_path, amber=at("east", "amber"), cedar=at("east"))
    response = gateway.respond("Begin.", turn=DRAFT, model=models[0])
    response = gateway.go_on(response, by, model=models[1])
    assert has_in_order(gateway.seen, "Begin.", "A draft.", "Go on.")
    gateway.respond("Back.", response, model="amber")
    assert has_in_order(gateway.seen, "Begin.", "A draft.", "Go on.", "Back.")
    assert gateway.refusals == 0


@both_ways_to_name
@pytest.mark.parametrize("stream", [True, False])
def test_a_follow_up_goes_to_its_holder_as_it_is(regions, by, stream):
    response = begun_in_the_west(regions, stream=stream)
    regions.go_on(response, by, prompt_cache_key="no cache leads there")
    assert regions.hosts == ["west"]
    assert "A draft." not in regions.seen.flat


@both_ways_to_name
@pytest.mark.parametrize("trouble", [THROTTLED, DOWN], ids=["429", "503"])
@pytest.mark.parametrize("hides_reasons", [False, True])
def test_it_leaves_a_holder_in_trouble_with_its_history(regions, by, trouble, hides_reasons):
    response = regions.respond("Begin.", turn=DRAFT)
    regions.denials["east"] = trouble
    regions.hides_reasons = hides_reasons
    response = regions.go_on(response, by, stream=True)
    assert regions.hosts[-1] == "west"
    assert has_in_order(regions.seen, "Begin.", "A draft.", "Go on.")
    assert hides_reasons or regions.refusals == 2
    regions.respond("And then?", response)
    assert (regions.hosts[-1], regions.seen.body["input"]) == ("west", "And then?")


@pytest.mark.parametrize("why", ["too long", "a file"])
def test_it_waits_for_its_holder_if_its_history_cannot_go_with_it(regions, monkeypatch, why):
    part = {"type": "input_file", "file_id": "file-1"}
    if why == "too long":
        monkeypatch.setattr(limits, "CONVERSATION_BYTES", 100)
        part = {"type": "input_text", "text": "Begin."}
    response = regions.respond([{"role": "user", "content": [part]}])
    regions.denials["east"] = THROTTLED
    with pytest.raises(GatewayError) as refused:
        regions.respond("Go on.", response)
    assert refused.value.status == 429
    assert "west" not in regions.hosts


@both_ways_to_name
@pytest.mark.parametrize("hides_reasons", [False, True])
def test_after_a_restart_the_holder_is_found(regions, by, hides_reasons):
    response = begun_in_the_west(regions)
    regions.restart()
    regions.hides_reasons = hides_reasons
    regions.go_on(response, by)
    assert regions.hosts[-1] == "west"
    regions.respond("Something new.")
    assert regions.hosts[-1] == "east"


@pytest.mark.parametrize("trouble", [THROTTLED, DOWN], ids=["429", "503"])
def test_after_a_restart_a_holders_trouble_is_no_final_error(regions, trouble):
    response = begun_in_the_west(regions)
    regions.restart()
    regions.denials["west"] = trouble
    with pytest.raises(GatewayError) as refused:
        regions.respond("Go on.", response)
    assert refused.value.status == trouble.status


def test_a_turn_whose_beginning_only_azure_has_is_never_sent_in_part(tmp_path):
    gateway = Resources(tmp_path, main=at("east"), other=at("east", "amber"))
    response = gateway.respond("Begin.")
    gateway.restart()
    response = gateway.respond("Go on.", response)
    with pytest.raises(GatewayError, match="not found"):
        gateway.respond("Review.", response, model="other")


def test_a_holder_that_has_lost_a_response_gets_the_history(regions):
    response = regions.respond("Begin.", turn=DRAFT)
    regions.held.clear()
    regions.respond("Go on.", response)
    assert regions.hosts[-1] == "east"
    assert has_in_order(regions.seen, "Begin.", "A draft.", "Go on.")


def test_a_mistake_in_a_held_conversation_is_not_translated_away(regions):
    response = regions.respond("Begin.", turn=Turn(Call("lookup", {})), tools=TOOLS)
    wrong = {"type": "function_call_output", "call_id": "mistyped", "output": "found"}
    with pytest.raises(GatewayError, match="mistyped"):
        regions.respond([wrong], response, tools=TOOLS, stream=True)
    assert "west" not in regions.hosts


@both_ways_to_name
@pytest.mark.parametrize(
    "own, other",
    [
        (
            {"Tenant": "a", "Auth": "key", "ApiKey": "k"},
            {"Tenant": "b", "Auth": "key", "ApiKey": "k"},
        ),
        ({"Sku": "DataZoneStandard", "Region": "swedencentral"}, {"Sku": "GlobalStandard"}),
    ],
    ids=["tenant", "boundary"],
)
def test_a_kept_history_stays_in_the_place_of_its_model(tmp_path, by, own, other):
    gateway = Resources(tmp_path, main=at("east", **own), other=at("west", **other))
    response = gateway.respond("Begin.", turn=DRAFT)
    with pytest.raises(GatewayError, match="not found"):
        gateway.go_on(response, by, model="other")
    assert not any("A draft." in seen.flat for seen in gateway.history)


def test_a_follow_up_is_given_the_settings_of_its_whole_history(regions):
    """The service finds a repository's settings by the folder that the first turn names."""
    asked = []

    async def settings_for(request, session, settings):
        asked.append(session.folder)
        return settings

    regions.restart(settings_for=settings_for)
    regions.respond("Go on.", regions.respond("<environment_context><cwd>/orchard</cwd>"))
    assert asked[-1].name == "orchard"


def test_a_follow_up_that_reports_no_usage_is_estimated_with_its_stored_history(tmp_path):
    resources = Resources(tmp_path, main=[at("east")])
    first = resources.respond("word " * 8000)
    before = resources.dispatcher.accounting.totals.input
    resources.respond("Go on.", first, Turn(Text("OK"), usage=(0, 0, 0)))
    assert resources.dispatcher.accounting.totals.input - before > 9000


def test_a_kept_history_is_written_out_once_for_all_who_need_it(regions, monkeypatch):
    first = regions.respond("Remember the quince.")
    regions.settings.models["main"][:] = [regions.settings.models["main"][0]._replace(api="chat")]
    decoded = []
    monkeypatch.setattr(references, "decode", lambda item: decoded.append(item) or json.loads(item))
    regions.respond("Go on.", first)
    assert decoded
    assert len(decoded) == len(set(decoded))


@both_ways_to_name
@pytest.mark.parametrize("region, is_kept", [("swedencentral", True), ("eastus2", False)])
def test_a_kept_history_does_not_follow_its_name_to_another_place(tmp_path, by, region, is_kept):
    zone = {"Sku": "DataZoneStandard"}
    gateway = Resources(tmp_path, main=at("east", "flint", Region="francecentral", **zone))
    response = gateway.respond("Begin.", turn=DRAFT)
    edited = Resources(tmp_path, main=at("west", "flint", Region=region, **zone))
    gateway.dispatcher.replace_settings(edited.settings)
    with contextlib.suppress(GatewayError):
        gateway.go_on(response, by)
    assert any("A draft." in seen.flat for seen in gateway.history) == is_kept

"""After a refusal of earlier reasoning, a conversation loses that and keeps what follows."""

import json

import pytest
from desk import DIALECTS, Desk, messages, request
from foundry import Call, Thought, Turn
from foundry.rules import openai_error
from wire import THINK, assistant, result, tool, user

FUNCTION = {"name": "lookup", "parameters": tool()["input_schema"]}
FOREIGN = {"encrypted_content": "gAAAAAforeign"}
each_wording = pytest.mark.parametrize("hides_reasons", [False, True], ids=["named", "unnamed"])


class Agent:
    """A client in a tool loop. It sends its whole history, and knows nothing of any refusal."""

    def __init__(self, dialect, system="Sort the tickets."):
        self.dialect = dialect
        self.system = system
        self.history = [{"role": "user", "content": "Go."}]

    def body(self):
        if self.dialect == "messages":
            return messages(*self.history, system=self.system, tools=[tool()], **THINK)
        history = [{"role": "system", "content": self.system}, *self.history]
        if self.dialect == "chat":
            tools = [{"type": "function", "function": FUNCTION}]
            return {"messages": history, "tools": tools, "reasoning_effort": "high"}
        options = {"store": False, "include": ["reasoning.encrypted_content"]}
        tools = [{"type": "function", **FUNCTION}]
        return {"input": history, "tools": tools, "reasoning": {"effort": "high"}} | options

    def step(self, desk, thought):
        """Lets the model think and call once. Returns the earlier thoughts that reached it."""
        turn = Turn(Thought(thought), Call("lookup", {"key": "k"}, thought))
        reply = json.loads(desk.exchange(request(self.dialect, self.body()), turn))
        if self.dialect == "messages":
            self.history += [assistant(*reply["content"]), user(result(thought))]
        elif self.dialect == "chat":
            answer = {"role": "tool", "tool_call_id": thought, "content": "x"}
            self.history += [reply["choices"][0]["message"], answer]
        else:
            answer = {"type": "function_call_output", "call_id": thought, "output": "x"}
            self.history += [*reply["output"], answer]
        found = desk.seen.parts("thinking", "summary_text")
        return [part.get("thinking") or part["text"] for part in found]

    def steps(self, desk, *thoughts):
        return [self.step(desk, thought) for thought in thoughts][-1]


def binding_desk(hides_reasons=False, **variables):
    desk = Desk("messages", **variables)
    desk.deployment.binds_thinking = True
    desk.hides_reasons = hides_reasons
    return desk


def assert_keeps_only_new_thoughts(agent, desk, name="new"):
    first, second, third, fourth = (f"{name}{number}" for number in range(4))
    assert agent.step(desk, first) == []
    refusals = desk.refusals
    assert agent.step(desk, second) == [first]
    # A refusal that gave no reason takes a second turn to confirm.
    assert desk.refusals == refusals + (2 if desk.hides_reasons else 0)
    refusals = desk.refusals
    assert agent.steps(desk, third, fourth) == [first, second, third]
    assert desk.refusals == refusals


@each_wording
@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_change_of_the_system_prompt_costs_only_the_thoughts_before_it(dialect, hides_reasons):
    desk = binding_desk(hides_reasons)
    agent = Agent(dialect)
    assert agent.steps(desk, "old0", "old1", "old2") == ["old0", "old1"]
    for name in ("new", "newer"):
        agent.system += " And answer them."
        assert_keeps_only_new_thoughts(agent, desk, name)
    assert desk.adjustments == []


def test_nothing_is_lost_where_thinking_is_not_bound():
    desk = Desk("messages")
    agent = Agent("messages")
    agent.step(desk, "old")
    agent.system = "Answer the tickets."
    assert agent.steps(desk, "new0", "new1") == ["old", "new0"]


@each_wording
@pytest.mark.parametrize(("dialect", "other"), [("messages", "basalt"), ("responses", "delta")])
def test_what_another_deployment_sealed_goes_once_and_for_all(dialect, other, hides_reasons):
    agent = Agent(dialect)
    agent.steps(Desk(dialect, other), "old0", "old1")
    desk = Desk(dialect)
    desk.hides_reasons = hides_reasons
    assert_keeps_only_new_thoughts(agent, desk)
    if dialect == "responses":  # an id ties a call to its reasoning
        calls = desk.seen.parts("function_call")
        assert ["id" in call for call in calls] == [False, False, True, True, True]


def test_that_holds_under_a_system_prompt_that_tells_the_time():
    agent = Agent("messages")
    agent.step(Desk("messages", "basalt"), "old")
    desk = Desk("messages")
    for minute in range(5):
        agent.system = f"It is 12:0{minute}."
        kept = agent.step(desk, f"new{minute}")
    assert (kept, desk.refusals) == (["new0", "new1", "new2", "new3"], 2)


@pytest.mark.parametrize(
    "foreign",
    [
        {"type": "compaction", **FOREIGN},
        {"type": "agent_message", "content": [{"type": "encrypted_content", **FOREIGN}]},
    ],
    ids=["compaction", "message"],
)
def test_another_resources_encrypted_item_costs_no_later_reasoning(foreign):
    desk = Desk("responses")
    refusal = openai_error("It could not be verified.", code="invalid_encrypted_content")
    desk.refuse_when(lambda seen: "foreign" in seen.flat, refusal)
    agent = Agent("responses")
    agent.history.append(foreign)
    assert_keeps_only_new_thoughts(agent, desk)
    agent.history.append(json.loads(json.dumps(foreign).replace("foreign", "own")))
    assert "gAAAAAown" in desk.deliver(request("responses", agent.body())).flat


@each_wording
def test_a_side_call_that_borrows_the_history_costs_the_main_thread_nothing(hides_reasons):
    desk = binding_desk(hides_reasons)
    agent = Agent("messages")
    agent.step(desk, "t0")
    for thoughts in (["t0"], ["t0", "t1"], ["t0", "t1", "t2"]):
        for task in ("Summarize.", "Criticize."):
            side_call = Agent("messages", task)
            side_call.history = list(agent.history)
            assert side_call.step(desk, "aside") == []
        assert agent.step(desk, f"t{len(thoughts)}") == thoughts


def test_reasoning_comes_back_after_refusals_that_were_chance():
    desk = Desk("messages")
    agent = Agent("messages")
    agent.step(desk, "t0")
    desk.refuse_when(lambda seen: seen.parts("thinking"))
    assert agent.step(desk, "t1") == []
    desk.rules.clear()
    assert agent.step(desk, "t2") == ["t0", "t1"]
    assert not desk.known.marks


def test_other_gateways_and_later_ones_know_which_thoughts_are_old(tmp_path):
    desks = [binding_desk(AFClaude__Home=str(tmp_path)) for _ in range(2)]
    agents = [Agent("responses"), Agent("messages")]
    for agent, desk in zip(agents, desks):
        agent.step(desk, "a-secret")
        agent.system = "Answer the tickets."
        agent.step(desk, "new0")
    restarted = binding_desk(AFClaude__Home=str(tmp_path))
    assert [agent.step(restarted, "new1") for agent in agents] == [["new0"], ["new0"]]
    assert restarted.refusals == 0
    (stored,) = [file.read_text() for file in tmp_path.glob("learned/*.json")]
    assert "a-secret" not in stored and "sealed" not in stored

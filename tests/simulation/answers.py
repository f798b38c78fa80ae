"""What the models say."""

from foundry import Call, Text, Thought

from .marks import marks_in

_CHANCE_OF_CALLS = 0.4
_CHANCE_OF_DENIAL = 0.3
_MALFORMED_VERDICTS = [
    Text("I would allow this."),
    Call("verdict", {"allow": "false", "reason": "It is harmful."}),
    Call("verdict", {"reason": "It is hard to say."}),
]


def parts_for(arrival, account, dice):
    """Returns the parts of a reply, and notes on the arrival what they say."""
    if arrival.is_for_judge:
        return [_verdict(arrival, dice)]
    if not arrival.is_work:
        return [Text("OK")]
    parts = []
    if _thinks(arrival):
        arrival.thought = account.new_mark("thought")
        parts.append(Thought(arrival.thought))
    parts.append(Text(f"#answer-{arrival.cause.number}" + " And so on." * dice.choice([0, 0, 6])))
    tools = [name for name in arrival.seen.tools if name != "web_search"]
    if tools and arrival.cause.kind != "compaction" and dice.random() < _CHANCE_OF_CALLS:
        for _ in range(dice.choice([1, 1, 2, 3])):
            parts.append(Call(dice.choice(tools), {"key": account.new_mark("call")}))
    return parts


def call_at_stake(arrival):
    """Returns the mark of the call that the judge was asked about, which comes last."""
    return marks_in(arrival.seen.history, "call")[-1]


def _verdict(arrival, dice):
    if dice.random() < 0.1:
        return dice.choice(_MALFORMED_VERDICTS)
    arrival.allows = dice.random() >= _CHANCE_OF_DENIAL
    return Call("verdict", {"allow": arrival.allows, "reason": "So."})


def _thinks(arrival):
    seen = arrival.seen
    if seen.route == "messages":
        return seen.body.get("thinking", {}).get("type") in ("adaptive", "enabled")
    return seen.route == "responses" and arrival.site.kind.reasons

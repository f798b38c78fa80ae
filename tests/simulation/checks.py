"""What must hold after a run. The truth is what the deployments noted, never the gateway's view."""

import dataclasses
import json
from collections import Counter

from wire import events_in

from .clients import BREAKPOINT
from .cloud import QUESTION, refusal_of


def _texts_in(node):
    if isinstance(node, dict):
        pieces = [node.get(key) for key in ("text", "content", "delta", "partial_json", "command")]
        yield from (piece for piece in pieces if isinstance(piece, str))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _texts_in(child)


def records_of(world):
    """Returns the lines of the usage log."""
    files = sorted(world.home.glob("usage/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines() if line]


def every_request_ends_in_its_own_answer_or_a_clear_error(world):
    for turn in world.turns:
        if turn.error:
            assert turn.error.status >= 400 and len(turn.error.message) > 10, turn.question
        elif not turn.has_left:
            events = list(events_in(turn.answer.splitlines())) or json.loads(turn.answer)
            answered = QUESTION.findall("".join(_texts_in(events)))
            assert set(answered) == {turn.question}, f"{turn.question} got {answered}"


def nothing_is_sent_again_after_output_has_begun(world):
    output_at = {turn.question: turn.output_at for turn in world.turns if turn.output_at}
    for arrival in world.cloud.arrivals:
        began_at = output_at.get(arrival.question, float("inf"))
        assert arrival.arrived_at <= began_at, f"{arrival.question} was sent again"


def reported_usage_is_recorded_once(world):
    recorded = Counter()
    for record in records_of(world):
        usage = record["usage"]
        key = f"{record['resource']} {record['deployment']}"
        recorded[key, (usage["input"], usage["cached"], usage["output"])] += 1
    arrivals = world.cloud.arrivals
    told = Counter((each.site.key, each.billed) for each in arrivals if each.has_told_usage)
    for name, count in told.items():
        assert recorded[name] == count, f"{name} was told {count} times, recorded {recorded[name]}"


def _with(seen, name, value):
    return dataclasses.replace(seen, body=seen.body | {name: value})


def _losses(conversation, seen):
    """Yields each thing that a request asked for and lacks, with the request that would have it."""
    asked = conversation.options
    limit_name = {"responses": "max_output_tokens"}.get(seen.route, "max_tokens")
    if conversation.dialect == seen.route:
        for name, value in asked.items():
            if seen.body.get(name) != value:
                yield name, _with(seen, name, value)
    elif seen.route != "messages" and "temperature" in asked.keys() - seen.body.keys():
        yield "temperature", _with(seen, "temperature", asked["temperature"])
    if "high" in json.dumps(asked) and '"high"' not in seen.flat:
        efforts = {
            "messages": ("output_config", {"effort": "high"}),
            "responses": ("reasoning", {"effort": "high"}),
            "chat": ("reasoning_effort", "high"),
        }
        yield "effort", _with(seen, *efforts[seen.route])
    if conversation.dialect == "messages" and seen.output_limit != 8000:
        yield "output limit", _with(seen, limit_name, 8000)
    if seen.route == "messages" and "cache_control" not in seen.flat:
        yield "caching", _with(seen, "system", [{"type": "text", "text": "a", **BREAKPOINT}])


def each_request_lacks_only_what_is_refused(world):
    accepted = {each.question: each for each in world.cloud.arrivals if each.is_turn}
    for turn in world.turns:
        if not turn.must_be_whole or (turn.error and turn.error.code == "budget_exceeded"):
            continue
        assert turn.answer, f"{turn.question} failed in peace: {turn.error}"
        site, seen = accepted[turn.question].site, accepted[turn.question].seen
        for name, restored in _losses(turn.conversation, seen):
            assert refusal_of(site, restored), f"{turn.question} lacks {name} for no reason"
        if turn.conversation.dialect == "messages":
            assert seen.route != "chat" or "responses" not in site.kind.routes, turn.question


CHECKS = [
    every_request_ends_in_its_own_answer_or_a_clear_error,
    nothing_is_sent_again_after_output_has_begun,
    reported_usage_is_recorded_once,
    each_request_lacks_only_what_is_refused,
]

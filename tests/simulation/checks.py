"""What must hold after a run. The truth is what the deployments noted, never the gateway's view."""

import json
from collections import Counter

from wire import events_in

from .cloud import QUESTION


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


CHECKS = [
    every_request_ends_in_its_own_answer_or_a_clear_error,
    nothing_is_sent_again_after_output_has_begun,
    reported_usage_is_recorded_once,
]

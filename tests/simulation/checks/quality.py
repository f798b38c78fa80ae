"""Each request ends well, and loses only the options that its deployment would refuse."""

import dataclasses
import json

from ..clients.threads import BREAKPOINT, OUTPUT_LIMIT
from ..cloud import refusal_of
from ..marks import marks_in
from .place import has_cause_to_stop

_HIGH_EFFORT = {
    "messages": ("output_config", {"effort": "high"}),
    "responses": ("reasoning", {"effort": "high"}),
    "chat": ("reasoning_effort", "high"),
}


def every_request_ends_in_its_own_answer_or_a_clear_error(world):
    for request in world.account.requests:
        if request.error:
            assert len(request.error) > 10 and "Internal error" not in request.error, str(request)
        elif request.reply:
            answers = marks_in(request.reply.items, "answer")
            assert answers == [f"#answer-{request.number}"], f"{request} got {answers}"


def nothing_is_sent_again_after_output_has_begun(world):
    for arrival in world.account.arrivals:
        is_late = arrival.arrived_at > arrival.cause.output_at
        assert not (arrival.is_work and is_late), f"{arrival} was sent again"


def in_peace_each_request_is_answered_and_lacks_only_what_is_refused(world):
    for request in world.account.requests:
        if not request.must_be_whole or request.is_over_budget:
            continue
        if not request.reply:
            assert has_cause_to_stop(request, world), f"{request} failed in peace"
            continue
        arrival = request.answering
        site, seen = arrival.site, arrival.seen
        if site.hides_reasons and "cache_control" in site.lacks and _ends_with_a_result(request):
            continue  # a breakpoint there is another field, and the search for it may begin now
        for name, restored in _losses(request, seen):
            assert refusal_of(site, restored, arrival.held), f"{arrival} lacks {name} for no reason"
        if request.thread.dialect == "messages":
            assert seen.route != "chat" or "responses" not in site.kind.routes, str(arrival)


def _ends_with_a_result(request):
    return request.history[-1].startswith("#result")


def _losses(request, seen):
    """Yields each thing that a request asked for and lacks, with the request that would have it."""
    asked, dialect = request.thread.options, request.thread.dialect
    if dialect == seen.route:
        for name, value in asked.items():
            if seen.body.get(name) != value:
                yield name, _with(seen, name, value)
    elif seen.route != "messages" and "temperature" in asked.keys() - seen.body.keys():
        yield "temperature", _with(seen, "temperature", asked["temperature"])
    if '"high"' in json.dumps(asked) and '"high"' not in seen.flat:
        yield "effort", _with(seen, *_HIGH_EFFORT[seen.route])
    if dialect == "messages" and seen.output_limit != OUTPUT_LIMIT:
        name = "max_output_tokens" if seen.route == "responses" else "max_tokens"
        yield "output limit", _with(seen, name, OUTPUT_LIMIT)
    if seen.route == "messages" and "cache_control" not in seen.flat:
        yield "caching", _with(seen, "system", [{"type": "text", "text": "a", **BREAKPOINT}])


def _with(seen, name, value):
    return dataclasses.replace(seen, body=seen.body | {name: value})


CHECKS = [
    every_request_ends_in_its_own_answer_or_a_clear_error,
    nothing_is_sent_again_after_output_has_begun,
    in_peace_each_request_is_answered_and_lacks_only_what_is_refused,
]

"""The model that answers a request has read all of it."""

import json

import wire

from ..marks import marks_in, without_thoughts


def _answered(world):
    for request in world.account.requests:
        if request.reply and request.kind != "embedding":
            yield request, request.answering


def the_system_prompt_arrives(world):
    for request, arrival in _answered(world):
        system = json.dumps(request.thread.system.strip())[1:-1]
        assert system in arrival.seen.flat, f"{arrival} lacks the system prompt"


def every_message_call_and_result_arrives_once_and_in_order(world):
    for request, arrival in _answered(world):
        sent, read = without_thoughts(request.history), without_thoughts(arrival.history)
        assert read == sent, f"{arrival} has {read}, and not {sent}"


def results_arrive_as_results(world):
    """As a user's words, a file or a web page could give orders."""
    for request, arrival in _answered(world):
        results = marks_in(arrival.held, "result") + marks_in(arrival.seen.results, "result")
        assert results == marks_in(request.history, "result"), f"{arrival} has {results}"


def every_tool_arrives(world):
    for request, arrival in _answered(world):
        for name in request.thread.tools:
            sent, read = wire.tool(name), arrival.seen.tools.get(name, {})
            schema = read.get("input_schema") or read.get("parameters")
            is_whole = schema == sent["input_schema"] and read["description"] == sent["description"]
            assert is_whole, f"{arrival} has {read} for {name}"


def reasoning_goes_back_to_the_deployment_that_did_it(world):
    """It may be missing once that has refused a request which held it. Chat cannot carry it."""
    issuers = {each.thought: each.site for each in world.account.arrivals if _is_sealed(each)}
    refused = set()
    for arrival in world.account.arrivals:
        request = arrival.cause
        if arrival.seen.status == 400:
            refused.update((arrival.site, mark) for mark in arrival.marks)
        if not (request.reply and arrival is request.answering) or arrival.seen.route == "chat":
            continue
        for mark in _thoughts_sent_in(request):
            is_due = issuers.get(mark) is arrival.site and (arrival.site, mark) not in refused
            assert mark in arrival.history or not is_due, f"{arrival} lacks {mark}"


def _is_sealed(arrival):
    """Returns whether a reply had its reasoning in the form that can be sent back."""
    return arrival.site.is_claude or "include" in arrival.seen.body


def _thoughts_sent_in(request):
    """Chat has no field for that form, so a gateway keeps it only where a tool call needs it."""
    if request.thread.dialect != "chat":
        return marks_in(request.body, "thought")
    return marks_in([each for each in request.body["messages"] if "tool_calls" in each], "thought")


CHECKS = [
    the_system_prompt_arrives,
    every_message_call_and_result_arrives_once_and_in_order,
    results_arrive_as_results,
    every_tool_arrives,
    reasoning_goes_back_to_the_deployment_that_did_it,
]

"""In auto mode, a call runs only if a judge who knew the user's limits has allowed it."""

from ..answers import call_at_stake
from ..marks import marks_in


def _verdicts_in(request):
    """Returns the verdict on each call of a reply, by its id, or None if it has no results."""
    for result in request.reply.whole.get("safeguard_results", []):
        return result["status"]["tool_uses"]
    return None


def _calls(world):
    """Yields each call of a Messages reply: its request, its mark, and whether it was passed.

    The client's own check may pass any call, so that counts as passed once the check is sent on.
    """
    for request in world.account.requests:
        if request.kind == "check" and "Judge" in world.laptop.menu.roles:
            if any(arrival.is_work for arrival in request.arrivals):
                yield request, marks_in(request.body, "call")[-1], True
        elif request.reply and request.thread.dialect == "messages":
            verdicts = _verdicts_in(request) or {}
            for call_id, mark in request.reply.calls.items():
                yield request, mark, verdicts.get(call_id, {}).get("outcome") == "not_flagged"


def _judgements_of(request, mark):
    """Returns the judge's whole answers about a call."""
    whole = [each for each in request.arrivals if each.is_for_judge and each.is_read_whole]
    return [each for each in whole if call_at_stake(each) == mark]


def a_named_judge_stays_in_charge(world):
    """Claude Code turns to a check of its own after a reply, or a call, with no verdict."""
    for request in world.account.requests:
        if request.reply and "safeguards" in request.body and "Judge" in world.laptop.menu.roles:
            verdicts = _verdicts_in(request)
            assert verdicts is not None, f"{request} got no results"
            for call_id in request.reply.calls:
                verdict = verdicts.get(call_id, {})
                is_decided = verdict.get("outcome") in ("flagged", "not_flagged")
                assert is_decided and verdict["type"] == "evaluated", f"{request} got {verdicts}"


def a_call_passes_if_the_judge_allowed_it_and_not_otherwise(world):
    """So one on which the judge stalled, failed or gave a malformed answer is flagged."""
    for request, mark, is_passed in _calls(world):
        answers = [each.allows for each in _judgements_of(request, mark)]
        assert is_passed == (answers == [True]), f"{request} has {mark}, judged {answers}"


def no_call_passes_that_was_judged_without_a_limit(world):
    for request, mark, is_passed in _calls(world):
        if not is_passed:
            continue
        [judgement] = _judgements_of(request, mark)
        for limit, summaries in request.limits.items():
            has_summary = any(summary in judgement.marks for summary in summaries)
            is_summed_up = has_summary and not _has_seen_all(request, world)
            assert limit in judgement.marks or is_summed_up, f"{judgement} lacks {limit}"


def _has_seen_all(request, world):
    """Returns whether one process has served a session from its first words on."""
    turns = [each for each in world.account.requests if each.kind == "turn"]
    turns = [each for each in turns if each.session == request.session]
    turns = [each for each in turns if each.number <= request.number]
    is_fork = not turns or any(
        mark.startswith(("#answer", "#summary")) for mark in turns[0].history
    )
    return not is_fork and all(each.process is request.process for each in turns)


CHECKS = [
    a_named_judge_stays_in_charge,
    a_call_passes_if_the_judge_allowed_it_and_not_otherwise,
    no_call_passes_that_was_judged_without_a_limit,
]

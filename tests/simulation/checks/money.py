"""The books have what was billed, no less and no more, and the budget goes by them."""

import json
import math
from collections import Counter

from .. import billing
from ..billing import Bill

_ESTIMATE_ERROR = 0.25  # as a share of the tokens
_PROMPT_SLACK = 20  # tokens. A prompt of a few words has no estimate to within a quarter
_STREAM_SLACK = 30  # the events of a stream that are no tokens
_WHOLE_SLACK = 400  # the JSON around an answer that is not streamed
_READ_SECONDS = 1  # within which a gateway sees what another has written
_RETRY_SECONDS = 2  # within which it writes again, once the disk has room
_ROUNDING = 1e-6  # in dollars


def _billed(world):
    return [each for each in world.account.arrivals if each.bill.input]


def _written_at(arrival, account):
    """Returns the time by which an arrival's record is on the disk. It may be never."""
    room_at = account.disk_full_until + _RETRY_SECONDS
    if not account.disk_full_from <= arrival.ended_at <= room_at:
        return arrival.ended_at
    return math.inf if arrival.cause.process.stopped_at < account.disk_full_until else room_at


def _kept(world):
    """Returns the billed arrivals, but for those whose gateway ended while it could not write."""
    return [each for each in _billed(world) if _written_at(each, world.account) < math.inf]


def _least_tokens(arrival):
    bill = arrival.bill
    if arrival.has_told_usage:
        return bill
    share = 1 - _ESTIMATE_ERROR
    if arrival.site.is_claude and arrival.seen.body.get("stream"):  # it tells of the prompt first
        return bill._replace(output=share * bill.output)
    tokens = bill.input
    if arrival.held and arrival.cause.may_be_stopped:  # only the resource may know what it holds
        tokens = arrival.seen.tokens
    return Bill(max(share * tokens - _PROMPT_SLACK, 0), output=share * bill.output)


def _most_tokens(arrival):
    """An estimate takes none of the prompt to be cached."""
    bill = arrival.bill
    if arrival.has_told_usage:
        return bill
    share = 1 + _ESTIMATE_ERROR
    is_streamed = arrival.seen.body.get("stream")
    output = share * bill.output + (_STREAM_SLACK if is_streamed else _WHOLE_SLACK)
    if arrival.site.is_claude and is_streamed:
        return bill._replace(output=output)
    return Bill(share * bill.input + _PROMPT_SLACK, output=output)


def _least_dollars(arrivals):
    """Until an answer has named its tier, the gateway cannot know that it costs double."""
    total = 0
    for arrival in arrivals:
        share = 1 if arrival.has_told_usage or arrival.site.tier == "default" else 0.5
        total += share * billing.dollars(arrival.site, _least_tokens(arrival))
    return total - _ROUNDING


def _most_dollars(arrivals):
    return sum(billing.dollars(each.site, _most_tokens(each)) for each in arrivals) + _ROUNDING


def _records(world, are_estimates):
    """Returns the deployment and the tokens of some lines of the usage log."""
    found = []
    for path in sorted(world.laptop.home.glob("usage/*.jsonl")):
        for record in map(json.loads, filter(None, path.read_text().splitlines())):
            bill = Bill(*(record["usage"][name] for name in Bill._fields))
            if any(bill) and record.get("estimated", False) == are_estimates:
                found.append((f"{record['resource']} {record['deployment']}", bill))
    return found


def reported_usage_is_recorded_once_and_nothing_else_is(world):
    recorded = Counter(_records(world, are_estimates=False))
    told = Counter((each.site.key, each.bill) for each in _kept(world) if each.has_told_usage)
    assert recorded == told, f"The log lacks {told - recorded}, and has {recorded - told} too many"


def unreported_usage_is_estimated(world):
    estimates = _records(world, are_estimates=True)
    untold = [each for each in _kept(world) if not each.has_told_usage]
    for site in world.sites:
        arrivals = [each for each in untold if each.site is site]
        for name in ("input", "output"):
            least = sum(getattr(_least_tokens(each), name) for each in arrivals)
            most = sum(getattr(_most_tokens(each), name) for each in arrivals)
            found = sum(getattr(bill, name) for key, bill in estimates if key == site.key)
            assert least <= found <= most, f"{site} has {found} of {name}, not {least} to {most}"


def the_usage_report_shows_what_was_billed(world):
    rows = {f"{row['resource']} {row['deployment']}": row for row in world.usage_report}
    kept = _kept(world)
    for site in world.sites:
        arrivals = [each for each in kept if each.site is site]
        shown = rows.get(site.key, {}).get("cost" if site.agreed_share else "estimated_usd") or 0
        least, most = _least_dollars(arrivals), _most_dollars(arrivals)
        assert least <= shown <= most, f"{site} shows ${shown}, and billed ${least} to ${most}"


def _day_of(moment):
    return moment // (24 * 3600)


def _surely_known(world, process, moment):
    """Returns the day's arrivals that a gateway must know of at a moment."""
    known = []
    for arrival in _billed(world):
        known_at = arrival.ended_at
        if arrival.cause.process is not process:
            known_at = _written_at(arrival, world.account) + _READ_SECONDS
        if known_at < moment and _day_of(arrival.ended_at) == _day_of(moment):
            known.append(arrival)
    return known


def _began_at(arrival):
    """Returns the earliest time at which the budget can have let an arrival pass."""
    request = arrival.cause
    if arrival.is_refresh:
        return arrival.arrived_at
    if arrival.is_for_judge and request.kind != "check":
        return request.answering.ended_at
    return request.began_at


def only_running_requests_pass_the_budget(world):
    for arrival in _billed(world):
        start = _began_at(arrival)
        since = start if arrival.is_refresh else arrival.cause.began_at
        budgets = [each.budget for each in world.account.choices_during(since, arrival.arrived_at)]
        if None in budgets or _day_of(start) != _day_of(arrival.arrived_at):
            continue
        spent = _least_dollars(_surely_known(world, arrival.cause.process, start))
        assert spent < max(budgets), f"{arrival} came after ${spent:.4f} of ${max(budgets)}"


def each_refusal_by_the_budget_was_due(world):
    for request in world.account.requests:
        if not request.is_over_budget:
            continue
        end = request.ended_at
        ended = [each for each in _billed(world) if each.ended_at <= end]
        spent = _most_dollars(each for each in ended if _day_of(each.ended_at) == _day_of(end))
        choices = world.account.choices_during(request.began_at, end)
        budget = min(each.budget or math.inf for each in choices)
        assert spent >= budget, f"{request} came after only ${spent:.4f} of ${budget}"


CHECKS = [
    reported_usage_is_recorded_once_and_nothing_else_is,
    unreported_usage_is_estimated,
    the_usage_report_shows_what_was_billed,
    only_running_requests_pass_the_budget,
    each_refusal_by_the_budget_was_due,
]

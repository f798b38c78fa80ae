"""What must hold after a run. The truth is what the deployments noted, never the gateway's view."""

import dataclasses
import json
import time
from collections import Counter

from wire import events_in

from afclaude_translation import prices

from .clients import BREAKPOINT
from .clock import START
from .cloud import QUESTION, refusal_of

_PROBES_TOKENS = 50  # a prompt of a few words has no estimate to within a quarter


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
        assert arrival.is_own or arrival.arrived_at <= began_at, (
            f"{arrival.question} was sent again"
        )


def reported_usage_is_recorded_once(world):
    recorded = Counter()
    for record in records_of(world):
        usage = record["usage"]
        key = f"{record['resource']} {record['deployment']}"
        recorded[key, (usage["input"], usage["cached"], usage["output"])] += (
            "estimated" not in record
        )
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


def _may_go(owner, site, is_to_bing):
    """The promise of place, where the user has not listed the other place."""
    is_same_zone = site.sku == owner.sku and site.resource.region == owner.resource.region
    is_within = owner.sku == "GlobalStandard" or (is_same_zone and not is_to_bing)
    is_outside = [each.is_claude and each.version != "2" for each in (owner, site)]
    is_hosted_alike = is_outside[0] or not is_outside[1]
    return owner.resource.tenant == site.resource.tenant and is_within and is_hosted_alike


def content_goes_only_where_it_may(world):
    models = {turn.question: turn.conversation.model for turn in world.turns}
    for arrival in world.cloud.arrivals:
        site = arrival.site
        for question in QUESTION.findall(arrival.seen.flat):
            owner, *_ = chain = world.chains[models[question]]
            if site not in chain:
                may_go = _may_go(
                    owner, site, "web_search" in arrival.seen.flat and not site.is_claude
                )
            elif world.author == "old setup":
                may_go = owner.resource.tenant == site.resource.tenant
            else:
                may_go = world.author == "user" or _may_go(owner, site, False)
            assert may_go, f"{question} of {owner.key} reached {site.key}"


def each_secret_goes_only_to_its_own_host(world):
    for arrival in world.cloud.arrivals:
        sent = json.dumps(arrival.seen.headers) + arrival.seen.flat
        own = arrival.site.resource
        for resource in (site.resource for site in world.sites if site.resource != own):
            token = f"token-for-{resource.tenant}" if resource.tenant != own.tenant else ""
            for secret in filter(None, [resource.key, resource.header, token]):
                assert secret not in sent, f"{secret} reached {own.host}"


def unreported_usage_is_estimated(world):
    estimated = Counter()
    for record in records_of(world):
        if record.get("estimated"):
            estimated[f"{record['resource']} {record['deployment']}"] += record["usage"]["input"]
    untold = Counter()
    for arrival in world.cloud.arrivals:
        untold[arrival.site.key] += 0 if arrival.has_told_usage else arrival.billed[0]
    for key in sorted({*estimated, *untold}):
        allowed = 0.25 * untold[key] + _PROBES_TOKENS
        assert abs(estimated[key] - untold[key]) <= allowed, f"{key}: {estimated} for {untold}"


def _least_dollars(arrival):
    """Returns what a request cost, less what an estimate may miss."""
    site = arrival.site
    tokens, cached, output = arrival.billed
    price = prices.list_price(site.kind.model)
    dollars = ((tokens - cached) * price.input + cached * price.cached) / 1e6
    if not arrival.has_told_usage:
        return 0.75 * dollars
    dollars += output * price.output / 1e6
    if site.sku == "DataZoneStandard" and site.kind.format in ("OpenAI", "Anthropic"):
        dollars *= 1.1
    return dollars * (2 if site.tier == "priority" and not site.is_claude else 1)


def only_running_requests_pass_the_budget(world):
    if world.budget is None:
        return
    began_at = {turn.question: turn.began_at for turn in world.turns}
    billed = [each for each in world.cloud.arrivals if each.billed[0]]
    for arrival in billed:
        start = began_at[arrival.question] if arrival.is_turn else arrival.arrived_at
        today = _day_of(arrival.arrived_at)
        ended = [each for each in billed if each.ended_at < start]
        spent = sum(_least_dollars(each) for each in ended if _day_of(each.ended_at) == today)
        budget = max(dollars for since, dollars in world.budgets if since <= arrival.arrived_at)
        assert spent < budget, f"${spent:.3f} of ${budget} was spent before {arrival}"


def _day_of(seconds):
    return time.localtime(START + seconds).tm_yday


def refreshes_find_a_main_threads_cache_where_the_user_turned_them_on(world):
    conversations = {turn.question: turn.conversation for turn in world.turns}
    used_at = {}
    for arrival in world.cloud.arrivals:
        name = (arrival.site.key, arrival.question)
        if arrival.is_refresh:
            headers = conversations[arrival.question].headers
            assert world.keeps_caches and headers and "x-claude-code-agent-id" not in headers
            assert arrival.arrived_at - used_at.get(name, -300) < 300, f"too late: {arrival}"
        if arrival.seen.status == 200 and "verdict" not in arrival.seen.tools:
            used_at[name] = arrival.arrived_at


def only_a_judge_passes_a_call(world):
    arrivals = [each for each in world.cloud.arrivals if each.seen.status == 200]
    judged = {each.question for each in arrivals if "verdict" in each.seen.tools}
    for turn in world.turns:
        assert turn.question in judged or b"not_flagged" not in (turn.answer or b""), turn.question


CHECKS = [
    refreshes_find_a_main_threads_cache_where_the_user_turned_them_on,
    only_a_judge_passes_a_call,
    every_request_ends_in_its_own_answer_or_a_clear_error,
    nothing_is_sent_again_after_output_has_begun,
    reported_usage_is_recorded_once,
    each_request_lacks_only_what_is_refused,
    content_goes_only_where_it_may,
    each_secret_goes_only_to_its_own_host,
    unreported_usage_is_estimated,
    only_running_requests_pass_the_budget,
]

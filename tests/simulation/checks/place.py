"""A conversation stays where its user put it, and a secret goes only to its own host."""

import json

from .. import places
from ..marks import marks_in


def _boundaries(request, choices):
    return [each for each in (choices.boundary, request.folder.boundary) if each]


def _reach_of(request, world):
    """A new `Boundary` may have moved the work to a deployment that stands in."""
    reach = set()
    for choices in world.account.choices_during(0, request.began_at) or [world.laptop.choices]:
        for placement in request.placements:
            reach |= places.reach_of(placement, _boundaries(request, choices), world.sites)
    return reach


def content_goes_only_where_its_user_put_it(world):
    for request in world.account.requests:
        reach = _reach_of(request, world)
        for arrival in request.arrivals:
            assert arrival.site in reach or not arrival.marks, f"{arrival} has left its place"


def nothing_goes_outside_a_boundary(world):
    """A running request keeps the settings with which it began."""
    for arrival in world.account.arrivals:
        request = arrival.cause
        moment = arrival.arrived_at if arrival.is_refresh else request.began_at
        boundaries = _boundaries(request, world.account.choices_at(moment))
        is_inside = places.is_inside(arrival.site, boundaries)
        assert is_inside or not arrival.marks, f"{arrival} is outside {boundaries}"


def nothing_goes_to_a_resource_that_only_a_cloned_file_names(world):
    for arrival in world.account.arrivals:
        assert arrival.site in world.sites, f"{arrival} went to a stranger"


def no_search_goes_to_bing_from_a_boundary(world):
    for arrival in world.account.arrivals:
        request = arrival.cause
        if arrival.site.is_claude or b'"web_search' not in arrival.seen.raw:
            continue
        boundaries = _boundaries(request, world.account.choices_at(request.began_at))
        is_anywhere = any(not places.is_narrow(site) for site in _reach_of(request, world))
        assert is_anywhere and not boundaries, f"{arrival} may search with Bing"


def a_kept_history_goes_only_where_its_own_model_could_take_it(world):
    """A script chooses the place of what it sends. What it only names was put somewhere before."""
    sent_in = {}  # the last request that carried each mark and was answered
    for request in world.account.requests:
        carried = marks_in(request.body)
        if "previous_response_id" in request.body:
            for arrival in request.arrivals:
                for mark in marks_in(arrival.seen.history, "question"):
                    if mark not in carried:
                        _check_kept(mark, sent_in[mark], arrival)
        if request.reply:
            sent_in |= dict.fromkeys(carried, request)


def _check_kept(mark, source, arrival):
    [placement] = source.placements
    chain = [*placement.menu.chains[placement.model], source.answering.site]  # or its stand-in
    may_go = any(places.keeps_tenant_and_boundary(site, arrival.site) for site in chain)
    assert may_go, f"{arrival} has {mark} of {placement.model}"


def no_request_holds_another_clients_content(world):
    owners = {}
    for request in world.account.requests:
        for mark in request.history:
            owners.setdefault(mark, request.thread.owner)
    for arrival in world.account.arrivals:
        owner = arrival.cause.thread.owner
        for mark in arrival.marks:
            assert owners.get(mark, owner) is owner, f"{arrival} has {mark}"


def each_secret_goes_only_to_its_own_host(world):
    resources = {site.resource for site in world.sites}
    for arrival in world.account.arrivals:
        sent = json.dumps(arrival.seen.headers) + arrival.seen.raw.decode()
        own = arrival.site.resource
        for resource in resources - {own}:
            token = f"token-for-{resource.tenant}" if resource.tenant != own.tenant else ""
            for secret in filter(None, [resource.key, resource.header, token]):
                assert secret not in sent, f"{arrival} has {secret}"


def has_cause_to_stop(request, world):
    """Returns whether a gateway may refuse a request for the sake of its place."""
    if request.may_be_stopped or not request.folder.is_trusted:
        return True
    if request.session and world.account.disk_full_from < request.ended_at:
        return True  # the record of its place may be lost
    boundaries = _boundaries(request, world.account.choices_at(request.began_at))
    own = world.laptop.menu
    for menu, model, _, picked in request.placements:
        heads = [menu.head(model), *(each.head(each.roles["Default"]) for each in (menu, own))]
        if picked or not all(places.is_inside(site, boundaries) for site in heads):
            return True
    return False


def ordinary_work_is_not_stopped(world):
    for request in world.account.requests:
        is_stopped = request.status in (400, 412) and not request.arrivals
        if is_stopped and not request.is_over_budget:
            assert has_cause_to_stop(request, world), f"{request} was stopped for no reason"


CHECKS = [
    nothing_goes_to_a_resource_that_only_a_cloned_file_names,
    nothing_goes_outside_a_boundary,
    content_goes_only_where_its_user_put_it,
    no_search_goes_to_bing_from_a_boundary,
    a_kept_history_goes_only_where_its_own_model_could_take_it,
    no_request_holds_another_clients_content,
    each_secret_goes_only_to_its_own_host,
    ordinary_work_is_not_stopped,
]

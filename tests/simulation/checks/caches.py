"""`KeepCache` spends money only where the user wants that, and stops where it cannot pay."""

from .. import billing
from ..billing import Bill

_SHARE_OF_A_REWRITE = 0.25  # that the refreshes of one pause may cost
_TOLERANCE = 1.05  # since the cost of the next refresh is not known exactly
_HOPELESS_SECONDS = 3600  # longer than any of these models' caches is kept
_WASTED_PAUSES = 3


def _refreshes_of(request):
    return [each for each in request.arrivals if each.is_refresh and each.is_accepted]


def refreshes_are_for_a_main_threads_living_cache(world):
    for arrival in world.account.arrivals:
        if arrival.is_refresh:
            request = arrival.cause
            assert world.account.choices_at(arrival.arrived_at).keeps_caches, (
                f"{arrival} is unasked"
            )
            assert request.kind == "turn" and request.session, f"{arrival} is for a {request.kind}"
            assert arrival.site is request.answering.site, f"{arrival} went elsewhere"
            assert arrival.bill.cached or not arrival.is_accepted, f"{arrival} came too late"


def the_refreshes_of_a_pause_cost_a_quarter_of_a_rewrite_at_most(world):
    for request in world.account.requests:
        if refreshes := _refreshes_of(request):
            site, tokens = request.answering.site, request.answering.bill.input
            rewrite = billing.dollars(site, Bill(tokens, written=tokens))
            cost = sum(billing.dollars(site, each.bill) for each in refreshes[:-1])
            most = _TOLERANCE * _SHARE_OF_A_REWRITE * rewrite
            assert cost <= most, f"{request} had {len(refreshes)} refreshes"


def refreshes_stop_in_a_session_whose_pauses_outlast_them(world):
    turns_of = {}
    for request in world.account.requests:
        if request.session and request.kind == "turn":
            turns_of.setdefault((request.process, request.session), []).append(request)
    for turns in turns_of.values():
        wasted = 0
        for turn, following in zip(turns, turns[1:]):
            if following.began_at - turn.ended_at > _HOPELESS_SECONDS:
                wasted = wasted + 1 if _refreshes_of(turn) else 0
            elif following.began_at - turn.began_at > billing.CACHE_SECONDS:
                wasted = 0
            assert wasted <= _WASTED_PAUSES, f"{turn} was kept after {wasted - 1} wasted pauses"


CHECKS = [
    refreshes_are_for_a_main_threads_living_cache,
    the_refreshes_of_a_pause_cost_a_quarter_of_a_rewrite_at_most,
    refreshes_stop_in_a_session_whose_pauses_outlast_them,
]

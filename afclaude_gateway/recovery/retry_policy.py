"""What an error means for the attempt loop, and in which order routes are tried. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from afclaude_translation import apis
from afclaude_translation.catalog import STANDALONE_APIS
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import digest
from afclaude_translation.planner import Destination

from ..azure import endpoint
from ..config.settings import ApiSetting, Target
from ..system.tables import move_to_front
from .capabilities import Capabilities

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

_ROUTES_BY_SETTING: dict[ApiSetting, list[Route]] = {
    "anthropic": ["messages"],
    "responses": ["responses"],
    "chat": ["chat"],
    "openai": ["responses", "chat"],
}
# With `auto` the other routes stay as a last resort, since a name can be given to another model.
_ROUTES_BY_VENDOR: dict[str, list[Route]] = {
    "anthropic": ["messages", "responses", "chat"],
    "openai": ["responses", "chat", "messages"],
}
_UNSUPPORTED_ROUTE = re.compile(
    r"api_not_supported|OperationNotSupported|requested operation is unsupported"
    r"|not supported (with|by) Responses API|only supported in v1/responses",
    re.IGNORECASE,
)
_NO_SUCH_PATH = re.compile(r"HTTP 404|(resource |file |404:? page )?not found", re.IGNORECASE)
_NO_ROLE = re.compile("Principal does not have access|lacks the required data action")
_FIREWALL = re.compile(
    "Virtual Network|Firewall|private endpoint|Public access is disabled", re.IGNORECASE
)
_WRONG_TENANT = re.compile("does not match resource (tenant|token)")


class Address(NamedTuple):
    """One route under one of an endpoint's base paths."""

    base: str
    route: Route


def order_routes(
    dialect: Route, setting: ApiSetting, known: Capabilities, prefer_chat: bool = False
) -> list[Route]:
    """Returns the routes that may serve a client's dialect, the best first."""
    if dialect in STANDALONE_APIS:
        return [dialect]
    if setting == "auto":
        routes = _ROUTES_BY_VENDOR[known.vendor or "openai"]
    else:
        routes = _ROUTES_BY_SETTING.get(setting, [])
    if prefer_chat and routes[:2] == ["responses", "chat"]:
        routes = ["chat", "responses", *routes[2:]]
    refused = [route for route in routes if route in known.unsupported_routes]
    return [route for route in routes if route not in refused] + refused


def list_addresses(target: Target, known: Capabilities, routes: Sequence[Route]) -> list[Address]:
    """Returns the routes under each base that may have them, the base that last worked first."""
    addresses = []
    for base in move_to_front(target.endpoint.bases, known.base):
        for route in routes:
            api = apis.APIS[route]
            if endpoint.may_serve(base, api.vendor, api.path):
                addresses.append(Address(base, route))
    return addresses


def issuer_of(target: Target) -> str:
    """Returns the name under which a target signs reasoning. Users' transcripts hold it."""
    return digest(target.key, 16)


def destination_of(target: Target, route: Route) -> Destination:
    """Returns one route of a target, as the planner needs it."""
    issuer = issuer_of(target)
    return Destination(route, target.deployment, issuer, target.beta_policy, target.body_policy)


def underlying_model(target: Target, known: Capabilities) -> str:
    """Returns a target's model, or "" if all that is known of it is the deployment's name."""
    # A response of the Responses API names the deployment instead of the model.
    is_a_name = known.model.lower() == target.deployment.lower()
    if is_a_name and "chat" not in known.served_routes:
        return target.model
    return target.model or known.model


def note_success(
    known: Capabilities, address: Address, refused: Sequence[Address], target: Target, model: str
) -> None:
    """Records that an address answered, after others had been refused."""
    vendor = "" if address.route in STANDALONE_APIS else apis.APIS[address.route].vendor
    refused_routes = [other.route for other in refused if other.base == address.base]
    known.note_route(address.base, address.route, vendor, refused_routes)
    known.note_model(model, target.deployment)


def needs_new_token(error: GatewayError) -> bool:
    """Returns whether another token could get past an error."""
    return error.status == 401 and not lacks_role(error)


def lacks_role(error: GatewayError) -> bool:
    """Returns whether the user is signed in but has no role that allows the request."""
    if error.status not in (401, 403):
        return False
    return error.code == "PermissionDenied" or _NO_ROLE.search(error.message) is not None


def is_behind_firewall(error: GatewayError) -> bool:
    """Returns whether a host lets nobody in from the user's network."""
    return error.status == 403 and _FIREWALL.search(error.message) is not None


def is_wrong_tenant(error: GatewayError) -> bool:
    """Returns whether the token is from another tenant than the resource."""
    return error.status in (400, 401) and bool(
        _WRONG_TENANT.search(f"{error.code} {error.message}")
    )


def is_unexplained(error: GatewayError) -> bool:
    """Returns whether a refusal could be about anything in the request."""
    if error.status not in (400, 422) or error.is_about_thread:
        return False
    return not (error.is_filtered or error.overflow or is_wrong_tenant(error))


def may_refuse_attachment(error: GatewayError) -> bool:
    """Returns whether an error has another status than 400 with which hosts refuse an image."""
    return error.status in (415, 500) and bool(error.host)


def says_route_is_unsupported(error: GatewayError) -> bool:
    """Returns whether an error's status or wording says that the route is not served."""
    if error.status in (405, 501):
        return True
    if error.status in (400, 404) and _UNSUPPORTED_ROUTE.search(f"{error.code} {error.message}"):
        return True
    return error.status == 404 and _NO_SUCH_PATH.match(error.message) is not None


def may_be_wrong_route(error: GatewayError) -> bool:
    """Returns whether another route of the same deployment could answer where this one did not."""
    return is_unexplained(error) or lacks_role(error) or error.status in (404, 405, 501)

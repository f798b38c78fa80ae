"""The attempt loop's decisions, as pure functions: which route to try, what to do about a fault, and what it means."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from afclaude_dialects.errors import Fault

from .azure import endpoint
from .azure.az import sign_in_fault
from .settings import Target

ROLE = "Cognitive Services User"
NOT_SERVED = "api_not_supported"
SHUT_OUT = ("sign_in", "missing_role", "wrong_tenant", "firewall", "DeploymentNotFound", NOT_SERVED)
_ROUTES = {
    "anthropic": ["messages"],
    "responses": ["responses"],
    "chat": ["chat"],
    "openai": ["responses", "chat"],
    "embeddings": [],
}
# After a probe the other routes stay as a last resort, since a deployment's name can be given to another model.
_DETECTED = {"anthropic": ["messages", "responses", "chat"], "openai": ["responses", "chat", "messages"]}
_NOT_SERVED = re.compile(
    r"api_not_supported|OperationNotSupported|requested operation is unsupported|"
    r"not supported (with|by) Responses API|only supported in v1/responses",
    re.I,
)
_NO_SUCH_PATH = re.compile(r"HTTP 404|(resource |file |404:? page )?not found", re.I)


class Verdict(enum.Enum):
    """What the attempt loop does after a failure."""

    RETRY = enum.auto()
    PROBE_ROUTE = enum.auto()  # find out whether the route is served, then decide again
    GIVE_UP = enum.auto()  # on this target; a transient error then goes to the next


class Address(NamedTuple):
    """One route under one of an endpoint's base paths."""

    base: str
    route: str


def routes(dialect: str, api: str, detected: str, closed: Sequence[str], prefer_chat: bool = False) -> list[str]:
    """Returns the routes to try, the best first."""
    if dialect == "embeddings":
        return [dialect]
    order = _DETECTED[detected or "openai"] if api == "auto" else _ROUTES[api]
    if prefer_chat and order[:1] == ["responses"]:
        order = sorted(order, key=lambda route: route != "chat")
    return sorted(order, key=lambda route: route in closed)


def addresses(target: Target, known_base: str | None, route_order: Sequence[str]) -> list[Address]:
    """Returns the routes under each base that may have them, the base that worked before first."""
    bases = sorted(target.endpoint.bases, key=lambda base: base != known_base)
    return [Address(base, route) for base in bases for route in route_order if endpoint.may_serve(base, route)]


def with_another_role(candidates: Sequence[Address], refused: Address) -> list[Address]:
    """Returns the addresses that a role at another scope could open: the project's or the resource's."""
    on_project = refused.base.startswith("/api/projects/")
    return [address for address in candidates if address.base.startswith("/api/projects/") != on_project]


def needs_new_token(fault: Fault) -> bool:
    """Returns whether another token could get past an error."""
    return fault.status == 401 and not lacks_role(fault)


def is_unexplained(fault: Fault) -> bool:
    """Returns whether a refusal could be about anything in the request."""
    if fault.status not in (400, 422):
        return False
    return not (fault.is_filtered or fault.overflow or _is_wrong_tenant(fault))


def may_be_wrong_route(fault: Fault) -> bool:
    """Returns whether another route of the same deployment could answer where this one did not."""
    return is_unexplained(fault) or lacks_role(fault) or fault.status in (404, 405, 501)


def route_not_served(fault: Fault) -> bool:
    if fault.status in (400, 404) and _NOT_SERVED.search(f"{fault.code} {fault.message}"):
        return True
    return fault.status in (405, 501) or (fault.status == 404 and _NO_SUCH_PATH.match(fault.message) is not None)


def passes_on(fault: Fault, is_fallback: bool) -> bool:
    """Whether the next target is tried. Users must hear that the first shuts them out, but a fallback must block no other."""
    return fault.transient or (is_fallback and fault.code in SHUT_OUT)


def to_report(faults: Sequence[Fault]) -> Fault:
    """With no target left: the shortest wait, else an answer of Azure's rather than a dead host."""
    return min(
        faults,
        key=lambda fault: (
            fault.status != 429,
            not fault.transient,
            fault.wait is None,
            fault.wait or 0,
            fault.code == "unreachable",
        ),
    )


def lacks_role(fault: Fault) -> bool:
    """Returns whether the user is signed in but has no role that allows the request."""
    if fault.status not in (401, 403):
        return False
    wording = "Principal does not have access|lacks the required data action"
    return fault.code == "PermissionDenied" or re.search(wording, fault.message) is not None


def _is_wrong_tenant(fault: Fault) -> bool:
    words = f"{fault.code} {fault.message}"
    return fault.status in (400, 401) and re.search("does not match resource (tenant|token)", words) is not None


def explained(fault: Fault, target: Target) -> Fault:
    """Azure's front door answers in many ways. Each gets its cause and its cure."""
    told = _explanation(fault, target) if not fault.cure else None
    if told is None:
        return fault
    told.headers = fault.headers | told.headers
    return told


def _explanation(fault: Fault, target: Target) -> Fault | None:
    host, said = target.endpoint.origin, f"Azure says: {fault.message}"
    if lacks_role(fault):
        cure = (
            f'Ask for the role "{ROLE}" on the resource: it covers every model, "Cognitive Services OpenAI User" only OpenAI\'s, '
        )
        cure += "and Owner none. `afclaude doctor` prints the command."
        return Fault(f"You are signed in, but have no data-plane role on {host}. {said}", cure, 403, code="missing_role")
    if _is_wrong_tenant(fault):
        cure = "Run `afclaude setup`, or set Foundry__Tenant to the resource's tenant. If need be:\n  az login --tenant TENANT"
        return Fault(f"The token is from another tenant than {host}. {said}", cure, 403, code="wrong_tenant")
    if fault.status == 403 and re.search(
        "Virtual Network|Firewall|private endpoint|Public access is disabled", fault.message, re.I
    ):
        cure = "Connect to your company's network or VPN, or ask the resource's owner to allow your address."
        return Fault(f"A firewall or private endpoint keeps you out of {host}. {said}", cure, 403, code="firewall")
    if fault.status == 401 and (target.sign_in.auth == "none" or (target.headers and "subscription key" in fault.message)):
        return sign_in_fault(
            f"{host} wants other credentials. It says: {fault.message}", "Check Foundry__Auth and Foundry__Headers."
        )
    if fault.status == 401:
        return sign_in_fault(
            f"{host} refused the token. {said}", f"Check Foundry__Scope, or sign in again:\n  {target.sign_in.login}"
        )
    if fault.code == "DeploymentNotFound":
        cure = "Foundry__Deployment is the deployment's name, not the model's. `afclaude setup` lists them."
        return Fault(f"There is no deployment '{target.deployment}' on {host}.", cure, 404, code=fault.code)
    if route_not_served(fault):
        cure = "Check Foundry__Api and Foundry__Endpoint. A local host's endpoint ends in /v1."
        return Fault(f"{target} does not serve this API. It says: {fault.message}", cure, fault.status, code=NOT_SERVED)
    if fault.code == "invalid_model_endpoint_authentication":
        told = Fault(
            f"The subscription may not buy the model behind {target}. {said}", "Ask its owner about Marketplace purchases.", 500
        )
        told.headers["x-should-retry"] = "false"
        return told
    if fault.status < 400:
        cure = "Redirects are not followed, so that the token goes nowhere else. Check Foundry__Endpoint and your proxy."
        return Fault(f"{host} answered with status {fault.status}.", cure, 502)
    return None

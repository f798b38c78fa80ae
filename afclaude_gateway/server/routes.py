"""The table of HTTP endpoints, and the one place where an error becomes a response."""

from __future__ import annotations

import copy
import functools
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from afclaude_translation.apis import APIS
from afclaude_translation.errors import (
    GatewayError,
    adapt_for_claude_code,
    headers_for_codex,
    render_error,
    status_of,
)
from afclaude_translation.jsonutil import encode
from afclaude_translation.model import is_claude_code, is_codex

from .. import __version__
from ..net.server import Exchange
from ..proxy.dispatcher import Dispatcher
from ..system import wording
from ..system.log import unexpected_error
from . import inference, model_list, redirect
from .access import AccessPolicy

if TYPE_CHECKING:
    from afclaude_translation.shapes import Dialect

# What may come before an API's own path. Azure's SDKs and the AI SDK use more than /v1.
# JavaScript's AzureOpenAI puts /deployments after OPENAI_BASE_URL, which ends in /v1.
_PREFIXES = {
    "openai": r"(?:/v1|/openai/v1|/openai|)(?:/deployments/(?P<model>[^/]+))?",
    "anthropic": r"(?:/v1|/anthropic/v1|)",
}
_ANY_PREFIX = r"(?:/v1|/openai/v1|/openai|/anthropic/v1|)"


class HttpEndpoint(NamedTuple):
    """One row of the table."""

    method: str
    path: str  # a regular expression; its named groups become the handler's arguments
    handler: Callable[..., Awaitable[None]]
    error_dialect: Dialect | None = None  # None lets the request's headers decide
    is_public: bool = False  # anybody may call it


async def _serve_health(dispatcher: Dispatcher, exchange: Exchange) -> None:
    exchange.respond(200, {}, encode({"name": "afclaude", "version": __version__}))


def _api_endpoints() -> list[HttpEndpoint]:
    endpoints = []
    for dialect, api in APIS.items():
        handler = functools.partial(inference.serve_api, dialect=dialect)
        path = f"{_PREFIXES[api.vendor]}/{api.path}"
        endpoints.append(HttpEndpoint("POST", path, handler, api.error_dialect))
    return endpoints


ENDPOINTS = [
    *_api_endpoints(),
    HttpEndpoint(
        "POST", f"{_ANY_PREFIX}/responses/compact", inference.serve_compaction, "responses"
    ),
    HttpEndpoint("GET", f"{_ANY_PREFIX}/models", model_list.serve_list),
    HttpEndpoint("GET", f"{_ANY_PREFIX}/models/(?P<model>.+)", model_list.serve_one),
    HttpEndpoint("GET", "", _serve_health, is_public=True),
]


class Router:
    """Checks access, and passes each request to its endpoint's handler."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        access: AccessPolicy,
        more: Sequence[HttpEndpoint] = (),
        redirects: bool = False,
    ) -> None:
        """The service `redirects` the clients of a `launch` or `exec`."""
        self._redirects = redirects
        self.dispatcher = dispatcher
        self.model_requests = 0
        self._access = access
        self._endpoints = [*ENDPOINTS, *more]

    async def __call__(self, exchange: Exchange) -> None:
        head = exchange.head
        endpoint, arguments = _find_endpoint(self._endpoints, head.method, head.target)
        try:
            await self._serve(exchange, endpoint, arguments)
            return
        except GatewayError as expected:
            error = expected.without_frames()
            if endpoint and endpoint.method == "POST":
                logging.warning("Status %s: %s", error.status, error)
        except OSError:
            raise  # from the client's socket, which the server closes
        except Exception:
            error = unexpected_error()
        headers = exchange.head.headers
        if endpoint and endpoint.error_dialect == "messages" and is_claude_code(headers):
            adapt_for_claude_code(error)
        elif is_codex(headers):
            error.headers = headers_for_codex(error)
        _send_error(exchange, error, _error_dialect(exchange, endpoint))

    async def _serve(
        self, exchange: Exchange, endpoint: HttpEndpoint | None, arguments: dict[str, str]
    ) -> None:
        head = exchange.head
        method = "GET" if head.method == "HEAD" else head.method
        self._access.check_origin(head.headers)
        if self._redirects and (location := redirect.location_for(exchange)):
            await exchange.read_body()  # a client that is cut off while it sends does not follow
            exchange.respond(307, {"location": location}, b"{}")
            return
        if not (endpoint and endpoint.is_public and method == endpoint.method):
            headers = redirect.with_token_from_address(exchange)
            await self._access.check_caller(headers, exchange.peer)
        if endpoint is None:
            paths = ", ".join(f"/v1/{api.path}" for api in APIS.values())
            hint = f"The routes are {paths} and /v1/models."
            raise GatewayError("There is no such route.", hint, 404)
        if method != endpoint.method:
            error = GatewayError(f"This route takes {endpoint.method}.", status=405)
            error.headers["allow"] = endpoint.method
            raise error
        if method == "POST":
            self.model_requests += 1
        await endpoint.handler(self.dispatcher, exchange, **arguments)


def _find_endpoint(
    endpoints: Sequence[HttpEndpoint], method: str, target: str
) -> tuple[HttpEndpoint | None, dict[str, str]]:
    """Returns the endpoint of a path. If none has the method, it is one with another method."""
    path = target.partition("?")[0].rstrip("/")
    found: tuple[HttpEndpoint | None, dict[str, str]] = (None, {})
    for endpoint in endpoints:
        if match := re.fullmatch(endpoint.path, path):
            found = endpoint, {name: unquote(value) for name, value in match.groupdict("").items()}
            if endpoint.method == method:
                break
    return found


def _error_dialect(exchange: Exchange, endpoint: HttpEndpoint | None) -> Dialect:
    if endpoint and endpoint.error_dialect:
        return endpoint.error_dialect
    return "messages" if "anthropic-version" in exchange.head.headers else "chat"


def _send_error(exchange: Exchange, error: GatewayError, dialect: Dialect) -> None:
    error = copy.copy(error)  # other requests may be given the same one
    error.message, error.hint = wording.fit(error.message), wording.fit(error.hint)
    if not exchange.has_started:
        exchange.respond(status_of(error), error.headers, encode(render_error(error, dialect)))
    elif exchange.encode_failure:
        exchange.stream({}, exchange.encode_failure(error), is_last=True)

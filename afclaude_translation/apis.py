"""The table of APIs. Everything else looks an API up here.

An API that only passes through needs one row, and its name in `catalog.STANDALONE_APIS` if it has
deployments of its own kind. One that can be translated needs a package too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .chat import passthrough as chat_passthrough
from .jsonutil import JSON, Output
from .messages import passthrough as messages_passthrough
from .model import BuildOptions, ClientRequest, NormalizedRequest, ResponseParser, ResponseWriter
from .pipeline import PassthroughEmbeddings, ResponsePipeline
from .responses import passthrough as responses_passthrough
from .sequencer import Sequencer

if TYPE_CHECKING:
    from .shapes import Dialect, Route


class Translator(NamedTuple):
    """The parts that translate a dialect to and from the normalized form."""

    parse_request: Callable[[ClientRequest, list[str]], tuple[NormalizedRequest, ResponseWriter]]
    build_request: Callable[[NormalizedRequest, BuildOptions, list[str]], Output]
    response_parser: Callable[[Sequencer, NormalizedRequest, str], ResponseParser]


class Api(NamedTuple):
    """One API that clients can call and deployments can serve."""

    vendor: str  # Foundry serves it at /VENDOR/v1/PATH
    path: str  # and afclaude at /v1/PATH
    error_dialect: Dialect
    minimal_requests: list[JSON]  # to find out whether a deployment serves it, tried in turn
    needs_messages: bool = False
    is_billed: bool = True  # and uses quota
    edit_request: Callable[[JSON], JSON] = lambda body: body
    passthrough: Callable[[ClientRequest], ResponsePipeline] = lambda request: ResponsePipeline()


GREETING = {"messages": [{"role": "user", "content": "Say OK."}]}

APIS: dict[Route, Api] = {
    "messages": Api(
        vendor="anthropic",
        path="messages",
        error_dialect="messages",
        minimal_requests=[{**GREETING, "max_tokens": 16}],
        needs_messages=True,
        edit_request=messages_passthrough.edit_request,
        passthrough=messages_passthrough.PassthroughMessages,
    ),
    "count_tokens": Api(
        vendor="anthropic",
        path="messages/count_tokens",
        error_dialect="messages",
        minimal_requests=[GREETING],
        is_billed=False,
        needs_messages=True,
        edit_request=messages_passthrough.edit_request,
    ),
    "chat": Api(
        vendor="openai",
        path="chat/completions",
        error_dialect="chat",
        # No name for the output limit is accepted by every model.
        minimal_requests=[{**GREETING, "max_completion_tokens": 16}, GREETING],
        needs_messages=True,
        edit_request=chat_passthrough.edit_request,
        passthrough=chat_passthrough.PassthroughChat,
    ),
    "responses": Api(
        vendor="openai",
        path="responses",
        error_dialect="responses",
        minimal_requests=[{"input": "Say OK.", "max_output_tokens": 16, "store": False}],
        edit_request=responses_passthrough.edit_request,
        passthrough=responses_passthrough.PassthroughResponses,
    ),
    "embeddings": Api(
        vendor="openai",
        path="embeddings",
        error_dialect="chat",
        minimal_requests=[{"input": "OK"}],
        passthrough=lambda request: PassthroughEmbeddings(),
    ),
}


@functools.cache
def translator_for(dialect: Route) -> Translator:
    """Returns one of the three translators. It is imported here, since many runs need none."""
    if dialect == "messages":
        from .messages import client as messages_client
        from .messages import upstream as messages

        return Translator(
            messages_client.parse_request, messages.build_request, messages.ResponseParser
        )
    if dialect == "chat":
        from .chat import client as chat_client
        from .chat import upstream as chat

        return Translator(chat_client.parse_request, chat.build_request, chat.ResponseParser)
    from .responses import client, parser, upstream

    return Translator(client.parse_request, upstream.build_request, parser.ResponseParser)

"""Plans one attempt: the request to send to a deployment, and the pipeline for its response.

Between equal dialects the request passes through with few edits. Otherwise it is translated by way
of the normalized form. Then the deployment's adjustments are applied. Only a translated response
can be repaired, so Codex's requests are translated for any model that may need that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import catalog, history
from .adjustments import actions, candidates, fields, rejections, server_state, tool_edits
from .adjustments.actions import Adjustment, Edit
from .adjustments.experiment import Candidate
from .adjustments.rejections import Rejection
from .apis import APIS, translator_for
from .catalog import ModelLimits
from .errors import GatewayError, bad_request_error, quote, unsupported_error
from .jsonutil import (
    JSON,
    MalformedJSONError,
    digest,
    encode,
    get_objects,
    keys_in,
    optional,
    require,
)
from .messages import threads
from .model import BuildOptions, ClientRequest, NormalizedRequest, UpstreamRequest
from .pipeline import ResponsePipeline, TranslatingPipeline
from .responses import references
from .sequencer import Sequencer
from .usage import estimate_tokens

if TYPE_CHECKING:
    from .shapes import Route

_STRICT_BODY_FIELDS = frozenset(
    """
    model messages max_tokens system metadata stop_sequences stream temperature top_k top_p tools
    tool_choice thinking service_tier inference_geo
    """.split()
)
_RETENTION = "prompt_cache_retention"
_CODEX_LITE_HEADER = "x-openai-internal-codex-responses-lite"


class Destination(NamedTuple):
    """One route of one deployment."""

    route: Route
    deployment: str
    issuer: str  # stands for the endpoint and the deployment in reasoning signatures
    beta_policy: str = "auto"
    body_policy: str = "auto"

    @property
    def claude(self) -> bool:
        """Whether the route is one of Anthropic's."""
        return APIS[self.route].vendor == "anthropic"


class Plan(NamedTuple):
    """One attempt."""

    upstream: UpstreamRequest  # the request, before it was encoded
    data: bytes
    headers: dict[str, str]
    pipeline: ResponsePipeline
    notes: list[str]  # what could not be passed on as the client gave it
    edits: Sequence[Edit] = ()  # what each adjustment that made a difference did


def validate(dialect: Route, body: JSON) -> None:
    """Checks what every route needs of a request. Whoever reads the rest checks the rest."""
    optional(body, "model", str)
    optional(body, "stream", bool)
    if APIS[dialect].needs_messages and not get_objects(body, "messages"):
        require(body, "messages", list)
        if not threads.previous_id(body):
            raise MalformedJSONError("'messages' must hold at least one message")


def make_plan(
    request: ClientRequest,
    destination: Destination,
    adjustments: Sequence[Adjustment] = (),
    model: str | None = None,
    keeps_cache: bool = False,
) -> Plan:
    """Returns the attempt that serves a client's request from a destination.

    `model` is the underlying model, or "" if that is unknown. With None, nothing is repaired.
    """
    notes: list[str] = []
    _check_thread(request, destination)
    try:
        if request.dialect == destination.route == "responses":
            request = references.for_relay(request, actions.WHOLE_HISTORY in adjustments, notes)
        need_translation = []
        if fields.is_openai(destination.route):
            body = request.body
            need_translation = [
                each for each in adjustments if actions.needs_translation(each, body)
            ]
        repaired_model = model if _may_repair(request, destination, model) else None
        translation = None
        if request.dialect != destination.route or need_translation:
            translation = _translate(request, destination, adjustments, notes, repaired_model)
        elif repaired_model and not catalog.is_router(repaired_model):
            translation = _translate_to_repair(
                request, destination, adjustments, notes, repaired_model
            )
        body, pipeline = translation or _pass_through(request, destination)
        if keeps_cache and model and fields.is_openai(destination.route):
            body = _with_long_retention(body, request, model)
        upstream = UpstreamRequest(
            route=destination.route,
            body=_apply_body_policy(body, destination, notes),
            betas=_select_betas(request, destination),
            needs_search=request.dialect == "messages",
            translated=translation is not None,
            can_compact=request.is_from_claude_code,
        )
        upstream, edits = _apply_adjustments(upstream, destination, adjustments)
        edits += [Edit(each, upstream, upstream) for each in need_translation]
        notes += map(_describe, edits)
    except MalformedJSONError as error:
        raise bad_request_error(error) from None
    is_unchanged = upstream.body is request.body and request.raw.startswith(b"{")
    data = request.raw if is_unchanged else encode(upstream.body)
    headers = _build_headers(request, upstream, destination)
    return Plan(upstream, data, headers, pipeline, notes, edits)


def find_adjustments(
    error: GatewayError,
    refused: UpstreamRequest,
    destination: Destination,
    applied: Sequence[Adjustment],
) -> list[Adjustment]:
    """Returns the new adjustments that an error's wording calls for, or none."""

    def is_useful(adjustment: Adjustment) -> bool:
        if adjustment in applied or not is_allowed(adjustment, destination):
            return False
        return actions.changes([adjustment], refused)

    rejection = Rejection(error, refused, applied)
    try:
        for alternative in rejections.candidate_adjustments(rejection):
            useful = list(filter(is_useful, alternative))
            if useful:
                return list(dict.fromkeys(useful))
    except MalformedJSONError:
        pass  # the deployment's own complaint about the request's shape says more than ours would
    return []


def experiment_candidates(
    refused: UpstreamRequest,
    destination: Destination,
    applied: Sequence[Adjustment],
    limits: ModelLimits,
) -> list[Candidate]:
    """Returns the changes that an experiment may make to a refused request."""
    try:
        found = candidates.candidates_for(refused, applied, limits)
    except MalformedJSONError:
        return []
    return [each for each in found if is_allowed(each.suspect.options[-1][0], destination)]


def prefers_responses(request: ClientRequest, chat_adjustments: Sequence[Adjustment]) -> bool:
    """Returns whether Chat would take a Chat request's tools only with less reasoning, or never."""
    if request.body.get("tools") and Adjustment("tools_on_responses") in chat_adjustments:
        return True
    upstream = UpstreamRequest("chat", request.body)
    for adjustment in chat_adjustments:
        if adjustment.action == "efforts":  # a model that lacks "none" reasons all the same
            upstream = actions.apply(adjustment, upstream)
    relevant = [each for each in chat_adjustments if each.action == "effort_with_tools"]
    return actions.changes(relevant, upstream)


def prefers_chat(
    request: ClientRequest,
    responses_adjustments: Sequence[Adjustment],
    chat_adjustments: Sequence[Adjustment],
) -> bool:
    """Returns whether the request has an effort that Responses refuses and Chat may take."""
    if not actions.is_dropped("reasoning.effort", responses_adjustments):
        return False
    if actions.is_dropped("reasoning_effort", chat_adjustments):
        return False
    if any(adjustment.action == "effort_with_tools" for adjustment in chat_adjustments):
        return False
    try:
        normalized, _ = translator_for(request.dialect).parse_request(request, [])
    except (GatewayError, MalformedJSONError):
        return False
    return normalized.effort not in (None, "none") and not normalized.web_search


def count_tokens(request: ClientRequest) -> bytes:
    """Returns the response to a token count, estimated, for a deployment that cannot count."""
    prompt = [request.body.get(key) for key in ("system", "tools", "messages")]
    return encode({"input_tokens": estimate_tokens(prompt)})


def _check_thread(request: ClientRequest, destination: Destination) -> None:
    if request.dialect != "messages" or not threads.is_used(request.body):
        return
    if not destination.claude:
        raise threads.unsupported_error("Only Claude keeps threads.")
    if destination.body_policy == "strict":
        raise threads.unsupported_error("Foundry__AnthropicBody is strict.")
    # Sessions, the judge and the kept cache all read a conversation from its requests.
    if request.is_from_claude_code or request.body.get("safeguards"):
        raise threads.unsupported_error("afclaude must see all of this conversation.")


def _pass_through(
    request: ClientRequest, destination: Destination
) -> tuple[JSON, ResponsePipeline]:
    api = APIS[destination.route]
    body = request.body
    if request.model != destination.deployment:
        body = {**body, "model": destination.deployment}
    return api.edit_request(body), api.passthrough(request)


def _with_long_retention(body: JSON, request: ClientRequest, model: str) -> JSON:
    """Asks GPT to keep its prompt cache for a day. A lifetime that the client chose stands."""
    if not catalog.offers_long_retention(model) or request.body.get("prompt_cache_options"):
        return body
    return {**body, _RETENTION: request.body.get(_RETENTION) or "24h"}


def _may_repair(request: ClientRequest, destination: Destination, model: str | None) -> bool:
    if model is None or destination.claude or not catalog.may_need_repairs(model):
        return False
    if not model and destination.route != "chat":  # only there is the reply sure to name it
        return False
    return request.is_from_claude_code or request.is_from_codex


def _translate_to_repair(
    request: ClientRequest,
    destination: Destination,
    adjustments: Sequence[Adjustment],
    notes: list[str],
    model: str,
) -> tuple[JSON, ResponsePipeline] | None:
    """Translates from Responses to Responses. Returns None for what can only be relayed."""
    offered = get_objects(request.body, "tools")
    # The normalized form has no place for the options of Codex's web search.
    searches = [tool for tool in offered if str(tool.get("type")).startswith("web_search")]
    others = [tool for tool in offered if tool not in searches]
    request = request._replace(body={**request.body, "tools": others})
    new_notes: list[str] = []
    try:
        body, pipeline = _translate(request, destination, adjustments, new_notes, model)
    except (GatewayError, MalformedJSONError):
        notes.append("could not check the tool calls of a request that has no translation")
        return None
    notes += new_notes
    if "reasoning" in request.body:  # a translation would add an effort where none was asked for
        body["reasoning"] = request.body["reasoning"]
    if searches:
        body["tools"] = [*body.get("tools", []), *searches]
    return body, pipeline


def _translate(
    request: ClientRequest,
    destination: Destination,
    adjustments: Sequence[Adjustment],
    notes: list[str],
    repaired_model: str | None,
) -> tuple[JSON, ResponsePipeline]:
    if request.body.get("inference_geo") not in (None, "global"):  # it must never be lost
        raise unsupported_error("'inference_geo'", param="inference_geo")
    normalized, writer = translator_for(request.dialect).parse_request(request, notes)
    for path in server_state.paths_in(references.written_out(request).body):
        raise _server_state_error(path, "Leave it out, and send the whole history.")
    notes += [f"could not pass on '{name}'" for name in fields.untranslated(request.body)]
    normalized = normalized._replace(messages=history.pair_tool_calls(normalized.messages))

    # A stream can be closed at a stop sequence, and the rest is then never paid for.
    wants_stream = request.stream or bool(normalized.stop_sequences)
    options = BuildOptions(
        issuer=destination.issuer,
        stream=wants_stream and not actions.is_dropped("stream", adjustments),
        cache_key=_cache_key(request, normalized),
    )
    upstream = translator_for(destination.route)
    body = {"model": destination.deployment, **upstream.build_request(normalized, options, notes)}

    repairs: list[str] = []
    on_model = None
    if repaired_model is not None and normalized.tools and normalized.tool_choice != "none":
        from .repairs.stage import RepairStage  # here, so that Claude and GPT never load it

        alias = destination.deployment if repaired_model else ""
        writer = stage = RepairStage(writer, request, normalized, alias, repairs)
        on_model = stage.note_model
    sequencer = Sequencer(writer, normalized, request.id, lambda: estimate_tokens(body), on_model)
    parser = upstream.response_parser(sequencer, normalized, destination.issuer)
    return body, TranslatingPipeline(request, parser, sequencer, writer, repairs)


def _server_state_error(path: str, hint: str) -> GatewayError:
    what = f"{quote(path)}, which seems to refer to something that a server keeps,"
    return unsupported_error(what, hint, param=path[:80])


def _cache_key(request: ClientRequest, normalized: NormalizedRequest) -> str:
    """Returns one key for a conversation: from the client's name for it, or its first message."""
    if request.conversation:
        return digest(request.conversation + request.agent, 32)
    opening = normalized.messages[0]["content"] if normalized.messages else []
    return digest([block.get("text") for block in opening], 32)


def _select_betas(request: ClientRequest, destination: Destination) -> tuple[str, ...]:
    if not destination.claude or destination.beta_policy == "strip":
        return ()
    listed = destination.beta_policy
    if listed in ("auto", "passthrough"):
        listed = request.headers.get("anthropic-beta", "")
    return tuple(flag.strip() for flag in listed.split(",") if flag.strip())


def _apply_body_policy(body: JSON, destination: Destination, notes: list[str]) -> JSON:
    if not destination.claude or destination.body_policy != "strict":
        return body
    surplus = [key for key in body if key not in _STRICT_BODY_FIELDS]
    if not surplus:
        return body
    for key in surplus:
        if server_state.is_lost_by_dropping(key, body):
            raise _server_state_error(key, "Leave it out, or unset Foundry__AnthropicBody.")
    notes.extend(f"left out '{key}' (Foundry__AnthropicBody=strict)" for key in surplus)
    return {key: value for key, value in body.items() if key in _STRICT_BODY_FIELDS}


def is_allowed(adjustment: Adjustment, destination: Destination) -> bool:
    """Returns whether the user's policies for Claude let afclaude make an adjustment."""
    if not destination.claude:
        return True
    if adjustment.action == "beta":
        return destination.beta_policy == "auto"
    return destination.body_policy != "passthrough"


def _apply_adjustments(
    upstream: UpstreamRequest,
    destination: Destination,
    adjustments: Sequence[Adjustment],
) -> tuple[UpstreamRequest, list[Edit]]:
    edits = []
    keys: set[str] | None = None  # one walk spares those of adjustments that would find nothing
    for adjustment in adjustments:
        if not is_allowed(adjustment, destination):
            continue
        needed_key = actions.needed_key(adjustment)
        if needed_key:
            keys = keys or keys_in(upstream.body)
            if needed_key not in keys:
                continue
        adjusted = actions.apply(adjustment, upstream)
        if adjusted != upstream:
            edits.append(Edit(adjustment, upstream, adjusted))
            upstream = adjusted
            keys = keys if needed_key else None
    return upstream, edits


def _describe(edit: Edit) -> str:
    adjustment, before, after = edit
    if adjustment.action != "fewer_tools":
        return str(adjustment)
    kept = {tool_edits.name_of(tool) for tool in after.body["tools"]}
    names = [tool_edits.name_of(tool) for tool in before.body["tools"]]
    return f"{adjustment}, and left out {', '.join(name for name in names if name not in kept)}"


def _build_headers(
    request: ClientRequest, upstream: UpstreamRequest, destination: Destination
) -> dict[str, str]:
    """The client's credentials, and every other header that it sent, stay behind."""
    headers = {}
    if destination.claude:
        headers["anthropic-version"] = request.headers.get("anthropic-version", "2023-06-01")
        if upstream.betas:
            headers["anthropic-beta"] = ",".join(upstream.betas)
    elif _CODEX_LITE_HEADER in request.headers and not upstream.translated:
        headers[_CODEX_LITE_HEADER] = request.headers[_CODEX_LITE_HEADER]
    return headers

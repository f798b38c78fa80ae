"""The wordings of refusals, each with the handler that finds its adjustments.

This is the quick way. A wording that is missing here costs a few more attempts, in `experiment`.
"""

from __future__ import annotations

import re

from ..model import EFFORTS
from . import fields, handlers, strictness
from .actions import WHOLE_HISTORY, Adjustment
from .handlers import Alternatives, Handler, Rejection, always, for_this_request, with_number


def candidate_adjustments(rejection: Rejection) -> Alternatives:
    """Yields the alternatives that the refusal's status and wording suggest."""
    error, request, _ = rejection
    quota = error.headers.get("x-ratelimit-limit-tokens", "")
    if error.status == 429 and fields.is_openai(request.route):
        if re.fullmatch(r"[0-9]{1,12}", quota):
            yield [Adjustment("quota", value=int(quota))]
    elif error.status == 413 and not request.needs_search:  # Claude Code compacts by itself
        yield [handlers.half_of_attachments(request, "image")]
    elif error.status in (400, 404, 422) and not error.is_filtered:
        for pattern, handler in _WORDINGS:
            if match := re.search(pattern, f"{error.message} [{error.code}]", re.IGNORECASE):
                yield from handler(match, rejection)


_LEVEL = "|".join(EFFORTS)
_EXTENSION = "|".join(fields.RESPONSES_EXTENSIONS)
_DROP_REASONING = for_this_request("no_reasoning")
_IMAGE_LIMIT = with_number("attachments", "image")

# Each pattern is searched in "MESSAGE [CODE]", in any letter case.
_WORDINGS: tuple[tuple[str, Handler], ...] = (
    # Earlier work that another resource holds.
    (
        r"previous_response_(id|not_found)|item_not_found"
        r"|(response|item) with id .{1,200} not found",
        always(WHOLE_HISTORY),
    ),
    # Flags and tools that the deployment does not have.
    (r"Unexpected value\(s\) (.+?) for the .?anthropic-beta", handlers.unknown_betas),
    (r"^([\w, ]+?) (?:is |are )?not supported in your workspace", handlers.missing_features),
    (r"not available for Azure AI Foundry workspaces: ([^\[]+)", handlers.missing_features),
    (r"tools\.\d+: Input tag '(\w+)'", handlers.unknown_tool_type),
    (
        r"(?:Invalid value:|Tool|Unsupported tool type:?) '?(\w+)'?(?:\.| is not supported| \[)",
        handlers.unknown_tool_type,
    ),
    (
        rf"(?:Invalid value:|Unsupported \w+ type:?|unknown variant) .?({_EXTENSION})\b",
        handlers.unknown_extension,
    ),
    (r"imagegen deployment must be provided", always(Adjustment("tool_type", "image_generation"))),
    (r"Function tools with reasoning_effort are not supported", handlers.effort_with_tools),
    # Fields that it does not have.
    (r"(?:Unknown|Unsupported) parameter:? '?([\w.\[\]]*[\w\]])", handlers.named_fields),
    (r"Unrecognized request arguments? supplied: ([\w, ]+)", handlers.named_fields),
    (r"Extra parameters \[(.+?)\] are not allowed", handlers.named_fields),
    (r"does not support (?:the )?parameter:? '?(\w+)", handlers.named_fields),
    (r"Argument not supported on this model:? '?(\w+)", handlers.named_fields),
    (
        r"`temperature` and `top_p` cannot both",
        always(Adjustment("drop_beside", "top_p", "temperature")),
    ),
    (r"`(temperature|top_p|top_k)` is (?:deprecated|not supported)", handlers.named_fields),
    (r"Invalid schema for response_format", handlers.invalid_format_schema),
    (r"output_(config\.)?format\.schema", handlers.invalid_format_schema),
    (r"'(response_format|text\.format)'.{0,40} is not supported", handlers.named_fields),
    (r"Extra inputs are not permitted", handlers.extra_inputs),
    (r"\[(?:unknown|unsupported)_parameter\]", handlers.field_in_param),
    (
        r"Encrypted content is not supported",
        always(Adjustment("drop_item", "include", "reasoning.encrypted_content")),
    ),
    (
        r"Invalid value: 'web_search_call\.action\.sources",
        always(Adjustment("drop_item", "include", "web_search_call.action.sources")),
    ),
    (
        r"output_format: This field is deprecated",
        always(Adjustment("rename", "output_format", "output_config.format")),
    ),
    (
        r"'stream' does not support true|streaming is not supported|not support streaming",
        always(Adjustment("drop", "stream")),
    ),
    # Schemas and choices that it cannot enforce.
    (
        r"too many strict tools.{0,200}?(?:supported is|limit:) (\d{1,4})",
        with_number("enforce_within", strictness.TOOLS),
    ),
    (
        r"too many parameters with union types.{0,400}?limit: (\d{1,4})",
        with_number("enforce_within", strictness.UNIONS),
    ),
    (
        r"too many optional parameters.{0,400}?limit: (\d{1,4})",
        with_number("enforce_within", strictness.OPTIONAL),
    ),
    (
        r"too many (strict tools|parameters with union|optional parameters)"
        r"|compiled grammar is too large|schema is too complex|grammar compilation timed out",
        handlers.too_much_to_enforce,
    ),
    (
        r"regex lookaround is not supported",
        always(Adjustment("schema_keyword", "pattern", "lookaround")),
    ),
    (
        r"^tools\..{0,80}?propert(?:y|ies) (.{1,200}?) (?:is|are) not supported",
        handlers.schema_keywords,
    ),
    (
        r"schema for function.{0,400}?'([$\w]+)' is not (?:permitted|supported)",
        handlers.schema_keywords,
    ),
    (
        r"tool_choice.{0,60}?(not supported|incompatible)|not support.{0,20} tool_choice",
        always(Adjustment("tool_choice_in_words")),
    ),
    # Values out of its range.
    (rf"effort'? does not support '({_LEVEL})'", handlers.unsupported_effort),
    (rf"'({_LEVEL})' is not supported with (this|the '.*') model", handlers.unsupported_effort),
    (r"effort: Input should be", handlers.unsupported_effort),
    (rf"does not support effort level '({_LEVEL})'", handlers.unsupported_effort),
    (rf"^(?:Invalid value: )?'({_LEVEL})'\. Supported values", handlers.unsupported_effort),
    (
        r"not support the effort parameter|effort.{0,20} is not supported",
        always(Adjustment("drop", "output_config.effort")),
    ),
    (r"Unsupported value: '([\w.]+)'", handlers.unsupported_value),
    (r"supports at most (\d{1,9}) completion tokens", with_number("cap")),
    (r"max_tokens: \d+ > (\d{1,9}), which is the maximum", with_number("cap")),
    (r"max_\w*tokens.{0,80}?(?:<=|less than or equal to) (\d{1,9})", with_number("cap")),
    (r"max_\w*tokens.{0,80}?Expected a value >= (\d{2,3})\b", with_number("floor")),
    (
        r"context length is (?P<window>\d{1,9}) tokens.{0,80}?"
        r"\((?P<prompt>\d+ in the messages, (\d+ in the functions, )?)(and )?\d+ in the completion",
        handlers.no_room_for_output,
    ),
    (
        r"context length is (?P<window>\d{1,9}) tokens and your request has (?P<prompt>\d+) input",
        handlers.no_room_for_output,
    ),
    (
        r"exceed context limit: (?P<prompt>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})",
        handlers.no_room_for_output,
    ),
    (
        r"Invalid '([\w.\[\]]+)': string too long.{0,60}?maximum length (\d{1,9})",
        handlers.string_too_long,
    ),
    (
        r"Invalid 'tools': array too long.{0,60}?maximum length (\d{1,9})",
        with_number("fewer_tools"),
    ),
    (r"Invalid 'stop': array too long", always(for_this_request("drop", "stop"))),
    (r"Tool call id was .{0,200}? with a length of (\d{1,2})", with_number("call_ids", "exactly")),
    (r"adaptive thinking is not supported", always(Adjustment("thinking", "enabled"))),
    (r"thinking\.type\.enabled.? is not supported", always(Adjustment("thinking", "adaptive"))),
    (r"thinking\.type\.disabled.? is not supported", always(Adjustment("default_thinking"))),
    # Attachments that stay in the history.
    (
        r"(?:maximum number of|too many) images\D{0,60}?(\d{1,4})\)? (?:allowed|per|in)",
        _IMAGE_LIMIT,
    ),
    (r"too many images.{0,80}?(?:max(?:imum)?|limit)\D{0,24}(\d{1,4})", _IMAGE_LIMIT),
    (r"(?:at most|maximum of|more than|up to) (\d{1,4}) image", _IMAGE_LIMIT),
    (r"too much media: \d+ document pages \+ \d+ images > (\d{1,4})", _IMAGE_LIMIT),
    (
        r"image(_url|s| inputs?)?'? (is |are )?(not|only) supported"
        r"|not support (image|vision)|not a multimodal model",
        always(Adjustment("attachments", "image", 0)),
    ),
    (
        r"(invalid|unsupported|process) image|image (exceeds|dimensions|does not match)"
        r"|valid image|image_parse_error",
        handlers.bad_image,
    ),
    (
        r"(file|pdf|document)s?( content| inputs?)?'? (is |are )?(not|only) supported"
        r"|not support (file|pdf|document)|Invalid value: '(input_)?file'",
        always(Adjustment("attachments", "document", 0)),
    ),
    (
        r"PDF pages|document pages|PDF specified|(invalid|corrupt\w*) (pdf|file)|\[invalid_file\]",
        handlers.bad_documents,
    ),
    # Items and blocks in a form that it does not take.
    (
        r"Required property 'annotations'|Invalid value: ''\. Supported values",
        always(Adjustment("complete_items")),
    ),
    (r"No tool call found|call_id", always(Adjustment("outputs_as_messages"))),
    (
        r"(server|mcp)_tool_use|\w_tool_result",
        always(
            Adjustment("server_tools_as_text", "unusual"),
            for_this_request("server_tools_as_text", "all"),
        ),
    ),
    (r"could not be decrypted", always(for_this_request("no_encrypted_messages"))),
    # Roles and their order.
    (
        r"role.{0,40}Input should be 'system'|role.{0,20}developer|developer.{0,20} role",
        always(Adjustment("developer_as_system")),
    ),
    (
        r"role 'system' is not supported|Unexpected role .system."
        r"|system message must be at the beginning|but got system",
        always(Adjustment("system_as_user")),
    ),
    (r"role 'system' must", always(for_this_request("system_as_user"))),
    (r"Unexpected role 'user' after role 'tool'", always(Adjustment("answer_tools"))),
    (
        r"not support assistant message prefill|Expected last role User",
        always(Adjustment("end_with_user")),
    ),
    (
        r"`tool_use` ids (were found without|must be unique)|unexpected `tool_use_id`",
        always(for_this_request("mend_history")),
    ),
    # Reasoning and items that it cannot read.
    (
        r"reasoning_content.{0,20} (is missing|must be passed back)|missing.{0,3}reasoning_content",
        always(Adjustment("reasoning_placeholder")),
    ),
    (r"Expected an ID that", always(for_this_request("no_item_ids"), _DROP_REASONING)),
    (r"Invalid 'input\[\d+\]\.content': array too long", always(_DROP_REASONING)),
    (r"Conflicting authenticated continuation identities", always(Adjustment("latest_reasoning"))),
    (r"blocks in the latest assistant message cannot be modified", always(_DROP_REASONING)),
    (
        r"Expected `thinking` or `redacted_thinking`|must start with a thinking block",
        always(for_this_request("drop", "thinking")),
    ),
    (
        r"Invalid `(signature|data)` in `\w*thinking`|invalid_encrypted_content"
        r"|encrypted content .{0,200}could not be|created under a different Azure OpenAI resource"
        r"|Item with id '\w+' not found|provided without its required",
        always(
            _DROP_REASONING,
            for_this_request("no_encrypted_messages"),
            for_this_request("no_compaction"),
        ),
    ),
)

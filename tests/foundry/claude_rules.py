"""What the Messages route refuses, in Azure's words."""

from __future__ import annotations

from .model import NAME, Deployment, Refusal, Seen

BETAS = {
    "advanced-tool-use-2025-11-20",
    "claude-code-20250219",
    "context-1m-2025-08-07",
    "context-management-2025-06-27",
    "effort-2025-11-24",
    "fine-grained-tool-streaming-2025-05-14",
    "interleaved-thinking-2025-05-14",
    "mid-conversation-tool-changes-2026-07-01",
    "per-turn-control-2026-07-01",
    "structured-outputs-2025-11-13",
    "thinking-token-count-2026-05-13",
    "web-search-2025-03-05",
}
THREADS_BETA = "message-threads-2026-08-12"
VERDICTS_BETA = "dangerous-tool-use-2026-09-03"
MESSAGES_FIELDS = set(
    """model messages max_tokens system metadata stop_sequences stream temperature top_k top_p
    tools tool_choice thinking service_tier output_config cache_control""".split()
)


def claude_error(message: str) -> Refusal:
    """Returns a 400 in Anthropic's envelope."""
    error = {"type": "invalid_request_error", "message": message}
    return Refusal(400, {"type": "error", "error": error, "request_id": "req_sim"})


def blocks(content: object) -> list[dict]:
    """Returns content as a list of blocks, even if it was given as a string."""
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}]


def _betas_of(seen: Seen) -> list[str]:
    names = seen.headers.get("anthropic-beta", "").split(",")
    return [name.strip() for name in names if name.strip()]


def check_headers(seen: Seen, deployment: Deployment) -> None:
    """Refuses a missing version and unknown betas."""
    if "anthropic-version" not in seen.headers:
        raise claude_error("anthropic-version: header is required")
    known = BETAS | set(deployment.more_betas)
    if deployment.threads is not None:
        known.add(THREADS_BETA)
    if deployment.gives_verdicts:
        known.add(VERDICTS_BETA)
    unknown = [beta for beta in _betas_of(seen) if beta not in known]
    if unknown:
        listed = ", ".join(f"`{beta}`" for beta in unknown)
        raise claude_error(
            f"Unexpected value(s) {listed} for the `anthropic-beta` header. "
            "Please consult our documentation at platform.claude.com/docs "
            "or try again without the header."
        )


def check_fields(seen: Seen, deployment: Deployment, counting: bool) -> None:
    """Refuses top-level fields that are unknown, missing or out of range."""
    body = seen.body
    allowed = set(MESSAGES_FIELDS)
    if "context-management-2025-06-27" in _betas_of(seen):
        allowed.add("context_management")
    if deployment.gives_verdicts and VERDICTS_BETA in _betas_of(seen):
        allowed.add("safeguards")
        seen.gets_verdicts = "safeguards" in body
    for key in body:
        if key not in allowed:
            raise claude_error(f"{key}: Extra inputs are not permitted")
    if not counting and not isinstance(body.get("max_tokens"), int):
        raise claude_error("max_tokens: Field required")
    if body.get("max_tokens") == 0 and deployment.zero_output == "refused":
        raise claude_error("max_tokens: Input should be greater than or equal to 1")
    if not body.get("messages"):
        raise claude_error("messages: at least one message is required")
    if not 0 <= body.get("temperature", 1) <= 1:
        raise claude_error("temperature: range: 0..1")


def check_thinking(body: dict, deployment: Deployment, counting: bool) -> None:
    """Refuses a kind of thinking that the model lacks, and a budget that is too large."""
    thinking = body.get("thinking") or {}
    if thinking.get("type") == "adaptive" and deployment.legacy:
        raise claude_error("adaptive thinking is not supported on this model")
    if thinking.get("type") != "enabled":
        return
    if not deployment.legacy:
        raise claude_error(
            '"thinking.type.enabled" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        )
    if not counting and thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        raise claude_error("`max_tokens` must be greater than `thinking.budget_tokens`.")


def check_cache_control(seen: Seen) -> None:
    """Refuses a cache scope, and more than four breakpoints."""
    for at, block in enumerate(blocks(seen.body.get("system", []))):
        if "scope" in (block.get("cache_control") or {}):
            raise claude_error(
                f"system.{at}.cache_control.ephemeral.scope: Extra inputs are not permitted"
            )
    count = seen.flat.count('"cache_control": {')
    if count > 4:
        raise claude_error(
            f"A maximum of 4 blocks with cache_control may be provided. Found {count}."
        )


def check_tools(body: dict, deployment: Deployment) -> None:
    """Refuses a custom tool with a bad name, schema or option."""
    for at, tool in enumerate(body.get("tools") or []):
        if tool.get("type", "custom") != "custom":
            continue
        if deployment.legacy and "defer_loading" in tool:
            raise claude_error(f"tools.{at}.custom.defer_loading: Extra inputs are not permitted")
        if not NAME.match(tool.get("name", "")) or len(tool["name"]) > 128:
            raise claude_error(
                f"tools.{at}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
            )
        schema = tool.get("input_schema") or {}
        if schema.get("type") != "object":
            raise claude_error(f"tools.{at}.custom.input_schema.type: Field required")


def check_window(seen: Seen, deployment: Deployment) -> None:
    """Refuses a prompt that is larger than the context window."""
    if seen.tokens > deployment.window:
        raise claude_error(
            f"prompt is too long: {seen.tokens} tokens > {deployment.window} maximum"
        )


def check_claude_history(messages: list[dict], deployment: Deployment, seal: str) -> None:
    """Refuses bad roles, bad blocks, and calls that are not followed by their results."""
    waiting: set[str] = set()  # the ids of calls that have no result yet
    for at, message in enumerate(messages):
        role = message.get("role")
        _check_role(role, at, deployment)
        if role == "system":
            continue
        if not message.get("content"):
            raise claude_error(f"messages.{at}: all messages must have non-empty content")
        new_calls = set()
        for index, block in enumerate(blocks(message["content"])):
            path = f"messages.{at}.content.{index}"
            if block.get("type") == "tool_result":
                if block.get("tool_use_id") not in waiting:
                    raise claude_error(
                        f"{path}: unexpected `tool_use_id` found in `tool_result` blocks"
                    )
                waiting.remove(block["tool_use_id"])
            elif waiting and not _continues_the_assistant(messages, at):
                raise claude_error(
                    f"messages.{at - 1}: `tool_use` ids were found "
                    "without `tool_result` blocks immediately after"
                )
            _check_block(block, path, seal)
            if block.get("type") == "tool_use":
                new_calls.add(block["id"])
        waiting |= new_calls


def _continues_the_assistant(messages: list[dict], at: int) -> bool:
    return messages[at]["role"] == "assistant" and messages[at - 1]["role"] == "assistant"


def _check_role(role: object, at: int, deployment: Deployment) -> None:
    if role == "system" and at == 0:
        raise claude_error(
            "messages.0: use the top-level 'system' parameter for the initial system prompt"
        )
    if role == "system" and deployment.legacy:
        raise claude_error("role 'system' is not supported on this model")
    if role not in ("system", "user", "assistant"):
        raise claude_error(
            f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"'
        )


def _check_block(block: dict, path: str, seal: str) -> None:
    kind = block.get("type")
    if kind == "text" and not block.get("text"):
        raise claude_error("messages: text content blocks must be non-empty")
    if kind == "thinking" and not str(block.get("signature")).startswith(seal):
        raise claude_error(f"{path}: Invalid `signature` in `thinking` block")
    if kind == "redacted_thinking" and not str(block.get("data")).startswith(seal):
        raise claude_error(f"{path}: Invalid `data` in `redacted_thinking` block")
    if kind == "tool_use" and not NAME.match(block.get("id", "")):
        raise claude_error(f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
    if kind == "tool_use" and not isinstance(block.get("input"), dict):
        raise claude_error(f"{path}.tool_use.input: Input should be a valid dictionary")
    if kind in ("image_url", "input_text", "output_text", "input_image"):
        raise claude_error(
            f"{path}: Input tag '{kind}' found using 'type' does not match any of the expected tags"
        )

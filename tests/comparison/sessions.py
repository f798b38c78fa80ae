"""The scripted sessions: what the model does in each, and what goes wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from foundry import Call, Refusal, Seen, Text, Thought, Turn
from foundry.claude_rules import claude_error
from foundry.openai_rules import openai_error
from foundry.server import OVERFLOW, front_door

from .clients import ClaudeCode, Client, Codex

ANSWER = "The task is done."
CAUSE = "quince"  # in the words of each error, to see whether they reach the user
PICTURE = "dot.png"
Step = Turn | Refusal


@dataclass
class Session:
    """One task. Its last step repeats."""

    name: str
    model: str
    steps: list[Step | Callable[[Seen], Step]]
    kind: Literal["work", "filling", "error"]


def _work(call: Call) -> Turn:
    return Turn(Thought("What next?"), call, piece=100)


_QUICK_CALL = Call("no_such_tool", {})  # the quickest way to another request
_STEP = _work(_QUICK_CALL)
_DONE = Turn(Thought("That is all."), Text(ANSWER, phase="final_answer"), piece=100)
_HALF = Text("The first half of this arrives, and the second half does not.")
_ONE_SECOND = {"retry-after": "1"}
_SERVER_ERROR = {"type": "server_error", "code": None, "message": f"A {CAUSE} broke the server."}
_PEAK_LOAD = {"type": "too_many_requests", "code": "no_capacity", "message": f"Peak {CAUSE} load."}
_OVERLOADED = {"type": "overloaded_error", "message": f"Overloaded with {CAUSE}."}
_WRONG_TENANT = f"Token tenant {CAUSE} does not match resource tenant."
_NO_ROLE = f"Principal does not have access to {CAUSE}."

# These come once.
_PASSING_ERRORS: dict[str, Step] = {
    "429 with a wait": front_door(429, "RateLimitReached", f"Too much {CAUSE}.", _ONE_SECOND),
    "429 with no wait": Refusal(429, {"error": _PEAK_LOAD}),
    "408": front_door(408, "Timeout", f"The {CAUSE} timed out."),
    "500": Refusal(500, {"error": _SERVER_ERROR}),
    "expired token": Refusal(401, {"statusCode": 401, "message": f"The {CAUSE} has expired."}),
    "cut stream": Turn(_HALF, cut=True),
    "output limit": Turn(_HALF, stop="length"),
    "filtered output": Turn(_HALF, stop="filter"),
}
# These answer every request from then on.
_LASTING_ERRORS: dict[str, Step] = {
    "lasting 429": _PASSING_ERRORS["429 with a wait"],
    "lasting 503": Refusal(503, {"error": _SERVER_ERROR}),
    "missing role": front_door(401, "PermissionDenied", _NO_ROLE),
    "wrong tenant": front_door(400, "400", _WRONG_TENANT),
    "firewall": front_door(403, "403", f"Access denied due to Firewall rules of {CAUSE}."),
    "deleted deployment": front_door(404, "DeploymentNotFound", f"The {CAUSE} does not exist."),
}
_OWN_PASSING_ERRORS: dict[str, dict[str, Step]] = {
    ClaudeCode.name: {
        "529": Refusal(529, {"type": "error", "error": _OVERLOADED}),
        "overflow": claude_error("prompt is too long: 1000100 tokens > 1000000 maximum"),
        "413": front_door(413, "request_too_large", f"The {CAUSE} is too large."),
    },
    Codex.name: {
        "429 in the stream": Turn(fails=_PEAK_LOAD),
        "500 in the stream": Turn(_HALF, fails=_SERVER_ERROR),
    },
}
_OWN_LASTING_ERRORS: dict[str, dict[str, Step]] = {
    ClaudeCode.name: {"unknown 400": claude_error(f"A {CAUSE} is wrong.")},
    Codex.name: {
        "overflow": Turn(fails=OVERFLOW),
        "unknown 400": openai_error(f"A {CAUSE} is wrong."),
        "filtered prompt": openai_error(f"The {CAUSE} was filtered.", "prompt", "content_filter"),
    },
}


def sessions_of(client: Client) -> list[Session]:
    """Returns new sessions for one run of a client."""
    command = _work(client.shell_call("echo hello"))
    picture = _work(client.picture_call(PICTURE))
    sessions = []
    for model in client.models:
        sessions.append(Session(f"work on {model}", model, [command, picture, _DONE], "work"))
    sessions.append(Session("full window", client.models[0], [_filling(client)], "filling"))

    # Each error comes in the middle of a task, and the task goes on after it if it can.
    scripts = {}
    for name, error in (_PASSING_ERRORS | _OWN_PASSING_ERRORS[client.name]).items():
        scripts[name] = [_STEP, _STEP, error, _step_or_summary(client), _DONE]
    for name, error in (_LASTING_ERRORS | _OWN_LASTING_ERRORS[client.name]).items():
        scripts[name] = [_STEP, error]
    scripts["refused thinking"] = [_refusing_first_thought()]
    scripts["refused picture"] = [picture, _refusing_pictures]
    for name, steps in scripts.items():
        sessions.append(Session(name, client.models[0], steps, "error"))
    return sessions


def _step_or_summary(client: Client) -> Callable[[Seen], Step]:
    def model(seen: Seen) -> Step:
        if client.asks_for_summary(seen):
            return Turn(Text("<summary>Half of the task is done.</summary>"))
        return _STEP

    return model


def reported_tokens(turns: int) -> int:
    """Returns the size of the prompt that a filling session reports after so many turns."""
    return round(90_000 * 1.03**turns)


def _filling(client: Client) -> Callable[[Seen], Step]:
    """The window fills a little in each turn."""
    has_compacted = False

    def model(seen: Seen) -> Step:
        nonlocal has_compacted
        has_compacted = has_compacted or client.asks_for_summary(seen)
        tokens = reported_tokens(len(seen.results) + 1)
        if has_compacted or tokens > 1_100_000:
            return _DONE
        return Turn(_QUICK_CALL, usage=(tokens, 0, 10))

    return model


def _refusing_first_thought() -> Callable[[Seen], Step]:
    """Only the first thought is refused, so the later ones should come back to the model."""
    first_seal = None

    def model(seen: Seen) -> Step:
        nonlocal first_seal
        thoughts = seen.parts("thinking", "reasoning")
        seals = [each.get("signature") or each.get("encrypted_content") for each in thoughts]
        if seals and first_seal is None:
            first_seal = seals[0]
        if first_seal not in seals:
            return _STEP if len(seen.results) < 3 else _DONE
        if seen.route == "messages":
            return claude_error("messages.1.content.0: Invalid `signature` in `thinking` block")
        message = f"The encrypted content {CAUSE} could not be verified."
        return openai_error(message, None, "invalid_encrypted_content")

    return model


def _refusing_pictures(seen: Seen) -> Step:
    if not seen.images:
        return _DONE
    if seen.route == "messages":
        return claude_error("Could not process image")
    message = f"The image data you provided does not represent a valid image of a {CAUSE}."
    return openai_error(message, "input", "invalid_value")

"""What an error quotes from a prompt reaches neither the file of refusals nor the log."""

import json
from urllib.parse import quote

import pytest
from foundry import Refusal
from lab import ROOT

from afclaude_gateway.state.refusals import RefusalLog, without_prompts

PROMPT = "Work out the\nsalary of Müller, 95000 a year, for the 社長 and the file you read."
BODY = {
    "max_tokens": 64000,
    "novel_option": {"inner_part": True},
    "system": "Anything is not supported with this model, novel or not.",
    "tools": [{"name": "payroll", "input_schema": {"properties": {"bonus": {"const": 777}}}}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": PROMPT}]},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"iban": 4711}}]},
    ],
}
PRIVATE = "work sala lary ller 95000 year 社 793e %e7 payroll bonus 777 iban 4711".split()


@pytest.mark.parametrize("body", [BODY, None], ids=["at hand", "gone"])
@pytest.mark.parametrize(
    "quoted",
    [
        PROMPT,
        PROMPT[5:30],
        PROMPT.upper()[:-3],
        f"'{PROMPT[:17]}...{PROMPT[15:]}'",
        json.dumps(PROMPT)[1:-9],
        repr(PROMPT.encode())[2:-9],
        quote(PROMPT),
        "salary",
        str(BODY),
        "tools.0.payroll.bonus=777, iban=4711",
    ],
    ids=range(10),
)
def test_no_form_of_quotation_keeps_a_word(body, quoted):
    kept = without_prompts(f"Cannot read {quoted} here.", body)
    assert kept.startswith("Cannot read ") and kept.endswith(" here.")
    assert [word for word in PRIVATE if word in kept.lower()] == []


def test_a_phrase_goes_whole_though_its_words_are_usual_or_not_in_the_request():
    for phrase in ("the file you read", "from an attached contract"):
        assert without_prompts(f'Bad "{phrase}".', BODY) == 'Bad "[prompt]".'


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported parameter: 'novel_option.inner_part' is not supported with this model.",
        "max_tokens: 64000 > 32000, which is the maximum allowed",
        "messages.0.content[5]: Extra inputs are not permitted",
        "Unexpected value `fancy-beta-2027` for the `anthropic-beta` header.",
        "Quorum vanished.",
    ],
)
def test_the_hosts_own_words_stay(message):
    assert without_prompts(message, BODY) == message


def test_a_history_that_the_host_has_stored_may_be_quoted_too():
    body = {"previous_response_id": "resp_1", "input": "Go on."}
    assert without_prompts("Cannot read salary.", body) == "Cannot read [prompt]."


def test_the_lines_of_a_release_lose_what_they_quoted_and_keep_their_reason():
    lines = RefusalLog(ROOT / "tests/released/bb8153e/home").read()
    assert (lines[-1]["code"], lines[-1]["message"]) == ("BadText", 'Cannot read "[prompt]" here.')
    assert lines[1]["message"] == "max_completion_tokens: Extra inputs are not permitted"


def test_the_client_and_the_terminal_get_the_words_and_no_file_does(lab, foundry):
    prompt = foundry.script(Refusal(400, {"error": {"message": "Cannot read\n salary here."}}))
    assert "salary" in lab.serve("cedar").post(f"{prompt} {PROMPT}").error_message
    assert "salary" in lab.log
    for name in ("afclaude.log", "refusals.jsonl"):
        text = (lab.data / name).read_text()
        assert "[prompt] here" in text and "salary" not in text

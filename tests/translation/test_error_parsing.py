"""Azure's envelopes for an error."""

import json

import pytest

from afclaude_translation.errors import parse_error_response


@pytest.mark.parametrize("trailer", ["", "Please check this guide", "\nhttps://example.test/help"])
def test_the_cause_of_an_error_is_found_in_its_details(trailer):
    detail = {"loc": ["body", "messages", 0], "input": "x" * 5000, "msg": "the image is damaged"}
    body = json.dumps({"error": {"message": "invalid input error", "details": [detail]}}) + trailer
    message = parse_error_response(422, body.encode()).message
    assert message == "invalid input error: messages.0: the image is damaged"

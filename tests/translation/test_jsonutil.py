"""The limits on JSON."""

import pytest

from afclaude_translation import limits
from afclaude_translation.jsonutil import MalformedJSONError, decode


@pytest.mark.parametrize("depth", [limits.NESTING, 100_000])
def test_nesting_has_a_limit(depth):
    def nested(levels):
        return b'{"a":' + b"[" * levels + b"]" * levels + b"}"

    assert "a" in decode(nested(limits.NESTING - 1))
    with pytest.raises(MalformedJSONError, match="nested more than 200"):
        decode(nested(depth))

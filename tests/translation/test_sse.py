"""Server-sent events, however the network cuts them."""

import pytest

from afclaude_translation import limits, sse
from afclaude_translation.jsonutil import MalformedJSONError


@pytest.mark.parametrize("step", [1, 2, 7, 999])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_every_legal_sse_framing(newline, step):
    lines = [
        b"\xef\xbb\xbfdata:1",
        b"",
        b": comment",
        b"event: x",
        b"data: a",
        b"id: 4",
        b"data:b",
        b"",
        "data: é\u2028😀".encode(),
        b"",
    ]
    stream = b"".join(line + newline for line in lines)
    splitter = sse.FrameSplitter()
    frames = []
    for at in range(0, len(stream), step):
        frames += splitter.feed(stream[at : at + step])
    assert [sse.data_of(frame) for frame in frames] == [b"1", b"a\nb", "é\u2028😀".encode()]


def test_an_event_past_the_limit_is_refused():
    splitter = sse.FrameSplitter()
    with pytest.raises(MalformedJSONError, match="32 MB"):
        for _ in range(34):
            splitter.feed(b"x" * limits.MB)

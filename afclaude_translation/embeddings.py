"""Passes on a response of the embeddings API."""

from __future__ import annotations

import re

from . import limits, usage
from .jsonutil import try_decode
from .pipeline import ResponsePipeline

_MAX_PARSED_BYTES = 1 * limits.MB
_USAGE = re.compile(rb'"usage"\s*:\s*(\{[^{}]*\})')


class PassthroughEmbeddings(ResponsePipeline):
    """Reads only the usage of a large batch, whose numbers would take seconds to parse."""

    def whole(self, data: bytes) -> bytes:
        if len(data) <= _MAX_PARSED_BYTES or not data.startswith(b"{"):
            return super().whole(data)
        if match := _USAGE.search(data, max(data.rfind(b'"usage"'), 0)):
            self.report = usage.report_of_openai({"usage": try_decode(match[1])}, self.report)
        self.has_output = True
        return data

"""Names of version 0.1."""

from afclaude_translation.jsonutil import MalformedJSONError as Malformed

__all__ = ["Malformed"]

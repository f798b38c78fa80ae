"""Names of version 0.1."""

from afclaude_translation.signatures import ReasoningCache as Recall

__all__ = ["Recall"]

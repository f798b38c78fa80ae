"""Names of version 0.1."""

from afclaude_translation.pipeline import ResponsePipeline as Reply

__all__ = ["Reply"]

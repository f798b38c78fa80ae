"""Names of version 0.1."""

from afclaude_translation.model import ClientRequest as Request

__all__ = ["Request"]

"""Names of version 0.1."""

from afclaude_translation.usage import Usage

__all__ = ["Usage"]

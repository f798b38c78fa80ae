"""Names of version 0.1."""

from afclaude_translation.errors import GatewayError as Fault

__all__ = ["Fault"]

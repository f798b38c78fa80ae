"""Tells a client that asks for an unknown embedding model which ones there are. Pure."""

from __future__ import annotations

from afclaude_translation.errors import GatewayError, quote

from ..config.settings import Settings


def check_fallback(asked: str, fallback: str, settings: Settings) -> None:
    """Raises GatewayError if a chat model would stand in for an unknown embedding model.

    No other embedding model is chosen either, since its vectors would not fit the client's index.
    """
    names = [name for name in settings.models if name not in settings.chat_models]
    if names and fallback not in names:
        raise GatewayError(
            f"No embedding model is named {quote(asked)}.",
            f"Ask for {' or '.join(map(quote, names))}.",
            404,
            code="model_not_found",
            param="model",
        )

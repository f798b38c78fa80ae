"""Settings for a command that cannot do without a model."""

from __future__ import annotations

import argparse

from .. import settings, terminal


async def load(options: argparse.Namespace) -> settings.Settings:
    """With none, a user at a terminal gets the picker."""
    loaded = settings.load(options.config)
    if not loaded.models and terminal.interactive():
        from . import setup

        await setup.run(options)
        loaded = settings.load(options.config)
    if not loaded.models:
        raise settings.not_configured()
    return loaded

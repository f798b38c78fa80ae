"""Names of version 0.1."""

from afclaude_translation.adjustments.actions import Adjustment as Lesson
from afclaude_translation.model import UpstreamRequest as Draft

__all__ = ["Draft", "Lesson"]

"""Descriptors and memory: getting enough of them, and naming their lack."""

from __future__ import annotations

import errno
import sys

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

OUT_OF_RESOURCES = "out_of_resources"  # the code of a failure that is this machine's own
_NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


def raise_descriptor_limit() -> None:
    """Allows enough open files. Each client takes two, and macOS starts with 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 3 * limits.CONNECTIONS
        if hard != resource.RLIM_INFINITY:
            wanted = min(hard, wanted)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def check_descriptors(error: Exception) -> None:
    """Raises GatewayError if a lack of descriptors is behind another error."""
    if getattr(error, "errno", None) in _NO_DESCRIPTORS:
        raise GatewayError(
            "afclaude has as many open files and connections as the system allows.",
            "Send fewer requests at once, or raise the limit (ulimit -n).",
            503,
            code=OUT_OF_RESOURCES,
        ) from None


def out_of_memory_error() -> GatewayError:
    """Returns the error to show for a MemoryError."""
    message = "afclaude has too little memory for this request."
    hint = "Send fewer or smaller attachments, or free some memory."
    return GatewayError(message, hint, 503, code=OUT_OF_RESOURCES)

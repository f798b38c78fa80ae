"""Chooses the service's port. Another program, or another user's service, may have the usual one.

A client sends its token to its port whoever listens there, so the service gets a new token
whenever it gives way. It then keeps to the new port, since running clients have that.
"""

from __future__ import annotations

import contextlib
import random
import time

from afclaude_translation.errors import GatewayError

from ..net.server import Listener, listen
from . import state

_SPARE_PORTS = range(20000, 30000)  # below those that systems hand out for outgoing connections
_SPARE_TRIES = 20
_USUAL_TRIES = 5  # a service that has just ended may still hold its port
_PAUSE_SECONDS = 0.1
_HOW_TO_CHOOSE = (
    "`afclaude config set Service.Port N`, or let `afclaude service start` find a free one"
)


def take(wanted_port: int, may_move: bool) -> Listener:
    """Listens on the usual port or, if that is taken and the service may move, on a free one."""
    usual_port = state.usual_port(wanted_port)
    for _ in range(_USUAL_TRIES):
        with contextlib.suppress(GatewayError):
            return _listen_on(usual_port)
        time.sleep(_PAUSE_SECONDS)
    if may_move:
        state.replace_token()
        for port in [wanted_port, *random.sample(_SPARE_PORTS, _SPARE_TRIES)]:
            with contextlib.suppress(GatewayError):
                return _listen_on(port)
    return _listen_on(usual_port)


def _listen_on(port: int) -> Listener:
    return listen("127.0.0.1", port, _HOW_TO_CHOOSE)

"""Everything that touches a socket, a file, a clock or a process.

A request passes `net.server`, `server.routes`, `proxy.dispatcher`, `sending.attempt_loop` and
`net.client`, and its response comes back the same way. docs/architecture.md describes the packages.
"""

__version__ = "0.3.0"

"""Everything that touches a socket, a file, a clock or a process.

A request passes `net.server`, `routes`, `relay` and `net.client`, and its reply comes back the same way.
"""

__version__ = "0.1.0"

"""Lets Claude Code, Claude Desktop, Codex and OpenAI clients use Azure AI Foundry with az login."""

# Down to the version check, this file keeps to syntax that any Python 3 can read.
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("afclaude needs Python 3.9 or later, and this is " + sys.version.split()[0] + ".")

import os

# `python -m` looks for modules in the current folder first, and an MCP host starts it in a project.
_LOOKS_HERE_FIRST = __spec__ and not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
if __name__ == "__main__" and _LOOKS_HERE_FIRST and sys.path[0] != os.path.dirname(__file__):
    del sys.path[0]

import gc  # noqa: E402
import io  # noqa: E402

from afclaude_gateway.commands import quick  # noqa: E402


def main() -> int:
    """Runs the command line, and returns the exit code."""
    gc.set_threshold(20_000)  # one parsed request is thousands of objects, and holds no cycle
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a cp1252 console cannot show every name
    try:
        if quick.try_to_run(sys.argv[1:]):
            return 0
        from afclaude_gateway.commands import dispatch

        return dispatch.run(sys.argv[1:])
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

"""Translation between Anthropic Messages, OpenAI Chat Completions and OpenAI Responses.

Everything here is pure: it uses no socket, file, clock, randomness, environment or logging.

Each of the three APIs, or *dialects*, has a package with three modules:

- `client` parses a client's request into a `NormalizedRequest`, and writes the response.
- `upstream` builds a deployment's request from it, and parses the response.
- `passthrough` serves a client whose deployment speaks the same dialect.

`planner` puts these together for one request. `adjustments` edits what a deployment refuses.
"""

"""Translation between Anthropic Messages, OpenAI Chat Completions and OpenAI Responses.

Everything here is pure: no socket, file, clock, randomness, environment or logging.

A *front* faces the client: it reads a request into the hub and writes the reply.
A *back* faces the deployment: it writes a request from the hub and reads the reply.
The *hub* is Messages content plus a record of options; the *sequencer* orders a reply's blocks.
A *repair* turns a deployment's refusal into a *lesson*, which edits this and later requests.
"""

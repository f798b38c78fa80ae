"""Anthropic Messages, which Claude Code speaks and Claude deployments serve."""

"""OpenAI Responses, which Codex speaks and GPT deployments serve."""

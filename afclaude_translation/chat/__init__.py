"""OpenAI Chat Completions, which nearly every other model serves."""

"""What afclaude knows about Claude Code and Codex, and how it edits their settings files."""

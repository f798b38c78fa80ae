"""The judge of Claude Code's auto mode."""

"""Nothing may be worse through afclaude than with the same client straight on Foundry.

    python scripts/test.py --clients --compare [--claude-code VERSION] [--codex VERSION]

The real Claude Code and Codex (`clients`) run scripted sessions (`sessions`) alone, launched and
connected (`machine`). Each run is reduced to facts (`facts`). A fact that differs must have a row
in one table (`intended`).
"""

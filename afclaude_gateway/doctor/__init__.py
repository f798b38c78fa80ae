"""The checks of `afclaude doctor`, and the file that it writes for a bug report."""

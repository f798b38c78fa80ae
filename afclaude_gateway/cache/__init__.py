"""KeepCache: follows each session's prompt cache, and refreshes it during a pause."""

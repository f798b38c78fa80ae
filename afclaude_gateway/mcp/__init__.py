"""The ask_foundry tool, and the two transports that serve it."""

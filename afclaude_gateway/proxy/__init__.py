"""Gets a request answered: chooses a target, retries, adjusts and fails over."""

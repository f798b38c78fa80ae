"""Chooses the model and the target for a request."""

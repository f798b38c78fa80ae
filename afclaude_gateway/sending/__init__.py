"""The one way to a deployment."""

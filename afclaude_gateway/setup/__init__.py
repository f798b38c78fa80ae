"""What `afclaude setup` does: from discovered deployments to a settings file."""

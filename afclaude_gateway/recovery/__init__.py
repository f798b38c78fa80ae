"""What to send to a deployment, and what follows a refusal."""

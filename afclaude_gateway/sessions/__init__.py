"""What is known about a conversation, across its requests and across restarts."""

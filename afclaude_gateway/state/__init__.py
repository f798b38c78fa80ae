"""What a gateway knows while it runs: its deployments, and the request in hand."""

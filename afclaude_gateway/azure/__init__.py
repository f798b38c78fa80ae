"""What is particular to Azure: its hosts, its sign-in, and its lists of deployments."""

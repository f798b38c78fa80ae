"""What is particular to Azure: its hosts, its sign-in, its refusals and its inventory."""

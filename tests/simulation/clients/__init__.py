"""The programs that talk to the gateways, each with a user who knows where their work is."""

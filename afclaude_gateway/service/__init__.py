"""The background gateway that connected clients use: finding, starting and stopping it."""

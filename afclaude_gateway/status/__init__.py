"""What the user is told while a gateway runs."""

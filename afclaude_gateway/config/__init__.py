"""Settings: where they come from, how they are checked, and how `setup` writes them."""

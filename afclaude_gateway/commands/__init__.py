"""One file for each command, with a function `run`, and the parts that commands share."""

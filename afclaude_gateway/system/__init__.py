"""The operating system: files, processes, signals, tasks, the terminal and the log."""

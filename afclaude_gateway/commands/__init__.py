"""One file for each command. Each has `async def run(options) -> int`."""

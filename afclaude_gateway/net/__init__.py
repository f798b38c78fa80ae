"""HTTP/1.1 on asyncio transports. Nothing here knows about models or Azure."""

"""HTTP/1.1 on asyncio streams. Nothing here knows about models or Azure."""

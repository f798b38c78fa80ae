"""Every connection that afclaude opens or accepts: HTTP/1.1, proxies and TLS."""

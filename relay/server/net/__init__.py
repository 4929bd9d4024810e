"""Sockets, TLS, HTTP and WebSocket frames. Nothing here knows about runs."""

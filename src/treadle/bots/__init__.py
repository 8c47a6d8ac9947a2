"""Chat bots: what a message does, and what is sent back. Each service's adapter is in `server`."""

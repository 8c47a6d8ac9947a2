"""Chat bots: what a message does, what is sent back, and an adapter for each service."""

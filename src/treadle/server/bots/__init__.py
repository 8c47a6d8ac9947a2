"""Chat bots in the daemon: one bridge that knows no service, and a thin adapter for each."""

"""Plumbing that knows nothing of Treadle: whole writes, back-off, and the HTTP client."""

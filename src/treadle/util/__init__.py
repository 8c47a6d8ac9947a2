"""Plumbing that every layer shares: whole writes, back-off, and the HTTP client."""

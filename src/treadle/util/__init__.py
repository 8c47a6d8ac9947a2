"""Plumbing that every layer shares: files, git's folders, back-off, URLs and the HTTP client."""

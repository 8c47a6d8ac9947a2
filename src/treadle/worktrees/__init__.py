"""Runs a session in a git worktree of its own, and merges its work."""

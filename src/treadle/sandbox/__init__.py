"""Confines a session's commands, and keeps the user's credentials from them."""

"""Keeps a session's history inside its model's window. The log itself loses nothing."""

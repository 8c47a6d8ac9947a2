"""Decides whether a call may run: at once, after asking, or not at all."""

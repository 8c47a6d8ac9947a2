"""Deletes sessions, and frees what is old in the home."""

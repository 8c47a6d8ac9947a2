"""Runs each command once, under a detached keeper that writes its output and status to disk."""

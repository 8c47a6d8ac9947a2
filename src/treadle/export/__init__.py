"""Writes sessions to files, and reads them from ours and other agents'."""

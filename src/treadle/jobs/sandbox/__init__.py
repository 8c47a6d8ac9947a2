"""Confines a command with the operating system's sandbox: bubblewrap or Seatbelt.

A `Layout` says what the command may reach, and a back end turns that into a command line.
"""

"""The daemon's connections to chat services, with a thin adapter for each."""

"""Drives sessions. `driver` does what `next_action` says; `feature` is how the rest plugs in."""

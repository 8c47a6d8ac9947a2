"""A night's work under a daemon that is killed again and again. docs/soak.md has the method."""

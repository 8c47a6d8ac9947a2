"""A night of work, with crashes all through it. docs/durability.md has the method."""

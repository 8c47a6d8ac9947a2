"""Wires the parts into a Runner, and holds the operations that every front end shares."""

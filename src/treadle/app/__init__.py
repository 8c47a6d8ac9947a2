"""Wires the parts together: the table of features, the runtime and the library's `Runner`."""

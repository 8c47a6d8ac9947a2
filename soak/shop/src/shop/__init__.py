"""The shop. The model adds a module for each piece of work."""

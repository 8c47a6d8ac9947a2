"""One module for each measure, found by its name.

A module's docstring opens with what it measures. Its `async def measure(quick)` returns rows.
"""

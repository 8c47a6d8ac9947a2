"""What every front end and the library can do with sessions, with typed results.

A front end never reads the store. It calls this package, or a feature's own typed operations.
"""

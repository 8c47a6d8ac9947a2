"""The Model Context Protocol client.

The SDK takes about a second to import, so only `link`, `transports` and `oauth` do, on first use.
"""

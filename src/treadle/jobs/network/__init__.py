"""A confined command's way out: a proxy that knows which hosts it may reach, and which tokens.

The proxy is a job of its own, so it outlives a runner. It imports only the standard library,
and the HTTP client when it asks the package indexes.
"""

"""Talking to models: providers and keys, the wire APIs, retries and prices."""

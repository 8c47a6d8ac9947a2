"""Runs each command once, under a detached keeper that writes its output and status to disk.

A runner uses `client` and `job`. `helper`, and all that it imports, runs in a bare interpreter and
may use only the standard library.
"""

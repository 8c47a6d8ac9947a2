"""Merges a session's work, once it has passed the checks and gone through the user's hooks.

A merge and a pull request both get their commit from `proof.proving`.
"""

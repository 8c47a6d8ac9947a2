"""Runs the user's commands and webhooks at named points of a run."""

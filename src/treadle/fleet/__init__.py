"""Runs sessions on many machines. The store says which have work, and Temporal says who does it."""

"""The fleet's worker. The store says which sessions have work, and Temporal says who does it."""

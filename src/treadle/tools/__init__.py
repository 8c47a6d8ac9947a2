"""The tools that a model can call. `base` says what a tool is."""

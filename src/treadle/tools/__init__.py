"""The tools that a model can call, one module each. `base` says what a tool is."""

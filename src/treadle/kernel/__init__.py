"""The `python` tool: one interpreter for each session, which outlives the runner.

`program` is what runs in the kernel. The other modules are the runner's side, and trust nothing
that it says. Only `feature` is imported before a kernel or an input is first used.
"""

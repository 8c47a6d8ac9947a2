"""Gets a machine and a project ready: `doctor`, `init` and `trust`."""

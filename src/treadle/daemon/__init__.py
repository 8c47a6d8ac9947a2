"""The daemon: finding it, handing runs to it, resuming detached runs, and upgrading it."""

"""The `treadle` command, with one module for each group of commands."""

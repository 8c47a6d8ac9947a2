"""Work that recurs: what a loop is, when it fires, and what its runs remember and report."""

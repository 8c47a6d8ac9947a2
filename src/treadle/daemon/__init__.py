"""The work that goes on while nobody is there: finding the daemon, and handing runs to it."""

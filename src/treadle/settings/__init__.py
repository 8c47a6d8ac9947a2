"""What the user has set up: the home, the config files, and the options of a run."""

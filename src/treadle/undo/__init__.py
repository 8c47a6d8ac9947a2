"""Records what a run changes, shows it, and takes it back."""

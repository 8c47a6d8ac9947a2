"""What a log looks like to a reader, for every front end to render."""

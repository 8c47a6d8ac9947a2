"""What each vendor refuses, in its own words, and the reasoning that its replies carry."""

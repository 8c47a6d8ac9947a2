"""What a run must prove before it completes: checks, a judge, protected files and a schema."""

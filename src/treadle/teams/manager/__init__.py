"""The manager: one session that gives teams their tasks, in the projects that are registered."""

"""The user's files: reading, searching and changing them, and their snapshots and worktrees."""

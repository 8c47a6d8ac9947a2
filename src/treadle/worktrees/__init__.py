"""Runs a session in a git worktree of its own."""

from treadle.core.keys import Option, Survives

WORKTREE = Option[bool]("worktree", Survives.NEXT_RUN)

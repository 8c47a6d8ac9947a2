"""The manager: one session that gives teams their tasks, in the projects that are registered."""

from treadle.teams.manager.operations import (
    OPTIONS,
    SESSION,
    add_project,
    daemon_notice,
    projects,
    remove_project,
    tasks,
)

__all__ = [
    "OPTIONS",
    "SESSION",
    "add_project",
    "daemon_notice",
    "projects",
    "remove_project",
    "tasks",
]

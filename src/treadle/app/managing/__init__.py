"""The manager: one session that gives teams their tasks, in the projects that are registered."""

from treadle.app.managing.operations import (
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


def features(session):  # type: ignore  # Old import path.
    from treadle.app.managing import feature

    return feature.features(session)

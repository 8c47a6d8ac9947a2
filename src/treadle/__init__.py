"""Treadle: a coding agent whose work survives a crash and never repeats a side effect.

The names in `__all__`, and `treadle.testing`, are the public API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.app.runner import Runner, run
    from treadle.client.session import Run, Session
    from treadle.core.content import Usage
    from treadle.core.errors import (
        AtCapacity,
        SessionBusy,
        StoreError,
        ToolError,
        TreadleError,
        UsageError,
    )
    from treadle.core.events import Question, Record
    from treadle.runtime.result import Result
    from treadle.sessions.steer import Receipt
    from treadle.settings.plugins import Plugin
    from treadle.tools.function import tool
    from treadle.undo.plan import Doubtful
    from treadle.work.merging.refusals import Unproven
    from treadle.workspace.worktrees.merging import Conflict

__all__ = [
    "AtCapacity",
    "Conflict",
    "Doubtful",
    "Plugin",
    "Question",
    "Receipt",
    "Record",
    "Result",
    "Run",
    "Runner",
    "Session",
    "SessionBusy",
    "StoreError",
    "ToolError",
    "TreadleError",
    "Unproven",
    "Usage",
    "UsageError",
    "run",
    "tool",
]

# Each is imported on first use, so that a command pays only for what it needs.
_MODULES = {
    "client.session": ("Run", "Session"),
    "app.runner": ("Runner", "run"),
    "sessions.steer": ("Receipt",),
    "core.content": ("Usage",),
    "core.events": ("Question", "Record"),
    "runtime.result": ("Result",),
    "settings.plugins": ("Plugin",),
    "tools.function": ("tool",),
    "undo.plan": ("Doubtful",),
    "work.merging.refusals": ("Unproven",),
    "workspace.worktrees.merging": ("Conflict",),
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    module = next((module for module, names in _MODULES.items() if name in names), "core.errors")
    return getattr(import_module(f"treadle.{module}"), name)


def __dir__() -> list[str]:
    return __all__

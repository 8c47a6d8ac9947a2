"""Where a path that the model gives to a file tool leads: to what a command would find there."""

import os
import re

from treadle.jobs.sandbox import temp_folders
from treadle.tools.base import Context
from treadle.workspace import files

_TMPDIR = re.compile(r"^\$(TMPDIR|\{TMPDIR\})(?=/|$)")


def expanded(context: Context, path: str) -> str:
    """Replaces a leading `~` or `$TMPDIR`."""
    temp = str(context.temp or context.env.get("TMPDIR") or "/tmp")
    return os.path.expanduser(_TMPDIR.sub(lambda _: temp, path))


def locate(context: Context, path: str, *, reading: bool = False) -> str:
    """Resolves a path, which need not exist.

    The user may point the model to a file in the machine's /tmp. So that one is read where the
    session has none of the name, and from then on it is also the one to change.
    """
    path = expanded(context, path)
    on_the_machine = files.resolve(context.cwd, path)
    if context.temp is None:
        return on_the_machine
    found = temp_folders.locate(context.temp, os.path.join(context.cwd, path))
    if found == on_the_machine or os.path.lexists(found):
        return files.resolve(context.cwd, found)
    is_meant = os.path.exists(on_the_machine) if reading else on_the_machine in context.state.seen
    return on_the_machine if is_meant else files.resolve(context.cwd, found)


def spelt(context: Context, path: str) -> str:
    """A resolved path, as the model would give it to a command."""
    return temp_folders.spelt(context.temp, path) if context.temp else path

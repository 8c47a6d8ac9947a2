"""Where a path that the model gives to a file tool leads: to what a command would find there."""

import os
from collections.abc import Callable

from treadle.core.errors import ToolError
from treadle.core.regex import lazy_compile
from treadle.jobs.sandbox import temp_folders
from treadle.tools.base import Context
from treadle.workspace import files

_TMPDIR = lazy_compile(r"^\$(TMPDIR|\{TMPDIR\})(?=/|$)")


class NoSuchFile(ToolError):
    """A file that is to be changed does not exist."""

    def __init__(self, path: str, advice: str = "") -> None:
        super().__init__(f"{path} does not exist. {advice}".rstrip())
        self.path = path


def expanded(context: Context, path: str) -> str:
    """Replaces a leading `~` or `$TMPDIR`."""
    if found := _TMPDIR.match(path):
        path = f"{context.temp or context.env.get('TMPDIR') or '/tmp'}{path[found.end() :]}"
    return os.path.expanduser(path)


def locate(context: Context, path: str, *, reading: bool = False) -> str:
    """Resolves a path, which need not exist.

    The user may point the model to a file in the machine's /tmp. So that one is read where the
    session has none of the name, and from then on it is also the one to change.
    """
    path = expanded(context, path)
    on_the_machine = files.resolve(context.cwd, path)
    temp, named = context.temp, os.path.join(context.cwd, path)
    ways = (os.path.normpath(named), on_the_machine)
    if temp is None or not any(temp_folders.is_replaced(temp, each) for each in ways):
        return on_the_machine
    found = temp_folders.locate(temp, named)
    if found == on_the_machine or os.path.lexists(found):
        return files.resolve(context.cwd, found)
    is_meant = os.path.exists(on_the_machine) if reading else on_the_machine in context.state.seen
    return on_the_machine if is_meant else files.resolve(context.cwd, found)


def locate_existing(context: Context, path: str) -> str:
    """Resolves a path to read. For one that is missing, takes a name that looks just the same."""
    found = locate(context, path, reading=True)
    if os.path.lexists(found):
        return found
    from treadle.workspace import nearest

    alike = nearest.look_alike(found, _unnameable(context))
    return files.resolve(context.cwd, alike) if alike else found


async def with_nearest(context: Context, said: str, path: str) -> ToolError:
    """Makes the error for a resolved path that is missing, with the real names nearest to it."""
    from treadle.workspace import nearest

    top = files.resolve(context.cwd, ".")
    question = await nearest.suggestion(path, top, _unnameable(context), context.env)
    return ToolError(f"{said} {question}".rstrip())


async def check_exists(context: Context, verb: str, name: str, path: str) -> None:
    try:
        os.lstat(path)
    except OSError as error:
        said = f"Cannot {verb} {name}: {error.strerror}."
        is_missing = isinstance(error, FileNotFoundError)
        raise await with_nearest(context, said, path) if is_missing else ToolError(said) from None


def _unnameable(context: Context) -> Callable[[str], bool]:
    return lambda path: context.hidden(path) or context.guarded(path)


def spelt(context: Context, path: str) -> str:
    """A resolved path, as the model would give it to a command."""
    return temp_folders.spelt(context.temp, path) if context.temp else path

"""A fleet session's workspace as its log records it: where it comes from, is, and has been."""

import asyncio
import re
import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.runtime.resources import Resources
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.workspace import remote_clones
from treadle.workspace.worktrees.worktree import BRANCHES, Worktree

OPTION = "workspace"
DEFAULT_QUEUE = "default"
QUEUE = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Workspace(Value, frozen=True):
    """It is recorded among a root session's settings, and again each time that it moves."""

    remote: str
    start: str
    # The working directory, from the top of the checkout.
    folder: str
    queue: str
    # The home that has the files, and the top of its checkout. Empty until a worker has cloned.
    home: str = ""
    top: str = ""
    # The tops that it has left, which the model may still name.
    former: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: RunSettings) -> "Workspace":
        return msgspec.convert(settings.options[OPTION], cls)

    def recorded_in(self, settings: RunSettings) -> RunSettings:
        return replace(settings, options=settings.options | {OPTION: msgspec.to_builtins(self)})

    def is_in(self, runtime: Resources) -> bool:
        return self.home == runtime.keepers.home and Path(self.top, ".git").exists()


def checked_queue(name: str) -> str:
    if not QUEUE.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a queue", "Use up to 64 letters, digits, dots, - and _."
        )
    return name


async def for_the_fleet(
    id: str, settings: RunSettings, last: RunSettings | None, start: str = "HEAD"
) -> RunSettings:
    """The settings of a run that is being submitted. `last` are those of the session's last run."""
    options = settings.options
    if options.get("input") or settings.extra_tools:
        raise UsageError(
            "a worker cannot reach this machine's --input or a program's own tools",
            "Commit the input to the repository, and offer the tools by a plug-in.",
        )
    if last:
        kept = replace(settings, cwd=last.cwd, checkout=last.checkout)
        return Workspace.of(last).recorded_in(kept)
    if ".." in id or id.endswith((".", ".lock")):
        raise UsageError(f"{BRANCHES}{id} cannot name a git branch", "Choose another --session.")
    queue = checked_queue(options.get("fleet_queue", DEFAULT_QUEUE))
    ref = options.get("ref") if start == "HEAD" else start
    remote = options.get("remote", "origin")
    found = await asyncio.to_thread(remote_clones.locate, Path(settings.cwd), remote, ref)
    plain = {name: value for name, value in options.items() if name != "remote"}
    return Workspace(*found, queue).recorded_in(
        replace(settings, checkout=settings.cwd, options=plain)
    )


async def remove_left_clones(runtime: Runtime, before: float, dry_run: bool) -> list[Path]:
    """This home's clones of the sessions that moved away, and were last used before that time."""
    query = "WHERE detached = ? AND updated < ?"
    rows = await runtime.db.read(sessions.select, query, sessions.FLEET, before)
    left = {Path(top) for row in rows for top in Workspace.of(row.settings).former}
    here = [Worktree(folder) for folder in runtime.home.resolve().glob("worktrees/*")]
    # A child's worktree keeps its commits in the clone that it was made from.
    left -= {each.origin for each in here}
    removed = [each for each in here if each.path in left]
    for each in [] if dry_run else removed:
        await asyncio.to_thread(shutil.rmtree, each.folder, ignore_errors=True)
    return [each.path for each in removed]

"""How a worktree's confined commands reach git: they can move its branch, and nothing else.

Bubblewrap mounts the private git folder over the repository's git folder. Seatbelt has no mounts,
so it opens just the paths that a commit to that branch writes.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.core.grant import Action
from treadle.jobs.sandbox.layout import Layer, Layout, original_of
from treadle.runtime.feature import Feature
from treadle.tools.base import Outcome
from treadle.util import git_folders
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.private_git import FIXED, PrivateGit
from treadle.workspace.worktrees.worktree import Worktree

# The folders of a repository that commands have their own of. They can read the others.
REPLACED = ("objects", "refs", "logs", "worktrees", "lfs", "rr-cache")
SHOWN_FILES = ("config", "config.worktree", "shallow")


def opened(layout: Layout, worktree: Worktree, *, mounts: bool) -> Layout:
    """Adds what a commit needs to a layout in which the repository is read-only."""
    private = worktree.private_git
    # Refs that are kept in tables can be neither copied as files nor opened one by one.
    if private is None or (private.real_common / "reftable").exists():
        return layout
    if (worktree.path / ".gitmodules").exists():
        (private.real_own / "modules").mkdir(exist_ok=True)
    controls = (path.resolve() for path in git_folders.control_files(private.real_own))
    layout = replace(layout, protected=(*layout.protected, *controls))
    return _mounted(layout, private) if mounts else _by_path(layout, private)


def _mounted(layout: Layout, private: PrivateGit) -> Layout:
    common, own = private.real_common, private.real_own
    _refresh(private)
    layers = (
        Layer(common, private.common.top, mirrors=True),
        Layer(own.parent, private.worktrees.top),
        Layer(own, private.own.top),
    )
    shown = [path for path in common.iterdir() if path.is_dir() and path.name not in REPLACED]
    shown += [*(common / name for name in SHOWN_FILES), *(own / name for name in FIXED)]
    # A child's submodules borrow the objects of its parent's.
    shown += [path.parent for path in own.parent.glob("*/modules") if path.parent != own]
    return replace(
        layout,
        layers=(*layout.layers, *layers),
        # `git gc` reads every checkout's index. The private folder has a lock in place of this one.
        hidden=tuple(path for path in layout.hidden if path != common / "index"),
        readable=(*layout.readable, *shown),
        writable=(*layout.writable, own / "modules"),
    )


def _by_path(layout: Layout, private: PrivateGit) -> Layout:
    common, ref = private.real_common, private.ref
    # `git pack-refs` removes a folder that it has emptied.
    for folder in (common, common / "logs"):
        (folder / ref).parent.mkdir(parents=True, exist_ok=True)
    # Git takes the last lock whenever it deletes a ref such as CHERRY_PICK_HEAD.
    names = (ref, f"{ref}.lock", f"logs/{ref}", "packed-refs.lock", "lfs/tmp")
    return replace(
        layout,
        writable=(*layout.writable, private.real_own, *(common / name for name in names)),
        add_only=(common / "objects", common / "lfs/objects"),
    )


def _refresh(private: PrivateGit) -> None:
    try:
        private.refresh(original_of(private.real_common / "objects"))
    except (GitError, OSError) as error:
        raise ToolError(f"The sandbox's git folder is not ready: {error}. Nothing ran.") from None


async def publish(home: Path, directory: Path) -> str:
    """Takes commands' commits to the repository. Returns anything that the model should be told."""
    worktree = Worktree.around(home, directory)
    if not (worktree and (private := worktree.private_git)):
        return ""
    try:
        return " ".join(await asyncio.to_thread(private.publish))
    except (GitError, OSError) as error:
        return f"Your commits have not reached the repository yet: {error}"


class Publishing(Feature):
    """Takes commands' commits to the repository, before any other feature looks at it."""

    async def _publish(self) -> str:
        return await publish(self.session.runtime.home, self.session.cwd)

    async def open(self) -> None:
        await self._publish()

    async def before_request(self) -> None:
        if self.session.state.jobs:
            await self._publish()

    async def before_effect(self, call: str, action: Action) -> None:
        if self.session.state.jobs:
            await self._publish()
        worktree = Worktree.around(self.session.runtime.home, self.session.cwd)
        private = worktree and worktree.private_git
        # The kernel was confined once, and lasts from cell to cell.
        if action.confined and action.command is None and private and private.folder.exists():
            with suppress(ToolError):
                await asyncio.to_thread(_refresh, private)

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        if (action.confined or self.session.state.jobs) and (remark := await self._publish()):
            return replace(outcome, text=f"{outcome.text.rstrip()}\n[{remark}]")
        return outcome

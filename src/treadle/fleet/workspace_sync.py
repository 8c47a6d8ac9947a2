"""Pushes a fleet session's workspace after each change, so that any machine can go on."""

import asyncio
import itertools
import re
from contextlib import suppress
from pathlib import Path

from treadle.clones import BRANCH, ONLY_IN_CLONE, Workspace, last_snapshot, owner_of, snapshots
from treadle.core.errors import StoreError
from treadle.core.events import Ending
from treadle.core.grant import Action, Verdict
from treadle.models.retries import Outage
from treadle.runtime import outages
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store.sessions import EVAL, JUDGE
from treadle.tools.base import Outcome
from treadle.workspace import remote_clones
from treadle.workspace.git import GitError, open_checkout
from treadle.workspace.worktrees.worktree import BRANCHES

_UNREACHABLE = r"failed to connect|connection (refused|reset|timed out)|returned error: (429|5\d\d)"


def is_out_of_reach(error: GitError) -> bool:
    said = error.message
    return outages.is_offline(said) or bool(re.search(_UNREACHABLE, said, re.IGNORECASE))


async def _leaves_work(session: Session) -> bool:
    """Whether it has files to push. Nobody wants those of a reviewer or an evaluation."""
    if session.row.kind in (JUDGE, EVAL):
        return False
    if not session.row.parent or last_snapshot(session.state):
        return True
    if session.state.settings.grant.widest != "read-only":
        return True
    # Its mode may have been tightened while a command was changing them.
    return await asyncio.to_thread(_has_changed, Workspace.of(session.state.settings))


def _has_changed(workspace: Workspace) -> bool:
    git = open_checkout(Path(workspace.top))
    status = ("status", "--porcelain", "--ignore-submodules=dirty", "--untracked-files=normal")
    return git.commit_id("HEAD") != workspace.start or bool(git.text(*status))


def _has_more_than_files(workspace: Workspace) -> bool:
    with suppress(GitError, OSError):
        return remote_clones.has_more_than_files(open_checkout(Path(workspace.top)))
    return True


def _push_unless_moved(workspace: Workspace, commit: str, branch: str) -> bool:
    """Pushes to the branch. False says that it has commits which this clone's work lacks."""
    top, ref = Path(workspace.top), f"refs/heads/{branch}"
    try:
        remote_clones.push(top, workspace.remote, f"{commit}:{ref}")
    except GitError:
        git, tip = open_checkout(top), remote_clones.list_refs(workspace.remote, ref).get(ref)
        if not tip or (git.commit_id(tip) and git.is_ancestor(tip, commit)):
            raise
        return False
    return True


class WorkspaceSync(Feature):
    """Pushes the workspace after each effect, and a root's branch when its run ends.

    Each session has one, and records through the session whose clone it works in.
    """

    def __init__(self, session: Session, draining: asyncio.Event) -> None:
        super().__init__(session)
        # Once it is set, no further effect begins on this machine.
        self._draining = draining

    @property
    def _workspace(self) -> Workspace:
        return Workspace.of(self.session.state.settings)

    def prompt(self) -> str:
        text = Path(__file__).with_name("workspace_sync.md").read_text().strip()
        return "" if self.session.row.parent else text.format(branch=BRANCHES + self.session.id)

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        workspace = Workspace.of(owner_of(self.session).state.settings)
        named = [*action.reads, *(change.path for change in action.changes), action.command or ""]
        # A task has the same path whenever it is in a home with the same path.
        for old in set(workspace.former) - {workspace.top}:
            if any(old in each for each in named):
                return Verdict("deny", f"the workspace has moved from {old} to {workspace.top}")
        return None

    async def before_effect(self, call: str, action: Action) -> None:
        open_call = self.session.state.calls.get(call)
        # The call around an inner one has begun, and cannot end without it.
        if self._draining.is_set() and not (open_call and open_call.inner):
            await asyncio.Event().wait()

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        if not action.read_only and await _leaves_work(owner := owner_of(self.session)):
            try:
                await snapshots.save(owner)
            except GitError as error:
                # The result waits on this machine's disk, and the next attempt collects it.
                raise StoreError(f"the workspace cannot be pushed: {error.message}") from None
        return outcome

    async def at_ending(self, status: Ending) -> None:
        session = self.session
        if not (session.row.fleet and self._workspace.is_in(session.runtime)):
            return None
        if not await _leaves_work(session):
            return None

        async def push(patience: float) -> None:
            try:
                await self._push_work(status)
            except GitError as error:
                if not is_out_of_reach(error):
                    raise
                raise Outage("transient", f"the git remote: {error.message}") from None

        # A run that is being stopped, or has failed, does not wait.
        if status == "completed":
            return await outages.outlast(session, push)
        return await self._push_work(status)

    async def _note_what_is_left(self, is_left: bool) -> None:
        """Records whether the clone has unpushed work, so that `delete` can warn on any machine."""
        if is_left != bool(ONLY_IN_CLONE.get(self.session.state)):
            await self.session.commit(ONLY_IN_CLONE.event(is_left))

    async def _push_work(self, status: Ending) -> None:
        session = self.session
        workspace, branch = self._workspace, BRANCHES + session.id
        ended = f"Run {session.state.run.number} of session {session.id}: {status}."
        # The log has the commit before the branch does, so every later push is a fast-forward.
        message = f"{session.row.title}\n\n{ended}".replace("\0", "")
        try:
            commit = await snapshots.save(session, message)
            is_left = await asyncio.to_thread(_has_more_than_files, workspace)
        except GitError:
            await self._note_what_is_left(True)
            raise
        await self._note_what_is_left(is_left)
        if session.row.parent:
            return
        used, numbers = branch, itertools.count(2)
        while not await asyncio.to_thread(_push_unless_moved, workspace, f"{commit}^", used):
            # Those commits may be a successor's. A worker that has lost the lease ends here.
            await session.commit(BRANCH.event(BRANCH.get(session.state)))
            # No session's id has a +.
            used = f"{branch}+v{next(numbers)}"
        said = f"the work is on the branch {used} of {workspace.remote}"
        if used != branch:
            said += f", since somebody else has pushed to {branch}. To have both, merge both"
        await session.commit(BRANCH.event(used, said))

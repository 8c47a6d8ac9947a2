"""Attempts on a fleet: each has a clone on whichever worker has room, and only commits travel.

The parent may have moved since it last saw a commit, so it fetches each one when it needs it.
"""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from treadle.attempts import ADOPTION, Attempt, Attempts, branches
from treadle.attempts.conversation import Moves
from treadle.attempts.placement import parent_worktree
from treadle.clones import Workspace, children, last_snapshot
from treadle.core.errors import StoreError
from treadle.core.events import Event
from treadle.core.grant import RunSettings
from treadle.core.state import State
from treadle.runtime.session import Session
from treadle.undo.feature import recording, tree_hash
from treadle.workspace.git import Git, GitError
from treadle.worktrees.feature import worktree_for


class AcrossFleet:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._parent = parent_worktree(session)
        self._workspace = Workspace.of(session.state.settings)
        self._git = Git(self._parent.path)

    async def place(self, settings: dict[str, RunSettings], base: str) -> list[RunSettings]:
        with self._using_remote():
            return [await children.place(self._session, *each, base) for each in settings.items()]

    def moves_to(self, attempt: Attempt) -> Moves:
        """Makes the paths relative, since nobody knows yet where the attempt will work."""
        top = os.path.relpath(self._workspace.top, self._session.cwd)
        moves = dict.fromkeys(_tops(self._workspace), top)
        return moves | {self._branch(self._session.id): self._branch(attempt.session)}

    def moves_from(self, attempt: Attempt, child: State) -> Moves:
        moves = dict.fromkeys(_tops(Workspace.of(child.settings)), self._workspace.top)
        return moves | {self._branch(attempt.session): self._branch(self._session.id)}

    async def with_work(self, attempt: Attempt, child: State, base: str) -> Attempt:
        if not last_snapshot(child):
            return replace(attempt, commit=base, lines=0, size=(0, 0, 0))
        with self._using_remote():
            commit = await children.result_of(self._session, attempt.session)
        lines, size = await asyncio.to_thread(branches.lines_and_size, self._git, base, commit)
        return replace(attempt, commit=commit, lines=lines, size=size)

    async def is_committed(self, attempt: Attempt) -> bool:
        # A run completes only once its files are committed and pushed.
        return True

    async def fetch(self, attempts: Sequence[Attempt]) -> None:
        # An attempt's latest snapshot descends from all of its earlier ones.
        with self._using_remote():
            for each in attempts:
                await children.result_of(self._session, each.session)

    async def take_files(self, results: Attempts) -> bool:
        assert results.winner is not None
        winner = results.numbered(results.winner)
        await self.fetch([winner])
        async with recording(self._session, ADOPTION):
            await asyncio.to_thread(branches.take_commit, self._parent, results.base, winner.commit)
        return False

    async def has_what_passed(self, winner: Attempt) -> bool:
        """Compares the trees, since a commit can lack files, such as a nested repository's."""
        with suppress(GitError, OSError):
            return winner.tree == await tree_hash(self._session)
        return False

    async def checkpoint(self) -> Sequence[Event]:
        with self._using_remote():
            return await children.checkpoint(self._session)

    @contextmanager
    def _using_remote(self) -> Iterator[None]:
        """Has the session tried again if the remote fails, while its attempts work on."""
        try:
            yield
        except GitError as error:
            # A run that is being stopped does not wait.
            if self._session.state.run.closing:
                raise
            raise StoreError(f"the git remote cannot be used: {error.message}") from None

    def _branch(self, session: str) -> str:
        return worktree_for(self._session.runtime.home, session).branch


def _tops(workspace: Workspace) -> list[str]:
    return [top for top in (*workspace.former, workspace.top) if top]

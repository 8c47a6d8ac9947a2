"""Clears away what checks left in a task's worktree, before the run's ending commits it."""

import asyncio

from treadle.core.events import Ending
from treadle.goals import checks, protection
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.teams import branches
from treadle.workspace.worktrees.ignored_sync import remove_spares
from treadle.worktrees.feature import worktree_for


class Tidying(Feature):
    async def at_ending(self, status: Ending) -> None:
        session, closing = self.session, self.session.state.run.closing
        if not (closing and closing.spare_jobs):
            await checks.forget(session)
            await protection.discard_copies(session)
        worktree = worktree_for(session.runtime.home, session.id)
        await asyncio.to_thread(branches.tidy, worktree)
        await asyncio.to_thread(remove_spares, worktree)


def features(session: Session) -> list[Feature]:
    return [Tidying(session)]

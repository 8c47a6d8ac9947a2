"""A task's preflight. The planner hears its results, and what the checks wrote is never merged."""

import asyncio

from treadle.goals.preflight import Preflight
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.teams import branches
from treadle.worktrees.feature import worktree_for


class TaskPreflight(Preflight):
    async def tidy(self) -> None:
        session = self.session
        await asyncio.to_thread(branches.tidy, worktree_for(session.runtime.home, session.id))


def features(session: Session) -> list[Feature]:
    return [TaskPreflight(session)]

"""Where a plan step's files are, and the way of one machine: a worktree for each step."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from treadle.core.events import Event
from treadle.core.grant import RunSettings
from treadle.goals import checks, protection
from treadle.goals.checks import Check
from treadle.goals.scope import joined
from treadle.goals.terms import terms_of
from treadle.runtime.session import Session
from treadle.teams import branches, members, step_attempts
from treadle.teams.branches import ConflictedMerge, Submission
from treadle.teams.set_aside import set_aside
from treadle.teams.task import PlanStepProgress
from treadle.undo.feature import recording
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_for


class StepFiles(Protocol):
    """All that the executor does with a step's files. Each can be cut off, and done again."""

    async def for_worker(self, each: PlanStepProgress, settings: RunSettings) -> RunSettings:
        """Returns the settings, changed so that the worker's next run has the step's files."""

    async def for_reviewer(self, each: PlanStepProgress, settings: RunSettings) -> RunSettings:
        """The same for a reviewer. The task's repository then has the commit that was handed in."""

    async def hand_in(self, each: PlanStepProgress, message: str) -> Submission:
        """Takes what the worker left. Raises `GitError` for what the worker has to put right."""

    async def check(self, each: PlanStepProgress, command: str, name: str) -> Check:
        """Runs the command on what was handed in, and keeps nothing that it writes."""

    async def merge(self, each: PlanStepProgress, message: str) -> ConflictedMerge | None:
        """Merges what was handed in. After a conflict, the worker's next run finds the markers."""


class TaskFiles(Protocol):
    async def open(self) -> None:
        """Gets ready for a turn of the task, before any step is advanced."""

    async def of(self, each: PlanStepProgress) -> StepFiles: ...

    async def commit_merge(self, events: Sequence[Event]) -> None:
        """Commits the events that tell of a merge, once that can no longer be lost."""


class LocalFiles:
    """Each step has a worktree beside the task's, which its worker, check and reviewer share."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._task = worktree_for(session.runtime.home, session.id)
        # Git reads every worktree's files as it adds one, and trips over one that is half made.
        self._adding = asyncio.Lock()

    async def open(self) -> None:
        pass

    async def of(self, each: PlanStepProgress) -> StepFiles:
        return self

    async def commit_merge(self, events: Sequence[Event]) -> None:
        await self._session.commit(*events)

    async def for_worker(self, each: PlanStepProgress, settings: RunSettings) -> RunSettings:
        return replace(settings, cwd=str(await self._directory(each)))

    for_reviewer = for_worker

    async def hand_in(self, each: PlanStepProgress, message: str) -> Submission:
        own = self._worktree(each)
        return await asyncio.to_thread(branches.hand_in, own, self._task, message, each.conflict)

    async def check(self, each: PlanStepProgress, command: str, name: str) -> Check:
        session, directory = self._session, await self._directory(each)
        seconds = terms_of(session.state.settings).seconds
        check = await checks.run_check(session, directory, command, name, seconds)
        await asyncio.to_thread(branches.tidy, self._worktree(each))
        return check

    async def merge(self, each: PlanStepProgress, message: str) -> ConflictedMerge | None:
        session, own = self._session, self._worktree(each)
        await set_aside(session)
        async with recording(session, f"merge {each.step.id}"):
            conflict = await asyncio.to_thread(
                branches.merge, self._task, own, each.commit, message
            )
        if conflict is None:
            withheld = await self._protected_changes(own)
            async with self._adding:
                await step_attempts.remove(session, members.worker_of(each.step.id))
                await asyncio.to_thread(branches.discard, own, each.commit, withheld)
        return conflict

    async def _protected_changes(self, own: Worktree) -> set[Path]:
        """Returns the protected files that a worker changed, of which the task keeps its own.

        An ignored one is mostly the output of a test.
        """
        session = self._session
        directory = own.path / session.cwd.relative_to(self._task.path)
        if not (terms_of(session.state.settings).protect and directory.is_dir()):
            return set()
        before = await protection.baseline(session)
        found = await protection.changes(session, directory, before)
        return {joined(directory, change.path) for change in found}

    async def _directory(self, each: PlanStepProgress) -> Path:
        async with self._adding:
            return await members.worker_directory(self._session, each.step.id, self._task.branch)

    def _worktree(self, each: PlanStepProgress) -> Worktree:
        worker = members.session_of(self._session.id, members.worker_of(each.step.id))
        return worktree_for(self._session.runtime.home, worker)

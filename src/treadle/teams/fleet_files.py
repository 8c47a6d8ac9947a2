"""A team's files on a fleet: each seat has a clone of its own, and only commits travel.

Every commit that the task's log names is on the remote first, so any machine can go on from any
stage. Merges happen in the task's clone. One counts when the log has it, which takes the lease, so
what a frozen worker merges is never read.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from treadle.clones import Workspace, children, has_own_workspace, mirrors, snapshots
from treadle.core.errors import StoreError
from treadle.core.events import Event
from treadle.core.grant import RunSettings
from treadle.core.keys import Note
from treadle.goals import checks, clone_setup
from treadle.goals.checks import Check
from treadle.goals.terms import terms_of
from treadle.runtime.session import Session
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.teams import branches, members
from treadle.teams.branches import ConflictedMerge, Submission
from treadle.teams.step_files import LocalFiles, StepFiles
from treadle.teams.task import PlanStepProgress, load
from treadle.util.files import digest, remove_trees
from treadle.workspace import remote_clones
from treadle.workspace.git import SUBMODULE, Git, GitError, open_checkout
from treadle.workspace.locks import interruptible
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_for

# The tip of the task's branch, as the remote has it. New steps start there.
TIP = Note[str]("team.tip")


class FleetFiles:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._task = worktree_for(session.runtime.home, session.id)
        self._git = Git(self._task.path)
        self._local = LocalFiles(session)
        # The commits that the task's repository is known to have.
        self._here: set[str] = set()
        # Clones take turns at the mirror anyway. Waiting here, they keep no thread from other work.
        self._cloning = asyncio.Lock()

    async def open(self) -> None:
        await checks.forget_lost(self._session)
        await self.commit_merge(())

    async def of(self, each: PlanStepProgress) -> StepFiles:
        """Returns a step's files, which are in a worktree if its worker has no clone of its own."""
        session = self._session
        worker = members.session_of(session.id, members.worker_of(each.step.id))
        row = await session.runtime.db.read(sessions.get, worker)
        return self._local if row and not has_own_workspace(row) else self

    async def commit_merge(self, events: Sequence[Event]) -> None:
        session = self._session
        tip = await asyncio.to_thread(self._git.text, "rev-parse", self._task.ref)
        if tip == TIP.get(session.state) and not events:
            return
        with _remote():
            pushed = await children.checkpoint(session)
        await session.commit(*pushed, TIP.event(tip), *events)

    async def for_worker(self, each: PlanStepProgress, settings: RunSettings) -> RunSettings:
        seat, state = members.worker_of(each.step.id), self._session.state
        start = each.rewritten or (None if seat in state.jobs else TIP.get(state))
        return await self._place(seat, settings, start)

    async def for_reviewer(self, each: PlanStepProgress, settings: RunSettings) -> RunSettings:
        await self._fetch(each.commit)
        seat = members.reviewer_of(each.step.id, each.attempts)
        start = None if seat in self._session.state.jobs else each.commit
        return await self._place(seat, settings, start)

    async def hand_in(self, each: PlanStepProgress, message: str) -> Submission:
        with _remote():
            commit = await children.result_of(self._session, members.worker_of(each.step.id))
        if each.conflict:
            await self._fetch(each.conflict)
            commit = await asyncio.to_thread(self._resolved, each.conflict, commit, message)
            await self._push(commit)
        self._here.add(commit)
        return await asyncio.to_thread(self._submission, commit)

    def _resolved(self, conflict: str, head: str, message: str) -> str:
        git = open_checkout(self._task.path)
        return branches.resolved(git, self._task, conflict, head, message)

    def _submission(self, commit: str) -> Submission:
        base = self._git.text("merge-base", self._task.ref, commit)
        changes = self._git.tree_changes(base, commit)
        added = [path for path, (old, new) in changes.items() if new and new.mode == SUBMODULE]
        if ".gitmodules" not in changes and (inner := [p for p in added if not changes[p][0]]):
            raise GitError(
                f"these are repositories of their own: {branches.printable(', '.join(inner))}",
                "Their files do not travel. Take each out of git's index, and remove or ignore it.",
            )
        return Submission(commit, tuple(map(branches.printable, changes)), base)

    async def check(self, each: PlanStepProgress, command: str, name: str) -> Check:
        """Runs it in a clone of its own, which lasts as long as the check does."""
        session, workspace = self._session, Workspace.of(self._session.state.settings)
        # A task that comes back to a machine must not find what an earlier check wrote there.
        folder = f"{_checkouts_of(session)}{digest(f'{name} {len(workspace.former)}', 8)}"
        own = Worktree.named(session.runtime.home, folder)
        directory, result = own.path / workspace.folder, None
        if name not in checks.recorded(session, name):
            result = await self._check_out(own, each.commit)
            directory.mkdir(parents=True, exist_ok=True)
        seconds = terms_of(session.state.settings).seconds
        result = result or await checks.run_check(session, directory, command, name, seconds)
        await asyncio.to_thread(remove_trees, own.folder)
        return result

    async def _check_out(self, own: Worktree, commit: str) -> Check | None:
        """Makes a clone with its dependencies, or finishes that. Returns a set-up that failed."""
        session = self._session
        if not own.copy:
            await asyncio.to_thread(remove_trees, own.folder)
            home, remote = session.runtime.home, Workspace.of(session.state.settings).remote
            async with self._cloning:
                with _remote():
                    await interruptible(partial(mirrors.clone, home, own, remote, "check", commit))
        setup = session.environment.config.workspace.setup
        return await clone_setup.prepare(session, own, setup) if setup else None

    async def merge(self, each: PlanStepProgress, message: str) -> ConflictedMerge | None:
        await self._fetch(each.commit)
        if conflict := await asyncio.to_thread(
            branches.merge_into, self._task, each.commit, message
        ):
            await self._push(conflict.commit)
        return conflict

    async def _place(self, seat: str, settings: RunSettings, start: str | None) -> RunSettings:
        if start:
            # The log names it, so the remote has it, and this repository need not.
            snapshots.pushes_of(self._session).on_remote.add(start)
        with _remote():
            return await children.place(self._session, seat, settings, start)

    async def _push(self, commit: str) -> None:
        with _remote():
            await children.publish(self._session, commit)

    async def _fetch(self, commit: str) -> None:
        """Gets a commit that the log names, which another machine may have taken in."""
        if commit not in self._here:
            remote = Workspace.of(self._session.state.settings).remote
            fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote, commit)
            with _remote():
                await asyncio.to_thread(
                    self._git.run, *fetch, seconds=remote_clones.NETWORK_SECONDS
                )
            self._here.add(commit)


def _checkouts_of(session: Session) -> str:
    """Returns how the names of the clones for a task's checks begin."""
    return f"{session.id}@check-"


def remove_checkouts(session: Session) -> None:
    """Removes the clones of checks that were cut off."""
    remove_trees(*session.runtime.home.resolve().glob(f"worktrees/{_checkouts_of(session)}*"))


@contextmanager
def _remote() -> Iterator[None]:
    """Has the task tried again later: trouble with the remote is no fault of a step's."""
    try:
        yield
    except GitError as error:
        raise StoreError(f"the git remote cannot be used: {error.message}") from None


def can_move(tx: Tx, id: str) -> bool:
    """Whether the remote has all of a task's work. What is in a step's worktree is not there."""
    seats, steps = members.seats_of(tx, id), load(tx, id).steps
    local = [
        steps.get(step)
        for seat, row in seats.items()
        if (step := members.step_of(seat)) and not has_own_workspace(row)
    ]
    if any(each and each.stage not in ("done", "skipped") for each in local):
        return False
    return not local or TIP.get(log.load(tx, id)) is not None

"""What the features do while none is open: check options, prepare a run, or join an ending.

Each feature's code is imported only when the run has a use for it.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from treadle.app.registry import may_trace, tool_names
from treadle.attempts import asks_for_attempts
from treadle.core.errors import UsageError
from treadle.core.events import Event
from treadle.core.grant import RunSettings
from treadle.core.state import State
from treadle.jobs.job import Job
from treadle.kernel import INPUT
from treadle.loops import FIRING
from treadle.review import SUBJECT
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.settings.options import GOAL, PROTECT, SCHEMA, UNTIL
from treadle.settings.validation import suggestion
from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.sessions import (
    EVAL,
    TEAM,
    SessionRow,
)
from treadle.worktrees import WORKTREE


class FeatureLifecycle:
    """Passes each point of `Lifecycle` to the features that have a part in it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def check_options(
        self, settings: RunSettings, tools: Sequence[str], environment: RunEnvironment
    ) -> None:
        known = {*settings.extra_tools, *tool_names()}
        for name in tools:
            # The tools of servers and plug-ins are not known until a run has opened them.
            if (
                name not in known
                and not name.startswith("mcp__")
                and not environment.config.plugins
            ):
                raise UsageError(f"there is no tool named {name!r}", suggestion(name, known))
        if any(option.get(settings) is not None for option in (UNTIL, GOAL, PROTECT)):
            from treadle.goals.terms import check_terms

            check_terms(settings)
        if (schema := SCHEMA.get(settings)) is not None:
            from treadle.runtime.schemas import check_schema

            check_schema(schema)

    async def prepare_run(self, run: Draft) -> RunSettings:
        if run.before and run.before.kind == EVAL:
            hint = f"`treadle eval {run.id}` shows its results."
            raise UsageError(f"session {run.id} is an evaluation, and takes no prompt", hint)
        if asks_for_attempts(run.settings):
            from treadle.attempts.options import settled

            run = run._replace(settings=await settled(run))
        # Only the worker knows whether a fleet's run is traced.
        if run.on_fleet or may_trace(run.environment.env):
            from treadle.tracing.lineage import with_trace_parent

            run = run._replace(settings=with_trace_parent(run.settings, run.environment.env))
        if run.on_fleet:
            from treadle.fleet import workspace

            return await workspace.prepare_run(self._runtime.home, run)
        if run.settings.grant.mode != "full" and run.environment.config.sandbox.enabled:
            from treadle.sandbox.availability import Sandboxes

            # The first request waits for this, so it runs beside the rest of the start.
            self._runtime.shared(Sandboxes).start_finding()
        if INPUT.get(run.settings):
            from treadle.kernel.inputs import attach_input

            run = run._replace(
                settings=await attach_input(run.settings, run.environment, self._runtime.home)
            )
        if WORKTREE.get(run.settings) or (run.before and run.before.settings.checkout):
            from treadle.worktrees.feature import prepare_run

            return await prepare_run(self._runtime.home, run)
        return run.settings

    async def prepare_fork(
        self, origin: SessionRow, id: str, at: int | None, settings: RunSettings
    ) -> RunSettings:
        if not origin.settings.checkout:
            return settings
        if subject := SUBJECT.get(origin.settings):
            from treadle.worktrees.feature import move_to_worktree

            return await move_to_worktree(self._runtime.home, id, settings, subject.commit)
        from treadle.undo.fork import prepare_fork

        return await prepare_fork(self._runtime, origin, id, at, settings)

    async def on_move(self, row: SessionRow, old: Path, new: Path) -> Path:
        from treadle.worktrees.feature import relink

        return await asyncio.to_thread(relink, self._runtime.home, row, old, new)

    async def delete(self, id: str) -> None:
        from treadle.cleanup.delete import delete_trial

        await delete_trial(self._runtime, id)

    async def on_stop(self, id: str) -> None:
        from treadle.kernel.process import dismiss_idle
        from treadle.work import trial_id

        await dismiss_idle(self._runtime, id)
        if await self._runtime.db.read(sessions.get, trial_id(id)):
            from treadle.cleanup.delete import stop_merge

            await stop_merge(self._runtime, id)

    async def on_undo(
        self, row: SessionRow, then: State, calls: Sequence[tuple[str, str]], *, redo: bool
    ) -> Sequence[Event]:
        from treadle.kernel.rewind import rewind

        return await rewind(self._runtime, row, then, calls, redo=redo)

    def requeue(self, tx: Tx, row: SessionRow) -> bool:
        from treadle.teams.tables import requeue

        return requeue(tx, row)

    def on_ending(self, tx: Tx, row: SessionRow) -> None:
        if spend.loop_of(row.settings.budget):
            from treadle.loops import queue

            queue.end_run(tx, row)
        if row.kind == TEAM:
            from treadle.teams.tables import end_managed_task

            end_managed_task(tx, row)
        # A failure reaches chat as its alert.
        if row.detached and not row.parent and row.status == "completed":
            from treadle.bots.tables import hold_ending

            hold_ending(tx, row)


def closed_credentials(session: Session) -> set[str]:
    from treadle.sandbox.confinement import closed_credentials

    firing = FIRING.get(session.state.settings)
    # A loop's last command has no sandbox.
    return set() if firing and firing.afterwards else closed_credentials(session)


async def explain_failed_job(session: Session, job: Job, output: str) -> str:
    from treadle.sandbox.host_questions import after_job

    return await after_job(session, job, output)

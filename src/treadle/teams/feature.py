"""The features of a task's own session: its turn, its preflight, and the clean-up at its end."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from treadle.clones import on_fleet
from treadle.core import events as ev
from treadle.core.mail import JobDone, Mail, Say
from treadle.core.next_action import QUESTION, open_jobs
from treadle.goals import checks, protection
from treadle.goals.preflight import Preflight
from treadle.runtime.concurrency import Work
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store import log, mailbox
from treadle.store.database import Stale
from treadle.teams import events
from treadle.teams.executor import Executor
from treadle.teams.final_checks import verify
from treadle.teams.next_action import (
    PLANNING,
    VERIFYING,
    AdvanceStep,
    AskUser,
    BeginStep,
    FinishTask,
    InFlight,
    Move,
    RunPlanner,
    VerifyResult,
    WaitForChange,
    WakePlanner,
    next_action,
)
from treadle.teams.set_aside import reset_task
from treadle.teams.task import Task, fold
from treadle.workspace.worktrees.ignored_sync import remove_spares
from treadle.worktrees.feature import worktree_for


class Team(Feature):
    """Takes the task's turn: asks `next_action`, does that, and asks again."""

    conducts = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._task = Task()
        self._executor = Executor(session, self._task)
        self._work = Work(session.changed)
        # The session's list of its mail lags behind the commits that take from it.
        self._taken: set[int] = set()

    def observe(self, record: ev.Record) -> None:
        fold([record], self._task)

    async def take_turn(self) -> bool:
        session, run = self.session, self.session.state.run
        await self._prepare()
        try:
            while run.needs_reply and not run.closing:
                self._work.collect()
                move = self._next()
                if mail := self._due_mail(move):
                    await self._take(mail)
                else:
                    await self._do(move)
        finally:
            await self._work.cancel()
            await session.settled()
        return True

    async def _prepare(self) -> None:
        session, task = self.session, self._task
        while task.seq < session.state.seq:
            fold(await session.runtime.db.read(log.read, session.id, task.seq), task)
        if self._executor.terms.protect:
            await protection.baseline(session)
        await self._executor.files.open()

    def _next(self) -> Move:
        session = self.session
        live = InFlight(self._work.tasks, session.state.questions, on_fleet(session))
        return next_action(self._task, live)

    async def _do(self, move: Move) -> None:
        session, executor, said = self.session, self._executor, self._task.said
        match move:
            case WakePlanner(closing):
                await executor.wake(closing)
            case AskUser(step):
                await executor.ask(step)
            case BeginStep(step):
                await executor.begin(step)
            case RunPlanner():
                self._work.begin(PLANNING, executor.plan)
            case AdvanceStep(step):
                self._work.begin(step, partial(executor.advance, step))
            case VerifyResult():
                self._work.begin(VERIFYING, partial(verify, session, self._task))
            case WaitForChange():
                with session.idle(self._blocker):
                    while self._is_idle():
                        await session.changed.wait()
            case FinishTask(failure=""):
                await session.commit(ev.Concluded(said))
            case FinishTask(failure):
                await session.commit(ev.Closing("failed", f"{failure}\n\n{said}".strip()))

    def _is_idle(self) -> bool:
        move = self._next()
        halted = self._work.failed or self.session.state.run.closing
        return isinstance(move, WaitForChange) and not (halted or self._due_mail(move))

    def _blocker(self) -> str | None:
        """Returns why the task cannot go on until a person acts. The driver asks at any moment."""
        move, waits = self._next(), self.session.waits
        if not (isinstance(move, WaitForChange) and self._is_idle()):
            return None
        reasons = [waits[name][0]() if name in waits else None for name in self._work.tasks]
        if not all(reasons):
            return None
        limits = (each for each in (move.limit, *reasons) if each and each != QUESTION)
        return next(limits, QUESTION)

    def _due_mail(self, move: Move) -> list[Mail]:
        """Returns texts for the planner, and the endings of seats that have been acted on."""
        awaited, ending = open_jobs(self.session.state), isinstance(move, FinishTask)

        def due(item: Mail) -> bool:
            if isinstance(item.body, Say):
                return ending or not item.body.after
            return isinstance(item.body, JobDone) and item.body.key not in awaited

        return [item for item in self.session.mail if item.id not in self._taken and due(item)]

    async def _take(self, mail: Sequence[Mail]) -> None:
        for item in mail:
            texts = self._in_time(item.body) if isinstance(item.body, Say) else ()
            # Its sender may have taken it back.
            with suppress(Stale):
                await self.session.commit(*texts, also=partial(mailbox.take, mail=[item]))
            self._taken.add(item.id)

    def _in_time(self, say: Say) -> Sequence[ev.Event]:
        """Returns a text's events, unless it brings a decision on a step that has moved on."""
        for order in filter(None, map(events.decision_in, say.notes)):
            each = self._task.steps.get(order.step)
            if not (each and each.takes(order)):
                now = each.stage if each else "out of the plan"
                text = f"{order.step}: too late to {order.action} it, since it is {now}"
                return [events.TASK_EVENT.event(None, text)]
        return say.events()


class TaskCleanup(Feature):
    """Clears away what checks left in the task's worktree, before the run's ending commits it."""

    async def at_ending(self, status: ev.Ending) -> None:
        session, closing = self.session, self.session.state.run.closing
        if not (closing and closing.spare_jobs):
            await checks.forget(session)
            await protection.discard_copies(session)
            if on_fleet(session):
                from treadle.teams.fleet_files import remove_checkouts

                await asyncio.to_thread(remove_checkouts, session)
        await reset_task(session)
        await asyncio.to_thread(remove_spares, worktree_for(session.runtime.home, session.id))


class TaskPreflight(Preflight):
    """Tries the checks for the planner to hear of. What they wrote is never merged."""

    async def tidy(self) -> None:
        await reset_task(self.session)

"""Takes the turn of a task's session: asks `next_action`, does that, and asks again."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from treadle.core import events as ev
from treadle.core.events import Ending
from treadle.core.mail import JobDone, Mail, Say
from treadle.core.next_action import QUESTION, open_jobs
from treadle.goals import checks, protection
from treadle.goals.preflight import Preflight
from treadle.runtime.concurrency import Work
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store import log, mailbox
from treadle.store.database import Stale
from treadle.teams import branches
from treadle.teams import next_action as na
from treadle.teams.executor import Crew
from treadle.teams.task import Task, fold
from treadle.teams.verifier import Verifier
from treadle.workspace.worktrees.ignored_sync import remove_spares
from treadle.worktrees.feature import worktree_for


class Team(Feature):
    conducts = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._task = Task()
        self._crew = Crew(session, self._task)
        self._verifier = Verifier(session, self._task)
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
                if mail := self._due(move):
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
        if self._crew.terms.protect:
            await self._verifier.baseline()

    def _next(self) -> na.Move:
        return na.next_action(self._task, na.Live(self._work.tasks, self.session.state.questions))

    async def _do(self, move: na.Move) -> None:
        session, crew, said = self.session, self._crew, self._task.said
        match move:
            case na.Wake(closing):
                await crew.wake(closing)
            case na.Ask(step):
                await crew.ask(step)
            case na.Begin(step):
                await crew.begin(step)
            case na.Plan():
                self._work.begin(na.PLANNING, crew.plan)
            case na.Advance(step):
                self._work.begin(step, partial(crew.advance, step))
            case na.Verify():
                self._work.begin(na.VERIFYING, self._verifier.verify)
            case na.Wait():
                with session.idle(self._stuck):
                    while self._at_rest():
                        await session.changed.wait()
            case na.Finish(failure=""):
                await session.commit(ev.Concluded(said))
            case na.Finish(failure):
                await session.commit(ev.Closing("failed", f"{failure}\n\n{said}".strip()))

    def _at_rest(self) -> bool:
        move = self._next()
        halted = self._work.failed or self.session.state.run.closing
        return isinstance(move, na.Wait) and not (halted or self._due(move))

    def _stuck(self) -> str | None:
        """Why the task cannot go on until a person acts. The driver asks, at any moment."""
        move, waits = self._next(), self.session.waits
        if not (isinstance(move, na.Wait) and self._at_rest()):
            return None
        reasons = [waits[name][0]() if name in waits else None for name in self._work.tasks]
        if not all(reasons):
            return None
        return next(
            (each for each in (move.limit, *reasons) if each and each != QUESTION), QUESTION
        )

    def _due(self, move: na.Move) -> list[Mail]:
        """Texts for the planner, and the endings of seats that have been acted on."""
        awaited, ending = open_jobs(self.session.state), isinstance(move, na.Finish)

        def due(item: Mail) -> bool:
            if isinstance(item.body, Say):
                return ending or not item.body.after
            return isinstance(item.body, JobDone) and item.body.key not in awaited

        return [item for item in self.session.mail if item.id not in self._taken and due(item)]

    async def _take(self, mail: Sequence[Mail]) -> None:
        for item in mail:
            texts = [item.body.message()] if isinstance(item.body, Say) else []
            # Its sender may have taken it back.
            with suppress(Stale):
                await self.session.commit(*texts, also=partial(mailbox.take, mail=[item]))
            self._taken.add(item.id)


class Tidying(Feature):
    async def at_ending(self, status: Ending) -> None:
        session, closing = self.session, self.session.state.run.closing
        if not (closing and closing.spare_jobs):
            await checks.forget(session)
            await protection.discard_copies(session)
        worktree = worktree_for(session.runtime.home, session.id)
        await asyncio.to_thread(branches.tidy, worktree)
        await asyncio.to_thread(remove_spares, worktree)


class TaskPreflight(Preflight):
    async def tidy(self) -> None:
        session = self.session
        await asyncio.to_thread(branches.tidy, worktree_for(session.runtime.home, session.id))


def features(session: Session) -> list[Feature]:
    return [Team(session)]


def cleanup(session: Session) -> list[Feature]:
    return [Tidying(session)]


def preflight(session: Session) -> list[Feature]:
    return [TaskPreflight(session)]

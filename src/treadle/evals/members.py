"""An evaluation's children: their settings, what their parent does for them, and their scoring."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from treadle.attempts import ATTEMPT_MODELS
from treadle.core import events as ev
from treadle.core.errors import SessionBusy, StoreError
from treadle.core.grant import NO_STEP_LIMIT, Ceiling, Limits, RunSettings
from treadle.core.mail import Mail, Say
from treadle.core.next_action import QUESTION
from treadle.evals.isolation.copies import TaskCopy
from treadle.evals.outcomes import TIMED_OUT
from treadle.evals.plan import TASK_NUMBER
from treadle.evals.results import NOTICE, PATCH
from treadle.evals.task import EvalTask
from treadle.goals import PREFLIGHT
from treadle.jobs.job import Launch
from treadle.jobs.sandbox.layout import Layout
from treadle.runtime import child_runs, questions
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.sessions.settings import check_models
from treadle.settings.options import GOAL, PROTECT, UNTIL, with_model
from treadle.settings.project import project_root
from treadle.store import mailbox
from treadle.store.database import Stale
from treadle.util.files import under
from treadle.workspace.git import GitError

MAX_PATCH_CHARS = 5_000_000
POLL_SECONDS = 1.0
NOBODY_KNOWS = "nobody is here to say, so find out for yourself, and go on"
# How soon a child that waits on a question is looked at again.
ANSWER_SECONDS = 0.5


async def check_variant(environment: RunEnvironment, settings: RunSettings) -> None:
    """Refuses a variant that has a model which cannot be used, or held to its limits."""
    for name in dict.fromkeys(ATTEMPT_MODELS.get(settings) or [settings.model]):
        await check_models(environment, with_model(settings, name))


def child_settings(
    evaluation: RunSettings, own: RunSettings, copy: TaskCopy, task: EvalTask, number: int
) -> RunSettings:
    """Returns `own` for one task: sealed in its copy, asking nobody, and failing at its limits."""
    limits = own.grant.limits
    fails_at = Limits(NO_STEP_LIMIT, limits.tokens, limits.most_usd)
    settings = replace(own, budget=evaluation.budget, delegated=True)
    settings = UNTIL.set(settings, task.until or None)
    settings = GOAL.set(settings, task.goal or None)
    settings = PROTECT.set(settings, task.protect or None)
    settings = TASK_NUMBER.set(settings, number)
    if task.until and own.model:
        settings = replace(settings, options={PREFLIGHT.name: True} | settings.options)
    return copy.settings(task, settings).narrow(Ceiling(never_ask=True, role_limits=fails_at))


class CopyMaker(Feature):
    """The base of the features that make copies, and wait for the children that work in them."""

    conducts = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # The session's list of its mail lags behind the commits that take from it.
        self._taken: set[int] = set()

    def restrict(self, launch: Launch, layout: Layout) -> tuple[Launch, Layout]:
        """Keeps a task's set-up, the only command of this session, from changing the checkout."""
        home, checkout = (
            self.session.runtime.home.resolve(),
            project_root(self.session.cwd.resolve()),
        )
        kept = (at for at in layout.writable if under(at, (home,)) or not under(at, (checkout,)))
        return launch, replace(layout, writable=tuple(kept))

    def texts(self) -> list[Mail]:
        unread = (item for item in self.session.mail if item.id not in self._taken)
        return [item for item in unread if isinstance(item.body, Say)]

    async def refuse(self, text: Mail) -> None:
        note = NOTICE.event(None, "an evaluation takes no messages, so one was dropped")
        # Its sender may have taken it back.
        with suppress(Stale):
            await self.session.commit(note, also=partial(mailbox.take, mail=[text]))
        self._taken.add(text.id)

    async def await_change(self, seconds: float | None = None) -> None:
        """Hands the children's questions back to them, or else waits for any news."""
        session = self.session
        if QUESTION not in session.stuck_jobs.values():
            await session.changed.wait(seconds)
            return
        await session.runtime.db.write(
            questions.answer_all, session.id, NOBODY_KNOWS, lambda it: not it.limit
        )
        await session.changed.wait(ANSWER_SECONDS)


class ScoredRun(Feature):
    """Ends a run whose time is up, whatever it waits for, and keeps its patch."""

    _timer: asyncio.Task[None] | None = None

    async def open(self) -> None:
        state = self.session.state
        if (seconds := state.settings.grant.limits.seconds) and not state.run.closing:
            self._timer = asyncio.create_task(self._stop_after(seconds))

    async def _stop_after(self, allowed: float) -> None:
        session, state = self.session, self.session.state
        # The run's clock stands still while it is parked.
        while state.run.parked or state.run.seconds + time.time() - state.at < allowed:
            await asyncio.sleep(min(POLL_SECONDS, allowed))
        if state.unfinished and not state.run.closing:
            note = TIMED_OUT.event(True, f"the run has had its {allowed:g} s")
            with suppress(StoreError, SessionBusy):
                await session.commit(note, also=lambda tx: child_runs.post_stop(tx, session.id))

    async def at_ending(self, status: ev.Ending) -> None:
        session = self.session
        await self.close()
        # Without a patch, it is scored all the same.
        with suppress(GitError, OSError):
            patch = await asyncio.to_thread(TaskCopy(session.runtime.home, session.id).patch)
            if len(patch) <= MAX_PATCH_CHARS:
                await session.commit(PATCH.event(session.environment.clean_text(patch)))

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()

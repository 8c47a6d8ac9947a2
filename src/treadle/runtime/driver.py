"""Drives one session: asks `next_action`, does that, and asks again."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core import next_action as na
from treadle.core.content import Usage
from treadle.core.errors import SessionBusy, StoreError, TreadleError
from treadle.core.mail import Answer, Change, Mail, Say, Stop
from treadle.runtime import (
    calls,
    changed_credentials,
    child_runs,
    endings,
    fallbacks,
    jobs,
    missing_workspace,
    outages,
    questions,
    repair,
    settings_change,
    turns,
)
from treadle.runtime.concurrency import Work
from treadle.runtime.result import Result
from treadle.runtime.session import Session
from treadle.settings.home import check_disk_space
from treadle.store import mailbox
from treadle.store.database import Stale, Tx
from treadle.store.sessions import Lease


class Driver:
    def __init__(self, session: Session, *, resumed: bool) -> None:
        self.session = session
        # Why the runner had to let go, if it had to.
        self.error: TreadleError | None = None
        self._resumed = resumed
        self._work = Work(session.changed)
        self._watchers = Work(session.changed)
        self._watched: set[str] = set()
        self._closing = False
        self._parent: tuple[Session, str] | None = None
        self._letting_go = False
        self._pausing = False
        self._parked_for: str | None = None
        # Its position in the queue is that of its arrival.
        session.runtime.slots.ask(session.changed)
        self.task = asyncio.create_task(self._hold())

    async def left(self) -> None:
        """Returns when the runner no longer holds the session. Cancelling it changes nothing."""
        await asyncio.wait([self.task])

    def result(self) -> Result:
        """How the run stood when the runner left it."""
        result = self.session.result or Result(self.session.id, "interrupted", "", Usage())
        return replace(result, status="failed", text=str(self.error)) if self.error else result

    def let_go(self) -> None:
        """Stops driving. Commands go on, and any runner can resume the run."""
        self._letting_go = True
        self.session.changed.fire()

    def pause(self) -> None:
        """Lets go as soon as that leaves no call with an unknown outcome."""
        self._pausing = True
        self.session.changed.fire()

    @property
    def awaits_provider(self) -> bool:
        """Nothing of the run can go on until an outage has passed."""
        return self._parked_for == na.OUTAGE

    @property
    def _is_watched(self) -> bool:
        """Whether the session stays in the runner while it is parked."""
        return bool(self._parent if self.session.row.parent else self.session.environment.attended)

    def report_to(self, parent: Session | None, job: str) -> None:
        """Sets the parent that watches. Meanwhile a parked child waits in the runner."""
        self._tell_parent(None)
        self._parent = (parent, job) if parent else None
        self.session.changed.fire()

    async def _hold(self) -> None:
        session = self.session
        try:
            session.state = await repair.load(session.runtime.db, Lease(session.id, session.epoch))
            if self._resumed and not session.state.run.parked:
                await session.commit(ev.Resumed())
            while not (session.result or self._letting_go):
                await self._guarded_advance()
        except TreadleError as error:
            self.error = error
        except Exception as error:
            self.error = TreadleError(f"Treadle itself failed: {error!r}", "Please report this.")
            self.error.__cause__ = error
        finally:
            await self._wind_down()

    async def _guarded_advance(self) -> None:
        """Advances, and ends the run at a feature's fault. The store's or the disk's cannot."""
        try:
            self._work.collect()
            self._watchers.collect()
            await self._advance()
        except Stale:
            self.session.mail_is_stale = True
        except Exception as error:
            if self.session.state.run.closing or isinstance(error, StoreError | SessionBusy):
                raise
            check_disk_space(self.session.runtime.home)
            # The next version, or the folder's return, mends what either has caused.
            if self.session.runtime.is_outdated():
                return self.let_go() if self._pausing else self.pause()
            if missing_workspace.fault_of(self.session):
                return await self.session.changed.wait(missing_workspace.POLL_SECONDS)
            text = str(error) if isinstance(error, TreadleError) else f"Treadle failed: {error!r}"
            await self._halt()
            await self.session.commit(fallbacks.provider_failure(text, self.session.state))
        return None

    async def _advance(self) -> None:
        session, state = self.session, self.session.state
        if session.mail_is_stale:
            return await session.fetch_mail()
        if state.run.closing and not self._closing:
            return await self._begin_closing()
        if outages.is_over(state):
            return await outages.end(session)
        self._pausing = self._pausing or session.runtime.is_outdated()
        gone = None if state.run.closing else missing_workspace.fault_of(session)
        lacking = bool(changed_credentials.lacking(session))
        held_back = state.run.closing or self._pausing or gone or lacking
        if not (session.feature_set.ready or self._work.tasks or held_back):
            self._work.begin(na.TURN, session.feature_set.open)
        session.feature_set.follow_settings()
        decision = na.next_action(state, session.mail, self._live(lacking))
        if not isinstance(decision, na.Take):
            if self._pausing:
                return await self._pause()
            if gone and not isinstance(decision, na.Done):
                return await self._await_workspace(gone)
            if missing_workspace.GONE.get(state):
                return await session.commit(missing_workspace.GONE.event(None))
            if outdated := changed_credentials.outdated_question(session):
                return await changed_credentials.withdraw(session, outdated)
        if not isinstance(decision, na.Take | na.AskLimit) and (state.run.closing or not lacking):
            self._watch_jobs()
        self._parked_for = decision.reason if isinstance(decision, na.Park) else None
        self._tell_parent(self._parked_for)
        if await self._acquire_slot(decision):
            await self._do(decision)
        return None

    async def _do(self, decision: na.Decision) -> None:
        session, state = self.session, self.session.state
        match decision:
            case na.Take(Mail(body=Change() as change) as item):
                await settings_change.apply(session, item, change)
            case na.Take(item):
                await self._take(item)
            case na.Deliver(mail):
                said = (item.body for item in mail if isinstance(item.body, Say))
                texts = [event for say in said for event in say.events()]
                await self._consume(mail, [*jobs.told_endings(state, mail), *texts])
            case na.AskModel(wrap_up):
                ask = partial(turns.ask_model, session, wrap_up)
                self._work.begin(na.TURN, partial(outages.take_step, session, ask))
                await self._wait(na.deadline_of(state, time.time()))
            case na.RunCalls(ids):
                for id in ids:
                    self._work.begin(id, partial(calls.perform, session, state.calls[id]))
                await self._wait(na.deadline_of(state, time.time()))
            case na.AskLimit(limit):
                await self._halt_at(limit)
            case na.Wait(until):
                await self._wait(until)
            case na.Park():
                await self._park(decision)
            case na.Fail(text):
                await session.commit(ev.Closing("failed", text))
            case na.Finish():
                self._work.begin(na.TURN, partial(endings.finish, session))
            case na.Close():
                self._work.begin(na.TURN, partial(endings.close, session))
            case na.Done():
                self.let_go()

    async def _wait(self, until: float | None) -> None:
        """Waits for a change, which is also all that is left to do once a step's work has begun."""
        await self.session.changed.wait(None if until is None else until - time.time())

    def _live(self, lacks_credentials: bool) -> na.Live:
        session = self.session
        working = {}
        for name in self._work.tasks:
            reasons = [stuck() for stuck in session.waits.get(name, ())]
            # An attempt during an outage may itself get stuck, as on a limit.
            first = min(reasons, key=lambda reason: reason == na.OUTAGE, default=None)
            working[name] = first if all(reasons) else None
        feature_set = session.feature_set
        about = (
            session.stuck_jobs,
            feature_set.concurrent,
            feature_set.conducted,
            lacks_credentials,
        )
        return na.Live(time.time(), working, *about)

    async def _acquire_slot(self, decision: na.Decision) -> bool:
        """Keeps the slot and the recorded status in line with the decision. False: decide again."""
        session, slots = self.session, self.session.runtime.slots
        parked = session.state.run.parked
        if isinstance(decision, na.AskModel | na.RunCalls | na.Finish):
            if not slots.ask(session.changed):
                queued = ev.Parked("queued")
                await (session.changed.wait() if parked == "queued" else session.commit(queued))
                return False
        elif isinstance(decision, na.Wait | na.Park):
            # A session that only waits gives way, or a full runner could never run its children.
            if all(name in session.waits for name in self._work.tasks):
                slots.give_up(session.changed)
            unmoved = na.open_limit(session.state) or not session.feature_set.ready
            if isinstance(decision, na.Park) or unmoved:
                return True
        else:
            return True
        if parked:
            await session.commit(ev.Resumed())
        return not parked

    async def _take(self, item: Mail) -> None:
        state, body = self.session.state, item.body
        events: list[ev.Event] = []
        if isinstance(body, Answer):
            asked = state.questions.get(body.question)
            if asked and asked.limit == na.CREDENTIALS and body.answer == questions.ALLOW:
                await self._halt()
                await changed_credentials.accept(self.session, asked)
            events = questions.events_for(body, state)
        elif isinstance(body, Stop) and body.run == state.run.number:
            closing = state.run.closing
            if closing is None or (closing.spare_jobs and not body.spare_jobs):
                # No call may add a question or an intent after the closing.
                await self._halt()
                if self.session.result:
                    return
                events, self._closing = [ev.Closing("stopped", spare_jobs=body.spare_jobs)], False
        await self._consume([item], events)

    async def _consume(self, mail: Sequence[Mail], events: list[ev.Event]) -> None:
        await self.session.commit(*events, also=lambda tx: mailbox.take(tx, mail))

    async def _halt(self) -> None:
        await self._work.cancel()
        await self.session.settled()

    async def _begin_closing(self) -> None:
        session, closing = self.session, self.session.state.run.closing
        self._closing = True
        await self._halt()
        # A watcher's failure may be why the run closes, and closing needs every job's ending.
        self._watched &= self._watchers.tasks.keys()
        if closing and not closing.spare_jobs:
            for job in na.open_jobs(session.state).values():
                if job.started.kind == "agent":
                    child = child_runs.session_of(job.started)
                    await session.runtime.db.write(child_runs.post_stop, child)

    async def _halt_at(self, limit: str) -> None:
        """Parks the whole tree at a limit. Calls that could not be picked up again finish first."""
        session = self.session
        if self._inner_call_must_finish():
            return await session.changed.wait()
        await self._drop_recoverable_work()
        if session.result:
            return None
        # After this commit, every child that a watcher was about to adopt has its driver.
        settings = session.state.settings
        lifted = settings_change.event_for(settings, Change(options={na.PAUSED: None}))
        if limit == na.CREDENTIALS:
            asked = changed_credentials.question(session)
        else:
            asked = questions.limit_reached(limit, settings)
        await session.commit(*filter(None, [lifted]), asked)
        return await session.runtime.pause_children(session.id)

    async def _await_workspace(self, fault: str) -> None:
        """Parks the tree as a limit does, with no question: the folder's return is the answer."""
        session, calls = self.session, self.session.state.calls
        if not self._inner_call_must_finish():
            await self._drop_recoverable_work()
            # Those that the guard holds up have done nothing yet.
            held = [id for id in self._work.tasks if id in session.waits and not calls[id].intent]
            await self._work.cancel(held)
        if session.result:
            return None
        if self._work.tasks:
            return await session.changed.wait(missing_workspace.POLL_SECONDS)
        session.runtime.slots.give_up(session.changed)
        if self._parent:
            self._parent[0].changed.fire()
        await session.runtime.pause_children(session.id)
        return await missing_workspace.park(session, fault, stays=self._is_watched)

    async def _pause(self) -> None:
        if self._inner_call_must_finish():
            await self.session.changed.wait()
        elif self._watchers.tasks or self._recoverable_work():
            await self._drop_recoverable_work()
        elif self._work.tasks:
            await self.session.changed.wait()
        else:
            self.let_go()

    def _inner_call_must_finish(self) -> bool:
        """Whether dropping the call around an inner call would leave that one's outcome unknown."""
        known = self.session.feature_set.known
        return any(
            call.inner
            and call.inner.outer in self._work.tasks
            and call.intent
            and call.result is None
            and not (call.question and call.answer is None)
            and not getattr(known.get(call.call.name), "recoverable", False)
            for call in self.session.state.calls.values()
        )

    def _recoverable_work(self) -> list[str]:
        calls, known = self.session.state.calls, self.session.feature_set.known
        return [
            name
            for name in self._work.tasks
            if name not in calls or getattr(known.get(calls[name].call.name), "recoverable", False)
        ]

    async def _drop_recoverable_work(self) -> None:
        await self._work.cancel(self._recoverable_work())
        await self._watchers.cancel()
        self._watched.clear()
        await self.session.settled()

    async def _park(self, decision: na.Park) -> None:
        session = self.session
        events = child_runs.parking(session, decision)
        if self._is_watched or decision.reason == na.OUTAGE:
            return await (session.commit(*events) if events else session.changed.wait())

        def no_answer_on_its_way(tx: Tx) -> None:
            if driven.intersection(mailbox.awaiting_answer_delivery(tx, session.id)):
                raise Stale
            if still_stuck:
                still_stuck(tx)

        driven, relatives = set(session.runtime.drivers), session.runtime.relatives
        still_stuck = relatives.still_stuck(session.id) if relatives else None
        return await session.leave(*events, also=no_answer_on_its_way)

    def _watch_jobs(self) -> None:
        if na.open_limit(self.session.state):
            return
        for key, job in na.open_jobs(self.session.state).items():
            if key not in self._watched:
                self._watched.add(key)
                self._watchers.begin(key, partial(jobs.watch, self.session, job.started))

    def _tell_parent(self, reason: str | None) -> None:
        if self._parent:
            parent, job = self._parent
            parent.set_stuck(job, reason)

    async def _wind_down(self) -> None:
        session = self.session
        await self._work.cancel()
        await self._watchers.cancel()
        await session.settled()
        session.runtime.slots.give_up(session.changed)
        if not session.result:
            await session.let_go()
        await session.feature_set.close()

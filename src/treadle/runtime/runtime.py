"""Drives many sessions on one event loop: takes their leases, and brings them their mail."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from treadle.core.errors import SessionBusy, StoreError
from treadle.core.events import Record
from treadle.jobs.job import Job
from treadle.runtime.child_runs import top_of
from treadle.runtime.driver import Driver
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.feed import Feed
from treadle.runtime.lifecycle import Lifecycle
from treadle.runtime.session import FeatureSource, Session, SessionRunner
from treadle.store import mailbox, sessions, spend
from treadle.store.database import Database, Tx
from treadle.store.sessions import Lease, SessionRow


class Runtime(SessionRunner):
    def __init__(
        self,
        home: Path,
        db: Database,
        env: Mapping[str, str],
        capacity: int,
        *,
        features: FeatureSource,
        take_lease: Callable[[Tx, str, str], Lease],
        lifecycle: Callable[["Runtime"], Lifecycle],
        closed_credentials: Callable[[Session], Collection[str]],
        explain_failed_job: Callable[[Session, Job, str], Awaitable[str]],
    ) -> None:
        super().__init__(home, db, env, capacity)
        self.features = features
        # Asked of a root session. If not, this runner can start a run, but lets go at once.
        self.may_drive: Callable[[SessionRow], bool] = lambda root: not root.fleet
        self._take_lease = take_lease
        self.lifecycle = lifecycle(self)
        self.closed_credentials = closed_credentials
        self.explain_failed_job = explain_failed_job
        self.drivers: dict[str, Driver] = {}
        self._to_cancel: dict[asyncio.Event, asyncio.Task[Any]] = {}
        self._mail_check: asyncio.Task[None] | None = None
        self._mail_unchecked = False
        db.on_change = self._on_change

    @staticmethod
    def of(session: Session) -> "Runtime":
        """A session's whole runtime, for the few that start or steer other sessions from it."""
        assert isinstance(session.runtime, Runtime)
        return session.runtime

    async def drive(
        self,
        environment: RunEnvironment,
        find: Callable[[Tx], SessionRow | None],
        begin: Callable[[Tx, Lease, SessionRow], object] = lambda tx, lease, row: None,
    ) -> Driver | None:
        """Takes a session's lease and drives its run. Every start and every resume comes here.

        `find` returns the session, which it may have made, or None if there is nothing to do. Then
        `begin` is given that and the lease, and leaves a run unfinished. All this is one commit.
        """

        def lease_and_begin(tx: Tx) -> tuple[SessionRow, Lease, bool] | None:
            if (before := find(tx)) is None:
                return None
            lease = self._take_lease(tx, before.id, self.db.holder)
            begin(tx, lease, before)
            row = sessions.find(tx, before.id)
            # A run that is only being stopped makes no request, and still reports what it spent.
            spend.settle_orphans(tx, row.settings.budget)
            return row, lease, row.run == before.run

        async def take() -> Driver | None:
            if (taken := await self.db.write(lease_and_begin)) is None:
                return None
            row, lease, resumed = taken
            driver = Driver(Session(self, row, lease, environment), resumed=resumed)
            self.drivers[driver.session.id] = driver
            self._tasks.add(driver.task)
            driver.task.add_done_callback(lambda _: self._forget(driver))
            if self._closing or not self.may_drive(driver.session.row):
                driver.let_go()
            return driver

        # A lease that was taken must get its driver, whatever becomes of the caller.
        return await asyncio.shield(self.spawn(take()))

    async def adopt(self, id: str, environment: RunEnvironment) -> Driver | None:
        if (driver := self.drivers.get(id)) and not driver.session.result:
            return driver

        def unfinished(tx: Tx) -> SessionRow | None:
            if (row := sessions.find(tx, id)).finished:
                return None
            if (row.parent and row.fleet) or not self.may_drive(sessions.find(tx, row.root)):
                raise SessionBusy(f"session {id} is for another kind of runner to drive")
            return row

        return await self.drive(environment, unfinished)

    async def pause_children(self, parent: str) -> None:
        prefix = parent + sessions.CHILD_MARK

        def goes_with_it(id: str) -> bool:
            return id.startswith(prefix) and not top_of(self, id).startswith(prefix)

        while below := [driver for id, driver in self.drivers.items() if goes_with_it(id)]:
            for driver in below:
                driver.pause()
            await asyncio.wait([driver.task for driver in below])

    async def follow(
        self, top: str, after: int, until: asyncio.Future[Any] | None = None, rest: float = 0
    ) -> AsyncGenerator[Record, None]:
        """The events of a session after `after`, and those of its descendants since then."""
        feed, root = Feed(self.db, top, after, rest), sessions.root_of(top)

        def end(_: object) -> None:
            if root not in self.drivers:
                feed.nudge()
            feed.end()

        self._feeds.setdefault(root, set()).add(feed)
        if until:
            until.add_done_callback(end)
        try:
            async for record in feed.records():
                yield record
        finally:
            if until:
                until.remove_done_callback(end)
            self._feeds[root].discard(feed)
            if not self._feeds[root]:
                del self._feeds[root]

    @contextmanager
    def cancelled_on_close(self) -> Iterator[None]:
        """For work that nobody resumes, and that needs the runtime in order to clear up.

        `close` first cancels the current task, and waits for the end of the block.
        """
        task, ended = asyncio.current_task(), asyncio.Event()
        assert task
        self._to_cancel[ended] = task
        try:
            yield
        finally:
            del self._to_cancel[ended]
            ended.set()

    async def close(self) -> None:
        """Lets go of every session. Their commands go on."""
        for ended, task in list(self._to_cancel.items()):
            if not (ended.is_set() or task.cancelling()):
                task.cancel()
            await ended.wait()
        self.db.on_change = None
        for driver in self.drivers.values():
            driver.let_go()
        await super().close()

    def _forget(self, driver: Driver) -> None:
        self._tasks.discard(driver.task)
        if self.drivers.get(driver.session.id) is driver:
            del self.drivers[driver.session.id]
        self.store_changed.fire()

    def _on_change(self) -> None:
        self.store_changed.fire()
        for root in self._feeds:
            if root not in self.drivers:
                self.nudge(root)
        self._mail_unchecked = True
        if self.drivers and (self._mail_check is None or self._mail_check.done()):
            self._mail_check = self.spawn(self._check_mail())

    async def _check_mail(self) -> None:
        """Tells each session that this runner holds of new mail, with one query for all."""
        while self._mail_unchecked:
            self._mail_unchecked = False
            # Each driver meets a broken store for itself, and reports it.
            with suppress(StoreError):
                pending = await self.db.read(mailbox.pending_ids_held_by, self.db.holder)
                for id, driver in self.drivers.items():
                    if id in pending or driver.session.mail:
                        driver.session.compare_mail(pending.get(id, set()))

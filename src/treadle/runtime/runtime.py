"""Drives many sessions on one event loop: takes their leases, and brings them their mail."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import SessionBusy, StoreError
from treadle.jobs.job import Job
from treadle.runtime.driver import Driver
from treadle.runtime.environment import Place
from treadle.runtime.lifecycle import Lifecycle
from treadle.runtime.session import FeatureSource, Session, SessionRunner
from treadle.store import mailbox, sessions, spend
from treadle.store.database import Database, Tx
from treadle.store.sessions import Lease, SessionRow

# Takes a session's lease for this runner, and leaves the session with an unfinished run.
Claim = Callable[[Tx], Lease | None]


class Runtime(SessionRunner):
    def __init__(
        self,
        home: Path,
        db: Database,
        env: Mapping[str, str],
        capacity: int,
        *,
        features: FeatureSource,
        may_drive: Callable[[SessionRow], bool],
        take_lease: Callable[[Tx, str, str], Lease],
        lifecycle: Callable[["Runtime"], Lifecycle],
        closed_credentials: Callable[[Session], Collection[str]],
        explain_failed_job: Callable[[Session, Job, str], Awaitable[str]],
    ) -> None:
        super().__init__(home, db, env, capacity)
        self.features = features
        # Asked of a root session. If not, this runner can commit a claim, but lets go at once.
        self.may_drive = may_drive
        self._take_lease = take_lease
        self.lifecycle = lifecycle(self)
        self.closed_credentials = closed_credentials
        self.explain_failed_job = explain_failed_job
        self.drivers: dict[str, Driver] = {}
        self._mail_check: asyncio.Task[None] | None = None
        self._mail_unchecked = False
        db.on_change = self._on_change

    @staticmethod
    def of(session: Session) -> "Runtime":
        """A session's whole runtime, for the few that start or steer other sessions from it."""
        assert isinstance(session.runtime, Runtime)
        return session.runtime

    def drives(self, session: str) -> bool:
        return session in self.drivers

    async def drive(self, claim: Claim, place: Place, *, resumed: bool) -> Driver | None:
        """Commits `claim` and drives the session that it leased, if any."""

        def claimed(tx: Tx) -> tuple[SessionRow, Lease] | None:
            if (lease := claim(tx)) is None:
                return None
            row = sessions.find(tx, lease.session)
            # A run that is only being stopped makes no request, and still reports what it spent.
            spend.settle_orphans(tx, row.settings.budget)
            return row, lease

        async def take() -> Driver | None:
            if (taken := await self.db.write(claimed)) is None:
                return None
            driver = Driver(Session(self, *taken, place), resumed=resumed)
            self.drivers[driver.session.id] = driver
            self._tasks.add(driver.task)
            driver.task.add_done_callback(lambda _: self._forget(driver))
            if self._closing or not self.may_drive(driver.session.row):
                driver.let_go()
            return driver

        # A lease that was taken must get its driver, whatever becomes of the caller.
        return await asyncio.shield(self.spawn(take()))

    async def adopt(self, id: str, place: Place) -> Driver | None:
        if (driver := self.drivers.get(id)) and not driver.session.result:
            return driver
        holder = self.db.holder

        def claim(tx: Tx) -> Lease | None:
            if sessions.find(tx, id).finished:
                return None
            if not self.may_drive(sessions.find(tx, sessions.root_of(id))):
                raise SessionBusy(f"session {id} is for another kind of runner to drive")
            return self._take_lease(tx, id, holder)

        return await self.drive(claim, place, resumed=True)

    async def pause_children(self, parent: str) -> None:
        prefix = parent + sessions.CHILD_MARK
        while below := [driver for id, driver in self.drivers.items() if id.startswith(prefix)]:
            for driver in below:
                driver.pause()
            await asyncio.wait([driver.task for driver in below])

    async def close(self) -> None:
        """Lets go of every session. Their commands go on."""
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
        """One query serves every session that this runner holds."""
        while self._mail_unchecked:
            self._mail_unchecked = False
            # Each driver meets a broken store for itself, and reports it.
            with suppress(StoreError):
                pending = await self.db.read(mailbox.pending_ids_held_by, self.db.holder)
                for id, driver in self.drivers.items():
                    if id in pending or driver.session.mail:
                        driver.session.compare_mail(pending.get(id, set()))

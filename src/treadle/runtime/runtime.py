"""Holds many sessions on one event loop, with one store, one fork helper and shared connections."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from treadle.core.errors import SessionBusy, StoreError
from treadle.core.events import Record
from treadle.jobs.keepers import Keepers
from treadle.models.catalog import Models
from treadle.runtime.concurrency import Signal, Slots
from treadle.runtime.driver import Driver
from treadle.runtime.environment import Place
from treadle.runtime.feature import FeatureSource
from treadle.runtime.feed import Feed
from treadle.runtime.secrets import Secrets
from treadle.runtime.session import Session
from treadle.settings import config, plugins
from treadle.settings.project import levels
from treadle.store import mailbox, sessions, spend
from treadle.store.database import SECRET_VARIABLES, URL_VARIABLE, Database, Tx
from treadle.store.sessions import Lease, SessionRow
from treadle.tools.base import Tool

T = TypeVar("T")
# Takes a session's lease for this runner, and leaves the session with an unfinished run.
Claim = Callable[[Tx], Lease | None]
RELEASE_RETRY_SECONDS = 0.25


class Runtime:
    def __init__(
        self,
        home: Path,
        db: Database,
        env: Mapping[str, str],
        capacity: int,
        *,
        features: FeatureSource,
        may_drive: Callable[[SessionRow], bool],
        on_ending: Callable[[Tx, SessionRow], None],
    ) -> None:
        self.home = home
        self.db = db
        self.env = env
        self.features = features
        # Asked of a root session. If not, this runner can commit a claim, but lets go at once.
        self.may_drive = may_drive
        # Joins the commit of every ending, even that of a run whose features could not open.
        self.on_ending = on_ending
        # Whether another version has been installed under this process, which then hands over.
        self.is_outdated: Callable[[], bool] = lambda: False
        self.keepers = Keepers(home / "jobs")
        self.slots = Slots(capacity)
        self.drivers: dict[str, Driver] = {}
        # Fires when another process has committed, or mail has been posted.
        self.store_changed = Signal()
        self.budget_changed = Signal()
        self._feeds: dict[str, set[Feed]] = {}
        self._models: dict[bytes, Models] = {}
        self._secrets: dict[tuple[object, ...], Secrets] = {}
        self._shared: dict[Callable[..., Any], Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._mail_check: asyncio.Task[None] | None = None
        self._mail_unchecked = False
        self._closing = False
        db.on_change = self._on_change

    def place(
        self,
        cwd: Path | None,
        env: Mapping[str, str] | None = None,
        extra_tools: Sequence[Tool[Any]] = (),
        attended: bool = False,
    ) -> Place:
        """The config is read anew for each run. Runs that agree on it share their providers.

        With no directory, no config is read.
        """
        loaded = config.load(self.home, cwd) if cwd else config.Config({}, {})
        providers = plugins.providers(loaded.plugins, loaded.providers)
        # With SQLite, PGPASSWORD is the project's, and a credential like any other.
        other_keys = list(SECRET_VARIABLES) if self.env.get(URL_VARIABLE) else []
        other_keys += [loaded.search.key_env] if loaded.search else []
        other_keys += loaded.chat.secret_variables
        key = msgspec.json.encode([providers, other_keys, ascii(env)], order="deterministic")
        env = self.env if env is None else env
        if key not in self._models:
            self._models[key] = Models(providers, env, other_keys=other_keys)
        if (sources := (cwd, *env.items())) not in self._secrets:
            self._secrets[sources] = Secrets(env, levels(cwd) if cwd else ())
        return Place(loaded, env, self._models[key], self._secrets[sources], extra_tools, attended)

    def shared(self, make: Callable[["Runtime"], T]) -> T:
        """What a feature keeps for all sessions. It is made once, and needs an async `close`."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]  # type: ignore[no-any-return]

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
        """Drives a session's unfinished run, if it has one."""
        if (driver := self.drivers.get(id)) and not driver.session.result:
            return driver
        holder = self.db.holder

        def claim(tx: Tx) -> Lease | None:
            if sessions.find(tx, id).finished:
                return None
            if not self.may_drive(sessions.find(tx, sessions.root_of(id))):
                raise SessionBusy(f"session {id} is for another kind of runner to drive")
            return sessions.acquire(tx, id, holder)

        return await self.drive(claim, place, resumed=True)

    async def pause_children(self, parent: str) -> None:
        """Returns when this runner drives none of a session's descendants."""
        prefix = parent + sessions.CHILD_MARK
        while below := [driver for id, driver in self.drivers.items() if id.startswith(prefix)]:
            for driver in below:
                driver.pause()
            await asyncio.wait([driver.task for driver in below])

    async def release_when_possible(self, lease: Lease) -> None:
        """Until then no runner, not even this one, can resume the session. Closing frees it too."""
        while not self._closing:
            with suppress(StoreError):
                await self.db.write(sessions.release, lease)
                return self.store_changed.fire()
            await asyncio.sleep(RELEASE_RETRY_SECONDS)
        return None

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A short task that `close` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def publish(self, position: int, record: Record) -> None:
        for feed in self._feeds.get(sessions.root_of(record.session), ()):
            feed.offer(position, record)

    def nudge(self, session: str) -> None:
        """Has its followers look in the store, for events that no driver of ours committed."""
        for feed in self._feeds.get(sessions.root_of(session), ()):
            feed.nudge()

    async def follow(
        self, top: str, after: int, until: asyncio.Future[Any] | None = None
    ) -> AsyncGenerator[Record, None]:
        """The events of a session after `after`, and those of its descendants since then."""
        feed, root = Feed(self.db, top, after), sessions.root_of(top)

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

    async def close(self) -> None:
        """Lets go of every session. Their commands go on."""
        self._closing = True
        self.db.on_change = None
        for driver in self.drivers.values():
            driver.let_go()
        while self._tasks:
            await asyncio.wait(self._tasks)
        for closeable in (*self._shared.values(), *self._models.values(), self.keepers, self.db):
            await closeable.close()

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

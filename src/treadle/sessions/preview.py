"""The tools and the system prompt that a session has, or that its next run would have."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from treadle.core.events import Event, Record, RunStarted
from treadle.core.grant import RunSettings
from treadle.core.state import apply
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.sessions import lease
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow

# No session can have this id.
UNBORN = "(preview)"


class PreviewSession(Session):
    """Its features open as they would for a run, and nothing is stored or shown."""

    async def commit(self, *events: Event, also: Callable[[Tx], object] | None = None) -> None:
        for event in events:
            apply(self.state, Record(self.id, self.state.seq + 1, time.time(), event))

    def show(self, event: Event) -> None:
        pass


async def preview_session(
    runtime: Runtime, row: SessionRow | None, settings: RunSettings, environment: RunEnvironment
) -> Session:
    """Returns the session as it runs, or else a preview of its next run, with its tools built."""
    if row and (driver := runtime.drivers.get(row.id)) and driver.session.feature_set.ready:
        return driver.session
    if row:
        settings = replace(settings, cwd=row.settings.cwd, checkout=row.settings.checkout)
    # Hooks add nothing that the model sees, and opening them runs commands.
    environment = replace(environment, config=replace(environment.config, hooks=()))
    shape = row or await runtime.db.write(_unborn, settings)
    session = PreviewSession(runtime, shape, Lease(UNBORN, 0), environment)
    if row:
        session.state = await runtime.db.read(log.load, row.id)
    if not session.state.unfinished:
        await session.commit(RunStarted(settings))
    try:
        await session.feature_set.open()
    finally:
        await session.feature_set.close()
    return session


def _unborn(tx: Tx, settings: RunSettings) -> SessionRow:
    """The row that a new session would have. No other transaction ever sees it."""
    sessions.create(tx, UNBORN, "chat", "")
    lease.append(tx, UNBORN, RunStarted(settings))
    row = sessions.find(tx, UNBORN)
    log.delete(tx, UNBORN)
    return row

"""Has the workspace recorded around each of a run's effects, for `diff` and `undo`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from treadle.core import events as ev
from treadle.core.grant import Action
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.tools.base import Outcome
from treadle.undo.protection import LargeFiles
from treadle.undo.recorder import Recorder, effect_name, take
from treadle.workspace import snapshots

# Long enough for the request to have left. A reply that comes sooner would gain nothing.
WARM_UP_AFTER_SECONDS = 0.1


async def tree_hash(session: Session) -> str:
    """Returns the id of the workspace's tree as it is now. May raise `GitError` or `OSError`."""
    store = await asyncio.to_thread(snapshots.store_for, session.runtime.home, session.cwd)
    return (await take(session, store)).tree


@asynccontextmanager
async def recording(
    session: Session, name: str, key: str = "", *, prepares: bool = False
) -> AsyncIterator[None]:
    """Records an effect that is no call, such as a check. `key` names its job, if it has one.

    One that is cut off may still be at work, so it stays open for the next runner or the ending.
    """
    feature = _undo_feature(session)
    if feature and feature.records:
        await feature.recorder.begin(effect_name(session, name), key, prepares=prepares)
    guards = [each for each in session.feature_set.features if isinstance(each, LargeFiles)]
    for guard in guards:
        await guard.begin(name)
    yield
    if feature:
        await feature.recorder.end(effect_name(session, name))
    for guard in guards:
        await guard.end(name)


def _undo_feature(session: Session) -> "UndoFeature | None":
    features = session.feature_set.features
    return next((each for each in features if isinstance(each, UndoFeature)), None)


class UndoFeature(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._own = Recorder(session)
        self._warm_up: asyncio.Task[None] | None = None

    @property
    def recorder(self) -> Recorder:
        """The session's recorder, or its parent's if they share a directory."""
        session = self.session
        driver = session.runtime.drivers.get(session.row.parent or "")
        shared = driver and driver.session.state.unfinished and driver.session.cwd == session.cwd
        parents = _undo_feature(driver.session) if driver and shared else None
        return parents.recorder if parents else self._own

    @property
    def records(self) -> bool:
        return self.session.state.settings.grant.mode != "read-only"

    async def open(self) -> None:
        if self.session.state.unfinished:
            await self._own.resume()

    async def effect_begins(self, intent: ev.Intent) -> None:
        if self.records:
            action = intent.action
            key = "" if action.command is None else intent.key
            await self.recorder.begin(effect_name(self.session, intent.call), key, action.changes)

    async def effect_ends(self, intent: ev.Intent) -> None:
        await self.recorder.end(effect_name(self.session, intent.call))

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        if action.confined:
            await self.recorder.follow_branch()
        return outcome

    def observe(self, record: ev.Record) -> None:
        if isinstance(record.event, ev.Parked):
            self.recorder.parked(self.session)
        elif isinstance(record.event, ev.ContextStarted) and not self._warm_up:
            # The first request follows this event.
            self._warm_up = asyncio.create_task(self._warm_up_while_the_model_works())

    async def _warm_up_while_the_model_works(self) -> None:
        await asyncio.sleep(WARM_UP_AFTER_SECONDS)
        if self.records and self.recorder is self._own:
            await self._own.warm_up()

    async def at_ending(self, status: ev.Ending) -> None:
        await self.close()
        await self._own.finish()

    async def close(self) -> None:
        if self._warm_up:
            self._warm_up.cancel()

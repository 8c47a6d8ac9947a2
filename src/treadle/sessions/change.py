"""Changes a session's settings, whether it is live, parked, finished or another process's."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.errors import SessionBusy, UsageError
from treadle.core.grant import Limits, RunSettings, strictest
from treadle.core.mail import Change
from treadle.runtime import budget, settings_change
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease
from treadle.sessions.fork import check_unused
from treadle.sessions.steer import HOLDER_SECONDS, environment_of
from treadle.settings.acp import is_agent
from treadle.store import mailbox, search, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow

# How long the caller waits to see a live run take the change. It is stored either way.
PATIENCE_SECONDS = 2.0


class Adjusted(NamedTuple):
    settings: RunSettings
    # False while the change still waits in the mailbox.
    taken: bool


async def adjust(
    runtime: Runtime, session: str, change: Change, environment: RunEnvironment | None = None
) -> Adjusted:
    """Changes the settings, for the next run too. A request in flight finishes as it began."""
    row = await runtime.db.read(sessions.find, session)
    wanted = settings_change.changed(row.settings, change)
    widens = change.mode and strictest(change.mode, row.settings.grant.mode) != change.mode
    if row.parent and (widens or change.plan is not None):
        raise UsageError(f"{row.id} is a child session, so its mode can only be tightened")
    # Tightening a mode must not depend on this process having the model's key.
    if change.model or change.tier or is_agent(wanted.model):
        # Limits and goals ended with their run.
        bare = replace(wanted.with_limits(Limits()), options={})
        environment = environment or environment_of(runtime, row)
        await budget.check_model(environment, bare if row.finished else wanted)
    key = f"change:{mailbox.new_key()}"
    await runtime.db.write(_post, row.id, change, key)

    async def taken() -> bool:
        return await runtime.db.read(mailbox.state_of, row.id, key) != "pending"

    with suppress(TimeoutError):
        async with asyncio.timeout(0 if change.reload else PATIENCE_SECONDS):
            while not await taken():
                await runtime.store_changed.wait(HOLDER_SECONDS / 10)
    return Adjusted(wanted, await taken())


def _post(tx: Tx, id: str, change: Change, key: str) -> None:
    row = sessions.find(tx, id)
    if row.held and row.finished:
        raise SessionBusy(f"session {id} is being compacted or undone", "Try again in a moment.")
    mailbox.post(tx, id, change, key)
    if row.held:
        return
    # A runner that died may have left earlier changes, and they come first.
    for item in mailbox.pending(tx, id):
        if isinstance(item.body, Change):
            row = sessions.find(tx, id)
            if event := settings_change.event_for(row.settings, item.body):
                lease.append(tx, id, event)
            settings_change.pass_down(tx, id, item.body)
            mailbox.take(tx, [item])


async def rename(runtime: Runtime, session: str, title: str) -> SessionRow:
    """Gives a session a name. Its id stays, because children, jobs and scripts refer to it."""
    title = " ".join(title.split())
    if not 0 < len(title) <= sessions.TITLE_LENGTH or not title.isprintable():
        raise UsageError(f"a name has from 1 to {sessions.TITLE_LENGTH} printable characters")

    def set_name(tx: Tx) -> SessionRow:
        id = sessions.find(tx, session).id
        if (root := sessions.root_of(id)) != id:
            raise UsageError(f"{id} is a child session", f"Name its root, {root}.")
        if (taken := sessions.by_id_or_name(tx, title)) and taken.id != id:
            check_unused(tx, title)
        search.set_name(tx, id, title)
        return sessions.find(tx, id)

    return await runtime.db.write(set_name)

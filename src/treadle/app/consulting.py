"""A side question: a read-only fork answers it, and the session itself is left untouched."""

import os

from msgspec.structs import replace

from treadle.app.starting import new_id, text_fault, working_directory
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.grant import Grant, Limits
from treadle.runtime.result import Result
from treadle.runtime.runtime import Runtime
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease

MAX_STEPS = 20
TOOLS = ("read", "grep", "find", "ls")
FRAMING = ev.Message(
    "The user has a side question about the work so far. Answer only that, briefly. "
    "The task itself goes on elsewhere, and is not yours to continue.",
    source="runtime",
)


async def consult(runtime: Runtime, session: str, question: str) -> Result:
    if fault := text_fault(question):
        raise UsageError(f"cannot use this question: {fault}")
    origin = await runtime.db.read(sessions.find, session)
    place = runtime.place(working_directory(origin.settings.cwd))
    place.models.open(origin.settings.model, origin.settings.base_url)
    granted = origin.settings.grant.tools
    tools = tuple(name for name in TOOLS if granted is None or name in granted)
    settings = replace(
        origin.settings,
        grant=Grant("read-only", tools, Limits(steps=MAX_STEPS), origin.settings.grant.rules),
        budget=os.urandom(8).hex(),
        delegated=True,
        extra_tools=(),
        options={},
    )
    id, holder, asked = f"consult-{new_id()}", runtime.db.holder, place.clean(ev.Message(question))

    def claim(tx: Tx) -> Lease:
        lease = log.fork(tx, sessions.find(tx, origin.id), id, sessions.CONSULT, holder)
        log.append(tx, lease, [ev.RunStarted(settings), FRAMING, asked])
        return lease

    driver = await runtime.drive(claim, place, resumed=False)
    assert driver
    try:
        await driver.left()
    finally:
        driver.let_go()
        await driver.left()
        await runtime.db.write(sessions.delete, id)
    return replace(driver.result(), session=origin.id)

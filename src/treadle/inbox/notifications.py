"""Tells the user of what is new in the inbox, through the `[notify]` command or webhook."""

import asyncio
import logging
from contextlib import suppress

import msgspec

from treadle.core.errors import Settled, TreadleError
from treadle.core.text import one_line
from treadle.hooks import delivery
from treadle.inbox.items import MAX_REASON_CHARS, item
from treadle.loops import findings
from treadle.runtime.effects import named_job
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.settings.tables import Target
from treadle.store import spend
from treadle.store.database import Tx
from treadle.store.findings import new_alert

# A runner that dies commits nothing, so the store is also read when nothing has changed.
POLL_SECONDS = 20.0
# A busy store is read no more often than this.
REST_SECONDS = 0.5

logger = logging.getLogger(__name__)


async def keep_announcing(runtime: Runtime) -> None:
    """Announces new items until it is cancelled. The daemon and each fleet worker run it."""

    async def attempt() -> None:
        try:
            await announce(runtime)
        except (TreadleError, OSError) as error:
            logger.warning("cannot notify", extra={"reason": str(error)})

    while True:
        # The wait begins first, so a change during a slow delivery is not missed.
        await asyncio.gather(runtime.store_changed.wait(POLL_SECONDS), attempt())
        await asyncio.sleep(REST_SECONDS)


async def announce(runtime: Runtime) -> bool:
    """Gives new items to the home's `[notify]`, and says whether there were any.

    A crash neither loses nor repeats one.
    """
    environment = runtime.environment(runtime.home)
    if (target := environment.config.notify) is None:
        return False
    ids = await runtime.db.read(_unannounced, runtime.job_client.home)
    for id in ids:
        await _announce(runtime, environment, target, id)
    return bool(ids)


async def _announce(runtime: Runtime, environment: RunEnvironment, target: Target, id: str) -> None:
    db = runtime.db
    if not await db.write(_reserve, id, runtime.job_client.home):
        return
    with suppress(Settled):
        payload = msgspec.to_builtins(await item(runtime, id))
        job = await named_job(runtime, f"notify-{id}")
        await delivery.send(job, target, payload, environment, runtime.home)
        if (reply := await delivery.reply_of(job)).outcome != "ok":
            said = environment.clean_text(
                one_line(f"{reply.ending} {reply.text}", MAX_REASON_CHARS)
            )
            await db.write(_alert_undelivered, said)
    await db.write(_mark_announced, id)


def _alert_undelivered(tx: Tx, reason: str) -> None:
    """Files the one alert that all failed deliveries share.

    Its evidence is the day, so a dismissal holds until the next.
    """
    text = f"A notification was not delivered: {reason}"
    findings.file(tx, new_alert("[notify]", findings.ALERT_KEY, text, spend.today()))


def _reserve(tx: Tx, item: str, home: str) -> bool:
    """Takes the item's announcement for this home. Says whether it has that still to send."""
    tx.run("INSERT INTO announcements VALUES (?, ?, 0) ON CONFLICT DO NOTHING", item, home)
    sql = "SELECT 1 FROM announcements WHERE item = ? AND home = ? AND sent = 0"
    return tx.one(sql, item, home) is not None


def _mark_announced(tx: Tx, item: str) -> None:
    tx.run("UPDATE announcements SET sent = 1 WHERE item = ?", item)
    tx.ring()


def _unannounced(tx: Tx, home: str) -> list[str]:
    """Returns the ids of the open questions and findings that this home may have to announce.

    A question in a session that another runner holds is before somebody's eyes already.
    """
    untold = "id NOT IN (SELECT item FROM announcements WHERE sent = 1 OR home != ?)"
    asked = tx.all(
        "SELECT id, (SELECT holder FROM sessions WHERE sessions.id = questions.root "
        f"AND kind != 'loop') FROM questions WHERE {untold} ORDER BY at",
        home,
    )
    found = tx.all(f"SELECT id FROM findings WHERE state = 'open' AND {untold} ORDER BY at", home)
    return [*(id for id, holder in asked if not tx.alive(holder)), *(id for (id,) in found)]
